"""The settings and data of a sweep's runs, checked before anything is compiled."""

import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
import optax

from pacjax.data import TaskSet, split_tasks
from pacjax.data.sampling import host_generator
from pacjax.data.task_set import join_tasks, require_task_set
from pacjax.training.validation import validation_episodes

Optimizer: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]


class Draws(NamedTuple):
    """All training tasks, stored once however many runs use them.

    Attributes:
        members: `[draws, tasks]`, the positions in `pool` of each draw's training tasks.
        held_out: The tasks that score each draw's runs, if any.
    """

    pool: TaskSet
    members: np.ndarray
    held_out: list[TaskSet]

    def episodes(self, key: jax.Array, shots: int | None, ordered: bool) -> list[TaskSet]:
        """`held_out`, split into rows to adapt on and rows to score."""
        if shots is None and not ordered:
            return [validation_episodes(key, tasks) for tasks in self.held_out]
        return [split_tasks(key, tasks, shots, ordered=ordered) for tasks in self.held_out]


def plan_draws(
    key: jax.Array,
    tasks: TaskSet | Sequence[TaskSet],
    validation: TaskSet | Sequence[TaskSet] | None,
    folds: int | None,
) -> Draws:
    """One draw for each task set, or for each of its folds."""
    sets = _task_sets(tasks, "tasks")
    size = len(sets[0])
    if any(len(tasks) != size for tasks in sets):
        raise ValueError(
            f"The task sets have {[len(tasks) for tasks in sets]} tasks, but one program runs them "
            "all. Give them the same number."
        )
    pool, members = join_tasks(sets), np.arange(len(sets) * size).reshape(-1, size)
    if folds is None:
        held_out = [] if validation is None else _task_sets(validation, "validation")
        if validation is not None and len(held_out) not in (1, len(sets)):
            raise ValueError(
                f"There are {len(held_out)} validation sets for {len(sets)} training sets. "
                "Pass one for all, or one for each."
            )
        return Draws(pool, members, held_out * len(sets) if len(held_out) == 1 else held_out)
    if validation is not None:
        raise ValueError("`validation` and `folds` both say which tasks to hold out. Pass one.")
    if folds > size:
        raise ValueError(f"folds={folds}, but there are only {size} tasks. Lower it.")
    order = host_generator(key).permutation(size)
    parts = np.array_split(order, folds)
    # All runs have one shape, so those with a smaller fold leave one more task unused.
    kept = [np.sort(order[~np.isin(order, part)][: size - len(parts[0])]) for part in parts]
    return Draws(
        pool,
        np.array([ids[rest] for ids in members for rest in kept]),
        [pool[ids[part]] for ids in members for part in parts],
    )


def plan_settings(
    grid: Mapping[str, Iterable[float]], hyper: Collection[str], optimizer: Optimizer
) -> list[dict[str, float]]:
    """Every combination of the values, whose names are in `hyper` or are the optimiser's."""
    others = [name for name in grid if name not in hyper]
    known = f"The learner's continuous hyper-parameters are {sorted(hyper)}."
    if callable(optimizer):
        try:
            inspect.signature(optimizer).bind(**dict.fromkeys(others))
        except TypeError as error:
            raise ValueError(
                f"The function that builds the optimiser gets the grid's other names, {others}, "
                f"as keywords, and cannot be called so ({error}). {known}"
            ) from None
    elif others:
        raise ValueError(
            f"{others[0]!r} cannot be swept. {known} For a setting of the optimiser, pass a "
            "function that builds it, such as optax.adam itself. Any other setting needs a sweep "
            "for each value."
        )
    columns = []
    for name, values in grid.items():
        column = np.array(list(values) if np.iterable(values) else values)
        if (
            column.ndim != 1
            or column.dtype.kind not in "iuf"
            or not column.size
            or np.isnan(column).any()
        ):
            raise ValueError(f"grid[{name!r}] is {values!r}. Give it a list of numbers.")
        columns.append(column.astype(float).tolist())
    return [dict(zip(grid, row, strict=True)) for row in itertools.product(*columns)]


def _task_sets(tasks: TaskSet | Sequence[TaskSet], name: str) -> list[TaskSet]:
    sets = list(tasks) if isinstance(tasks, list | tuple) and tasks else [tasks]
    for one in sets:
        require_task_set(one, name)
    return sets  # type: ignore[return-value]
