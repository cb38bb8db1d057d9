"""What `trainer`'s functions make of the tasks that they are given."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.data import Batch, Stream, Summary, TaskSet, stack_tasks, summarize
from pacjax.data.devices import is_traced
from pacjax.data.inputs import as_columns, join_rows
from pacjax.data.stacking import as_task
from pacjax.data.streams import draw_sample
from pacjax.data.task_set import Rows, require_task_set

_PADDED = (
    "Padding cannot be taken out under jit. Call init outside jit, and give step a Batch, a "
    "TaskSet, or a list of tasks without masks."
)


def as_task_set(tasks: Any) -> TaskSet:
    """From a `TaskSet`, a `Batch` or a list of tasks. Traced rows go unchecked."""
    if isinstance(tasks, Batch):
        if is_traced(tasks):
            raise ValueError(_PADDED)
        task, _, weights = jax.device_get(tasks)
        tasks = [jax.tree.map(lambda a, i=i: a[i], task) for i in np.flatnonzero(weights)]
    if not isinstance(tasks, list | tuple):
        require_task_set(tasks)
        return tasks
    if not is_traced(tasks):
        return stack_tasks(tasks)

    def joined(parts: Any) -> Rows:
        if any(part.mask is not None for part in parts):
            raise ValueError(_PADDED)
        x, y = join_rows([as_columns(p.x) for p in parts], jnp), [part.y for part in parts]
        return Rows.from_sizes(x, jnp.concatenate(y), np.array(list(map(len, y))))

    data, query, _ = zip(*(as_task(task, i) for i, task in enumerate(tasks)), strict=True)
    return TaskSet(joined(data), joined(query) if any(query) else None)


def first_tasks(key: jax.Array, tasks: Any) -> tuple[TaskSet, Summary]:
    """The tasks that a state starts from, or the sample of a stream, and their summary."""
    tasks = Stream(tasks) if callable(tasks) or hasattr(tasks, "__next__") else tasks
    if not isinstance(tasks, Stream):
        tasks = as_task_set(tasks)
        return tasks, summarize(tasks)
    if tasks.sample is None and not callable(tasks.source):
        raise ValueError(
            "init would use up items of this iterator. Pass typical tasks beside it, as "
            "pacjax.Stream(iterator, sample=tasks), and give step one item at a time."
        )
    sample = tasks.sample or draw_sample(jax.random.fold_in(key, 3), as_sampler(tasks))
    return sample, dataclasses.replace(summarize(sample), num_tasks=tasks.num_tasks)


def as_sampler(tasks: Any) -> jax.tree_util.Partial:
    """A function of a key, alone or in a `Stream`, as a pytree."""
    source = tasks.source if isinstance(tasks, Stream) else tasks
    return source if isinstance(source, jax.tree_util.Partial) else jax.tree_util.Partial(source)


def require_named_axis(key: jax.Array) -> None:
    """Refuse a batch inside `shard_map` or `pmap`, unless the state's `key` differs by device."""
    mesh = jax.sharding.get_abstract_mesh()
    own = jax.typeof(key).manual_axis_type.varying
    if names := [name for name in mesh.manual_axes if mesh.shape[name] > 1 and name not in own]:
        raise ValueError(
            f"step runs inside a map over devices, with the axis {names[0]!r}, and each device "
            "would train its own weights on its own part of the batch. Pass that axis to trainer "
            "as axis_name, or axis_name=() if each device is meant to have a run of its own."
        )
