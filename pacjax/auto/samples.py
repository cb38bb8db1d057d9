"""The training rows that the members are fitted to and scored on, in padded blocks of tasks."""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.data import Data
from pacjax.data.task_set import Rows

_BLOCK_VALUES = 2**21
# Of the scored tasks' covariances in all.
_SCORED_VALUES = 3e6


class Group(NamedTuple):
    """Tasks of similar size.

    Attributes:
        places: `[tasks, rows]`, among all rows. Padding repeats real rows, so it is in range.
        tasks: `[tasks]`, their numbers in a random order of all tasks.
    """

    places: np.ndarray
    mask: np.ndarray
    tasks: np.ndarray

    def data(self, rows: Rows) -> Data:
        """In float64."""
        return Data(rows.x[self.places].astype(float), rows.y[self.places].astype(float), self.mask)


class Samples(NamedTuple):
    """What a table is cut down to.

    Attributes:
        fitted: Decides the members' parameters.
        scored: Is predicted. For a small table it is `fitted` itself, and holds every row.
        rest: Decides the shared weights, together with `scored`.
        num_folds: Task i is predicted with parameters that have forgotten fold `i % num_folds`.
            With one fold they forget nothing, since the scored tasks are others or too few.
    """

    fitted: list[Group]
    scored: list[Group]
    rest: list[Group]
    num_folds: int


def draw(
    generator: np.random.Generator, rows: Rows, most_fitted: int = settings.FITTED_ROWS
) -> Samples:
    """Random tasks, and random rows of the long ones. A task's rows keep their order."""
    order = generator.permutation(np.flatnonzero(rows.sizes))
    starts, sizes, everyone = rows.offsets[order], rows.sizes[order], np.arange(len(order))

    def affordable(tasks: np.ndarray, most_rows: int, most_each: int) -> np.ndarray:
        kept = np.minimum(sizes[tasks], most_each)
        # The work on a task grows faster than its rows.
        costs = np.cumsum(kept * np.maximum(kept / settings.FITTED_TASK_ROWS, 1))
        return tasks[: max(np.sum(costs <= most_rows), settings.LEAST_SAMPLED_TASKS)]

    def sample(tasks: np.ndarray, most_each: int) -> list[Group]:
        chosen = (generator.choice(n, min(n, most_each), replace=False) for n in sizes[tasks])
        places = [start + np.sort(kept) for start, kept in zip(starts[tasks], chosen, strict=True)]
        return _grouped(places, tasks, rows.x.shape[1])

    def scored_sample(tasks: np.ndarray) -> list[Group]:
        most = max(int(np.sqrt(_SCORED_VALUES / len(tasks))), settings.FITTED_TASK_ROWS)
        return sample(tasks, min(most, settings.POOLED_TASK_ROWS))

    first = affordable(everyone, most_fitted, settings.FITTED_TASK_ROWS)
    fitted, others = sample(first, settings.FITTED_TASK_ROWS), everyone[len(first) :]
    if len(others) < max(len(first) / 2, settings.LEAST_SAMPLED_TASKS):
        is_whole = sum(group.mask.sum() for group in fitted) == len(rows.y)
        num_folds = min(settings.NUM_FOLDS, len(first)) if len(first) > 2 else 1
        return Samples(fitted, fitted if is_whole else scored_sample(everyone), [], num_folds)
    scored = affordable(others, 2 * settings.FITTED_ROWS, settings.POOLED_TASK_ROWS)
    rest = affordable(
        np.setdiff1d(everyone, scored), settings.POOLED_ROWS, settings.POOLED_TASK_ROWS
    )
    return Samples(fitted, scored_sample(scored), sample(rest, settings.POOLED_TASK_ROWS), 1)


def _grouped(places: list[np.ndarray], tasks: np.ndarray, num_columns: int) -> list[Group]:
    sizes = np.array([len(one) for one in places])
    left, groups = np.argsort(-sizes, kind="stable"), []
    while len(left):
        width = sizes[left[0]]
        most = max(_BLOCK_VALUES // (width * (width + num_columns + 256)), 1)
        chosen, left = np.split(left, [min(np.sum(sizes[left] >= 0.7 * width - 2), most)])
        padded = np.stack([np.resize(places[i], width) for i in chosen])
        groups.append(Group(padded, np.arange(width) < sizes[chosen, None], tasks[chosen]))
    return groups
