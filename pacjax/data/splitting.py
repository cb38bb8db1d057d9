"""Splitting new tasks into rows to adapt on and rows to score."""

from __future__ import annotations

import numpy as np

from pacjax.data.checks import require_count
from pacjax.data.sampling import host_generator
from pacjax.data.task_set import TaskSet, require_task_set
from pacjax.deferred import jax


def split_tasks(
    key: jax.Array, tasks: TaskSet, shots: int | None, *, ordered: bool = False
) -> TaskSet:
    """Give each task `shots` rows to adapt on, and make the rest its query.

    The rows are drawn at random, or are the first ones if `ordered`. A task that already has a
    query keeps it. Tasks too small for this are left out; `large_enough` says which. With
    `shots=None` each task keeps its own split, or else is halved.

    Returns:
        A `TaskSet` of the tasks that are large enough, with the context as `data`, and a `query`.

    >>> task = pacjax.split_tasks(key, tasks, 2)[0]
    >>> task.data.x.shape, task.query.x.shape
    ((2, 1), (3, 1))
    """
    require_task_set(tasks)
    require_count(0, shots=shots)
    kept = large_enough(tasks, shots)
    if not kept.any():
        needed = "2 rows" if shots is None else f"{shots} rows to adapt on and one to score"
        raise ValueError(
            f"No task has {needed}: the largest has {int(np.max(tasks.sizes))} rows. "
            "Use fewer shots, or larger tasks."
        )
    tasks = tasks[kept]
    if shots is None and tasks.query is not None:
        return tasks
    rows = tasks.data
    counts = np.broadcast_to(rows.sizes // 2 if shots is None else shots, rows.sizes.shape)
    if ordered:
        in_support = rows.positions < counts[rows.owners]
    else:
        in_support = rows.thin(host_generator(key), counts)
    query = tasks.query or rows.keep(~in_support)
    return TaskSet(rows.keep(in_support), query, tasks.num_classes, tasks.origin)


def large_enough(tasks: TaskSet, shots: int | None) -> np.ndarray:
    """Which tasks have `shots` rows to adapt on and at least one more to score."""
    sizes = np.asarray(tasks.data.sizes)
    if tasks.query is None:
        return sizes > (1 if shots is None else shots)
    return (sizes >= (shots or 0)) & (np.asarray(tasks.query.sizes) > 0)
