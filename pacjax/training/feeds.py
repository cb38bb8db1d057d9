"""How tasks reach the compiled loop.

A feed lives on the host and hands arrays to each chunk. Its `draw` runs inside the chunk, and turns
them into one device's share of one step's batch.
"""

import dataclasses
import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from pacjax.core.learner import PyTree
from pacjax.data import Batch, Stream, Summary, TaskSet, summarize
from pacjax.data.batch import sample_ids
from pacjax.data.devices import TASKS, Hosts, map_arrays, to_devices, to_host
from pacjax.data.fingerprints import digest
from pacjax.data.inputs import flat_rows, row_dtype
from pacjax.data.ledger import class_entries, extended, ledger_of, merged
from pacjax.data.shards import divide
from pacjax.data.streams import draw_batch, draw_sample
from pacjax.data.task_set import row_format
from pacjax.training.intake import as_sampler
from pacjax.training.step import Slots, State, step_batch, step_keys


class Inputs(NamedTuple):
    """A chunk's data: what is `split` over the mesh's task axis, and what all devices hold."""

    split: PyTree
    whole: PyTree


class Draw(NamedTuple):
    """A function that makes batches, with its settings. Equal draws share a compilation."""

    function: Callable[..., tuple[Batch, Slots]]
    settings: tuple[Hashable, ...] = ()

    def __call__(
        self, state: State, inputs: Inputs, index: jax.Array, axis_name: Hashable | None
    ) -> tuple[Batch, Slots]:
        """The batch and slots that `update` takes, for step `index` of the chunk."""
        return self.function(state, inputs, index, axis_name, *self.settings)


class Feed:
    """What the loop needs of any source of tasks.

    Attributes:
        tasks: This process's training tasks, or the sample that stands for a stream.
    """

    draw: Draw
    summary: Summary
    tasks: TaskSet
    _inputs: Inputs

    def __init__(self, mesh: Mesh | None) -> None:
        self.mesh, self.hosts = mesh, Hosts.of(mesh)

    def inputs(self, step: int) -> tuple[Inputs, int]:
        """The data for a chunk that starts at `step`, and how many steps they last for."""
        return self._inputs, sys.maxsize

    def position(self, step: int) -> str | None:
        """A checksum of what was read for the first `step` steps, if tasks are read in turn."""
        return None

    def identity(self) -> dict[str, Any]:
        """What a checkpoint holds of the data, to tell other data from them."""
        return {
            "number": self.summary.num_tasks,
            "format": row_format(self.tasks),
            "checksum": digest(self.tasks, self.hosts),
        }

    def seen(self) -> np.ndarray:
        """The ledger of the tasks known to have been used, on all processes."""
        return merged(*self.hosts.join(ledger_of(self.tasks)))

    def place(self, state: State) -> State:
        """A whole state, laid out as chunks take it."""
        return self.to_all_devices(state)

    def collect(self, state: State) -> State:
        """Undo `place`, onto the host."""
        return to_host(state)

    def to_all_devices(self, tree: PyTree) -> PyTree:
        """A copy of `tree` on each device that trains."""
        return jax.device_put(tree) if self.mesh is None else to_devices(tree, self.mesh)

    def close(self) -> None:
        """Stop any work in the background."""

    def require_own_tasks(self, tasks: TaskSet) -> None:
        """Refuse processes whose tasks cannot be parts of one set."""
        if self.hosts.size == 1:
            return
        types = [row_dtype(tasks.data.x), row_dtype(tasks.data.y)]
        self.hosts.require_same([row_format(tasks), *types], "their rows", "Make them alike.")
        if len(set(self.hosts.gather(digest(tasks)))) < self.hosts.size:
            raise ValueError(
                "Two processes passed the same training tasks, which would count twice. Give each "
                "its own, such as tasks[jax.process_index() :: jax.process_count()]."
            )


class SetFeed(Feed):
    """A task set on one device."""

    def __init__(self, tasks: TaskSet, tasks_per_step: int | None, max_rows: int | None) -> None:
        super().__init__(None)
        self.tasks, self.summary = tasks, summarize(tasks)
        self.draw = Draw(_from_set, (tasks_per_step, max_rows))
        self._inputs = Inputs(None, jax.device_put(tasks))


class ShardFeed(Feed):
    """A task set on a mesh. Each task's rows and state stay on one device."""

    mesh: Mesh

    def __init__(
        self, tasks: TaskSet, tasks_per_step: int | None, max_rows: int | None, mesh: Mesh
    ) -> None:
        super().__init__(mesh)
        self.require_own_tasks(tasks)
        self.tasks, self.summary = jax.device_get(tasks), summarize(tasks, self.hosts)
        shards, caps, self._ids, self._slots = divide(self.tasks, mesh, max_rows)
        self.draw, self._inputs = Draw(_from_shard, (tasks_per_step, caps)), Inputs(shards, None)

    def place(self, state: State) -> State:
        rows = map_arrays(
            lambda a: np.asarray(a)[self._ids], (state.local, state.local_optimizer_state)
        )
        rest = self.to_all_devices(state.map_per_task(lambda _: (None, None)))
        return rest.map_per_task(lambda _: to_devices(rows, self.mesh, TASKS))

    def collect(self, state: State) -> State:
        return to_host(state).map_per_task(lambda rows: map_arrays(lambda a: a[self._slots], rows))


class FunctionFeed(Feed):
    """A function of a key, called inside the compiled loop."""

    def __init__(
        self,
        key: jax.Array,
        stream: Stream,
        tasks_per_step: int | None,
        max_rows: int | None,
        mesh: Mesh | None,
    ) -> None:
        super().__init__(mesh)
        sampler = as_sampler(stream)
        self._drawn = draw_sample(key, sampler)
        self.tasks = stream.sample or self._drawn
        cure = "Pass the same function and sample on every process."
        self.hosts.require_same([digest(self._drawn), digest(self.tasks)], "their streams", cure)
        self.summary = dataclasses.replace(summarize(self.tasks), num_tasks=stream.num_tasks)
        self.draw = Draw(_from_function, (tasks_per_step, max_rows))
        self._inputs = Inputs(None, self.to_all_devices(sampler))

    def identity(self) -> dict[str, Any]:
        # The last bits of a function's draws depend on the hardware, and a run may move.
        rows = self._drawn.data
        return {
            "number": self.summary.num_tasks,
            "format": row_format(self._drawn),
            "largest": rows.largest,
            "mean |x|": float(np.abs(flat_rows(rows.x, np)).mean(dtype=float)),
            "mean |y|": float(np.abs(rows.y).mean(dtype=float)),
        }

    def seen(self) -> np.ndarray:
        seen, pool = ledger_of(self.tasks), self._drawn.origin
        return seen if pool is None else extended(seen, class_entries(pool.classes))


def _from_set(
    state: State, inputs: Inputs, index: jax.Array, axis_name: None, *sizes: int | None
) -> tuple[Batch, Slots]:
    batch = step_batch(state, inputs.whole, *sizes)
    return batch, slice(None) if len(batch.ids) == len(inputs.whole) else None


def _from_shard(
    state: State,
    inputs: Inputs,
    index: jax.Array,
    axis_name: Hashable,
    tasks_per_step: int | None,
    caps: tuple[int, ...],
) -> tuple[Batch, jax.Array]:
    ids_key, rows_key, _ = step_keys(state)
    num_tasks = state.summary.num_tasks
    ids = sample_ids(ids_key, num_tasks, tasks_per_step)
    return inputs.split.batch(rows_key, ids, num_tasks, caps)


def _from_function(
    state: State,
    inputs: Inputs,
    index: jax.Array,
    axis_name: Hashable | None,
    tasks_per_step: int | None,
    max_rows: int | None,
) -> tuple[Batch, None]:
    return draw_batch(step_keys(state)[0], inputs.whole, tasks_per_step, max_rows, axis_name), None
