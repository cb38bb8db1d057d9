"""Padded batches, gathered from a flat `TaskSet` inside the compiled step."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from pacjax import trees
from pacjax.data.checks import require_count
from pacjax.data.inputs import map_inputs
from pacjax.data.sampling import sample_indices
from pacjax.data.task import AnyArray, Data, Task, zero_padding
from pacjax.data.task_set import Rows, TaskSet
from pacjax.deferred import jax, jnp


class Batch(NamedTuple):
    """The tasks of one step. Every array has a leading task axis, so it splits over devices.

    Attributes:
        task: The tasks, padded to a common number of rows.
        ids: Each task's position in the task set. It selects the task's own state and seeds its
            randomness, so the tasks with a weight must have distinct ids.
        weights: One for a real task, and zero for a task that only pads the batch.
    """

    task: Task
    ids: jax.Array
    weights: jax.Array

    def pad_to_multiple(self, multiple: int) -> Batch:
        """Add weightless copies of the last task until `multiple` divides the batch."""
        extra = -len(self.ids) % multiple
        task, ids = trees.map(
            lambda a: jnp.concatenate([a, jnp.repeat(a[-1:], extra, axis=0)]), (self.task, self.ids)
        )
        return Batch(task, ids, jnp.pad(self.weights, (0, extra)))

    def own_share(self, axis_name: Hashable | None) -> Batch:
        """This device's part of a batch that every device of the mapped axis holds."""
        if axis_name is None:
            return self
        count, index = jax.lax.axis_size(axis_name), jax.lax.axis_index(axis_name)
        return trees.map(
            lambda a: a.reshape(count, len(a) // count, *a.shape[1:])[index],
            self.pad_to_multiple(count),
        )


def default_row_cap(num_rows: int, num_tasks: int) -> int:
    """Four times the mean task size, within 32 to 128, so that one huge task pads no others."""
    return min(max(4 * num_rows // num_tasks, 32), 128)


def sample_batch(
    key: jax.Array,
    tasks: TaskSet,
    tasks_per_step: int | None = None,
    *,
    max_rows: int | None = None,
) -> Batch:
    """Draw tasks without replacement (by default all of them) and pad them to one size.

    A task with more than `max_rows` rows gives a random subsample. By default `max_rows` is four
    times the mean task size, but at least 32 and at most 128.

    Returns:
        A `Batch`, whose rows are `[tasks_per_step, rows, ...]` with a mask.

    >>> pacjax.sample_batch(key, tasks, 4).task.data.x.shape
    (4, 5, 1)
    """
    require_count(tasks_per_step=tasks_per_step, max_rows=max_rows)
    task_key, row_key = jax.random.split(key)
    return make_batch(row_key, tasks, sample_ids(task_key, len(tasks), tasks_per_step), max_rows)


def sample_ids(key: jax.Array, num_tasks: int, tasks_per_step: int | None) -> jax.Array:
    """The positions of one step's tasks."""
    if tasks_per_step is None or tasks_per_step == num_tasks:
        return jnp.arange(num_tasks, dtype=jnp.int32)
    if tasks_per_step > num_tasks:
        raise ValueError(
            f"tasks_per_step={tasks_per_step}, but there are only {num_tasks} training tasks and "
            "a step draws them without replacement. Lower it, or omit it to use them all."
        )
    return sample_indices(key, num_tasks, tasks_per_step)


def make_batch(key: jax.Array, tasks: TaskSet, ids: AnyArray, max_rows: int | None = None) -> Batch:
    """The batch of the tasks at positions `ids`, with rows capped as in `sample_batch`."""
    ids = jnp.asarray(ids, jnp.int32)
    return gather_batch(key, tasks, ids, ids, row_caps(tasks, max_rows))


def row_caps(tasks: TaskSet, max_rows: int | None) -> tuple[int, ...]:
    """The most rows of data, and of query, that a task brings to a batch."""
    return tuple(max_rows or default_row_cap(len(part.y), len(tasks)) for part in tasks.parts)


def gather_batch(
    key: jax.Array, tasks: TaskSet, places: jax.Array, ids: jax.Array, caps: tuple[int, ...]
) -> Batch:
    """The tasks stored at `places`, under the `ids` that decide which of their rows are drawn."""

    def of_task(place: jax.Array, index: jax.Array) -> Task:
        keys = jax.random.split(jax.random.fold_in(key, index))
        parts, sizes = zip(
            *(_gather_rows(keys[i], part, place, caps[i]) for i, part in enumerate(tasks.parts)),
            strict=True,
        )
        return Task(parts[0], parts[1] if tasks.query else None, sum(sizes))

    return Batch(jax.vmap(of_task)(places, ids), ids, jnp.ones(len(ids)))


def _gather_rows(key: jax.Array, rows: Rows, index: jax.Array, cap: int) -> tuple[Data, jax.Array]:
    offsets = jnp.asarray(rows.offsets)
    start, size = offsets[index], offsets[index + 1] - offsets[index]
    position = jnp.arange(min(rows.largest, cap), dtype=jnp.int32)
    mask = position < size
    if rows.largest > cap:
        # Sorted, so that rows in time order stay in time order.
        drawn = jnp.sort(sample_indices(key, jnp.maximum(size, cap), cap))
        position = jnp.where(size > cap, drawn, position)

    def gather(array: AnyArray) -> jax.Array:
        return zero_padding(jnp.asarray(array).at[start + position].get(mode="clip"), mask)

    return Data(map_inputs(gather, rows.x), gather(rows.y), mask), size
