"""A task set divided among devices, so that no row ever travels between them."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from pacjax.data.batch import Batch, default_row_cap, gather_batch
from pacjax.data.devices import Hosts, from_shards, own_shards
from pacjax.data.sampling import most_in_range
from pacjax.data.task import AnyArray
from pacjax.data.task_set import Rows, TaskSet


class Shard(NamedTuple):
    """One device's tasks: those with the `count` ids from `first`, padded to a common shape."""

    tasks: TaskSet
    first: AnyArray
    count: AnyArray

    def batch(
        self, key: jax.Array, ids: jax.Array, num_tasks: int, caps: tuple[int, ...]
    ) -> tuple[Batch, jax.Array]:
        """The tasks among `ids`, from `sample_ids`, that live here, and their places here.

        The draw is spread so evenly that each device finds about its share of the batch at home.
        """
        room = most_in_range(num_tasks, len(ids), len(self.tasks))
        places = ids - self.first
        own = (places >= 0) & (places < self.count)
        real = jnp.arange(room) < own.sum()
        places = jnp.where(real, places[jnp.nonzero(own, size=room)], 0)
        batch = gather_batch(key, self.tasks, places, self.first + places, caps)
        return batch._replace(weights=batch.weights * real), places


class Division(NamedTuple):
    """The tasks of all processes on a mesh. Their ids count through the processes in order.

    Attributes:
        shards: A `Shard` with a leading axis, which is split over the mesh's task axis.
        caps: As from `row_caps`, for all tasks together.
        ids: The task in each slot, for the shards' slots end to end. Spare slots repeat a task.
        slots: The slot of each task.
    """

    shards: Shard
    caps: tuple[int, ...]
    ids: np.ndarray
    slots: np.ndarray


def divide(tasks: TaskSet, mesh: Mesh, max_rows: int | None) -> Division:
    """Deal this process's tasks to its own devices, in runs of equal length."""
    hosts, own = Hosts.of(mesh), own_shards(mesh)
    sizes = [[len(part.y), part.largest] for part in tasks.parts]
    counts, sizes = zip(*hosts.gather([len(tasks), sizes]), strict=True)  # type: ignore
    num_rows, largest = np.sum(sizes, axis=0)[:, 0].tolist(), np.max(sizes, axis=0)[:, 1].tolist()
    runs = np.array_split(np.arange(len(tasks)), len(own))
    # A device without tasks still computes, on a weightless copy of the first one.
    pieces = [tasks[run if len(run) else [0]] for run in runs]
    firsts = [sum(counts[: hosts.rank]) + int(run[0] if len(run) else 0) for run in runs]
    width, *lengths = hosts.largest(
        *np.max([[len(piece), *(len(part.y) for part in piece.parts)] for piece in pieces], axis=0)
    )
    shards = []
    for piece, first, run in zip(pieces, firsts, runs, strict=True):
        data, *query = map(_pad, piece.parts, [width] * len(lengths), lengths, largest)
        padded = TaskSet(data, query[0] if query else None)
        shards.append(Shard(padded, np.int32(first), np.int32(len(run))))

    table = np.concatenate(hosts.join(np.array([own, firsts, list(map(len, runs))]).T))
    _, first, count = table[table[:, 0].argsort()].T[..., None]
    real = (np.arange(width) < count).ravel()
    ids = np.where(real, (first + np.arange(width)).ravel(), np.repeat(first, width))
    return Division(
        from_shards(shards, mesh),
        tuple(max_rows or default_row_cap(rows, sum(counts)) for rows in num_rows),
        ids,
        np.flatnonzero(real)[ids[real].argsort()],
    )


def _pad(rows: Rows, num_tasks: int, num_rows: int, largest: int) -> Rows:
    x, y = jax.tree.map(
        lambda a: np.pad(a, [(0, num_rows - len(a))] + [(0, 0)] * (a.ndim - 1)), (rows.x, rows.y)
    )
    offsets = np.pad(rows.offsets, (0, num_tasks + 1 - len(rows.offsets)), "edge")
    return dataclasses.replace(rows, x=x, y=y, offsets=offsets, largest=largest)
