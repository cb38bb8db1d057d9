"""The training rows that the members are fitted to and scored on, in padded blocks of tasks."""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.auto.calendar import history
from pacjax.data.task_set import Rows

_BLOCK_VALUES = 2**21
# Of padding, which cost as much as one more block.
_SPARE_ROWS = 150
# A pilot of a larger share saves less than it costs.
_LEAST_PILOT_PARTS = 4
# Of the scored tasks' covariances in all.
_SCORED_VALUES = 3e6
# A sample is to have this many parents, with this range of siblings. It never has over the most.
_WANTED_PARENTS, _SIBLINGS, _MOST_PARENTS = 30, (3, 20), 2_000


class Group(NamedTuple):
    """Tasks of similar size.

    Attributes:
        places: `[tasks, rows]`, among all rows. Padding repeats real rows, so it is in range.
        tasks: `[tasks]`, their numbers in `shuffled`, which decide their folds.
    """

    places: np.ndarray
    mask: np.ndarray
    tasks: np.ndarray


class Samples(NamedTuple):
    """What a table is cut down to.

    Attributes:
        fitted: Decides the members' parameters.
        scored: Is predicted. For a small table it is `fitted` itself, and holds every row.
        rest: Decides the shared weights, together with `scored`.
        num_folds: Task i is predicted with parameters that have forgotten fold `i % num_folds`.
            With one fold they forget nothing, since the scored tasks are others or too few.
        pilot: Some of `fitted`'s tasks, on which steps cost less. A small or uneven table has none.
    """

    fitted: list[Group]
    scored: list[Group]
    rest: list[Group]
    num_folds: int
    pilot: list[Group]

    @property
    def places(self) -> np.ndarray:
        """Of the fitted rows."""
        return np.sort(np.concatenate([group.places[group.mask] for group in self.fitted]))


def shuffled(
    generator: np.random.Generator, rows: Rows, among: np.ndarray, parents: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The tasks `among` in a random order, and a number for each, from zero up.

    Siblings have the same number, and come several at a time, so that the first tasks have some.
    """
    order = generator.permutation(among)
    if parents is None:
        return order, np.arange(len(order))
    distinct, numbers = np.unique(parents[order], return_inverse=True)
    numbers = generator.permutation(len(distinct))[numbers]
    order, numbers = order[numbers.argsort(stable=True)], np.sort(numbers)
    affordable = settings.FITTED_ROWS / rows.sizes[order].clip(max=settings.FITTED_TASK_ROWS).mean()
    ranks = np.arange(len(order)) - numbers.searchsorted(numbers)
    turns = ranks // np.clip(affordable // _WANTED_PARENTS, *_SIBLINGS)
    places = np.argsort(turns, stable=True)
    return order[places], numbers[places]


def draw(
    generator: np.random.Generator,
    rows: Rows,
    among: np.ndarray,
    most_fitted: int = settings.FITTED_ROWS,
    *,
    are_series: bool = False,
    parents: np.ndarray | None = None,
) -> Samples:
    """Random ones of the tasks `among`, and some rows of the long ones; see `grouped`."""
    order, numbers = shuffled(generator, rows, among, parents)
    if parents is not None:
        order, numbers = (part[numbers < _MOST_PARENTS] for part in (order, numbers))
    sizes, everyone = rows.sizes[order], np.arange(len(order))

    def affordable(tasks: np.ndarray, most_rows: int, most_each: int) -> np.ndarray:
        kept = np.minimum(sizes[tasks], most_each)
        # The work on a task grows faster than its rows.
        costs = np.cumsum(kept * np.maximum(kept / settings.FITTED_TASK_ROWS, 1))
        return tasks[: max(np.sum(costs <= most_rows), settings.LEAST_SAMPLED_TASKS)]

    def sample(tasks: np.ndarray, most_each: int) -> list[Group]:
        return grouped(generator, rows, order[tasks], numbers[tasks], most_each, are_series)

    most = settings.POOLED_SERIES_ROWS if are_series else settings.POOLED_TASK_ROWS
    first = affordable(everyone, most_fitted, settings.FITTED_TASK_ROWS)
    fitted, others = sample(first, settings.FITTED_TASK_ROWS), everyone[len(first) :]
    count, num_rows = numbers[first].max() + 1, sum(group.mask.sum() for group in fitted)
    if (parts := num_rows // settings.PILOT_ROWS) >= _LEAST_PILOT_PARTS:
        parts = min(parts, int(_effective(rows, fitted) / settings.PILOT_TASKS))
    some = first[numbers[first] % parts == 0] if parts >= _LEAST_PILOT_PARTS else first[:0]
    pilot = sample(some, settings.FITTED_TASK_ROWS)
    # Half of many tasks teach much the same as all of them.
    is_many = parents is None and count >= settings.MANY_TASKS
    num_folds = 2 if is_many else min(settings.NUM_FOLDS, count) if count > 2 else 1
    if len(others) < max(len(first) / 2, settings.LEAST_SAMPLED_TASKS):
        is_whole = num_rows == sizes.sum()
        scored = fitted if is_whole else sample(everyone, min(most_scored(len(everyone)), most))
        return Samples(fitted, scored, [], num_folds, pilot)
    second = affordable(others, 2 * settings.FITTED_ROWS, most)
    rest = affordable(np.setdiff1d(everyone, second), settings.POOLED_ROWS, most)
    scored = sample(second, min(most_scored(len(second)), most))
    return Samples(fitted, scored, sample(rest, most), 1 if parents is None else num_folds, pilot)


def _effective(rows: Rows, groups: list[Group]) -> float:
    """How many tasks or parents carry the variation of the target or of an input, at the least.

    Where a few do, as when all others are zero, some of the tasks cannot stand for all.
    """
    values = [np.dstack([rows.x[g.places], rows.y[g.places]]).astype(float) for g in groups]
    centre = np.concatenate([own[g.mask] for own, g in zip(values, groups, strict=True)]).mean(0)
    squares = np.zeros((max(group.tasks.max() for group in groups) + 1, 2 * len(centre)))
    for own, (_, mask, tasks) in zip(values, groups, strict=True):
        # Within a task and about the centre. The first is exactly zero if a task has one value.
        within = (own - own[:, :1]) * mask[..., None]
        within -= within.sum(axis=1, keepdims=True) / mask.sum(axis=1)[:, None, None]
        gaps = np.dstack([within, own - centre]) * mask[..., None]
        np.add.at(squares, tasks, np.sum(gaps**2, axis=1))
    shares = squares[:, squares.any(axis=0)] / squares.sum(axis=0)[squares.any(axis=0)]
    return float(np.min(1 / np.sum(shares**2, axis=0), initial=len(squares)))


def most_scored(num_tasks: int) -> int:
    """The most rows of each task, if this many tasks are scored."""
    most = int(np.sqrt(_SCORED_VALUES / num_tasks))
    return int(np.clip(most, settings.FITTED_TASK_ROWS, settings.POOLED_TASK_ROWS))


def grouped(
    generator: np.random.Generator,
    rows: Rows,
    ids: np.ndarray,
    numbers: np.ndarray,
    most_each: int,
    are_series: bool = False,
) -> list[Group]:
    """These tasks under these numbers, each with random rows, or for a series its `history`."""
    chosen = (
        history(n, most_each, generator.random())
        if are_series
        else generator.choice(n, min(n, most_each), replace=False)
        for n in rows.sizes[ids]
    )
    places = [start + np.sort(kept) for start, kept in zip(rows.offsets[ids], chosen, strict=True)]
    sizes = np.array([len(one) for one in places])
    left, groups = np.argsort(-sizes, kind="stable"), []
    while len(left):
        width = sizes[left[0]]
        most = max(_BLOCK_VALUES // (width * (width + rows.x.shape[1] + 256)), 1)
        is_near = (sizes[left] >= 0.7 * width - 2) | (np.cumsum(width - sizes[left]) <= _SPARE_ROWS)
        taken, left = np.split(left, [min(is_near.sum(), most)])
        padded = np.stack([np.resize(places[i], width) for i in taken])
        groups.append(Group(padded, np.arange(width) < sizes[taken, None], numbers[taken]))
    return groups
