"""Tasks split for scoring: their independent units, and the facts that follow from the split."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pacjax.certificates.covers import require_labels
from pacjax.certificates.facts import Facts
from pacjax.data import TaskSet
from pacjax.data.splitting import large_enough
from pacjax.data.wording import counted

HELD_OUT = (
    "none of these played a part in training or choosing the model, or in choosing this "
    "guarantee's settings or how many of them to use"
)


class Trial(NamedTuple):
    """The experiment behind a guarantee.

    Attributes:
        episodes: The tasks large enough to score, each with its context and query.
        units: For each, the independent unit that it belongs to, counted from 0.
        chi: The weight of their cover, if they have one.
    """

    episodes: TaskSet
    units: np.ndarray
    chi: float | None
    facts: Facts

    def per_unit(self, task_losses: np.ndarray) -> np.ndarray:
        """Each independent unit's mean over its tasks."""
        return np.bincount(self.units, task_losses) / np.bincount(self.units)

    def stating(self, *assumptions: str, scope: tuple[str, ...] = (), **facts: Any) -> "Trial":
        """With more assumptions and limits of scope, and other facts replaced."""
        facts["assumptions"] = (*self.facts.assumptions, *assumptions)
        facts["scope"] = (*self.facts.scope, *scope)
        return self._replace(facts=dataclasses.replace(self.facts, **facts))


def trial_of(
    tasks: TaskSet,
    episodes: TaskSet,
    shots: int | None,
    *,
    ordered: bool = False,
    order_by: str | None = None,
    chi: float | None = None,
    groups: ArrayLike | None = None,
) -> Trial:
    """The trial in which `split_tasks` made `episodes` of `tasks`.

    Args:
        groups: A label for each of `tasks`.
    """
    units = np.arange(len(episodes))
    if groups is not None:
        labels = group_labels(groups, tasks, chi)[large_enough(tasks, shots)]
        units = np.unique(labels, return_inverse=True)[1]
    count, sizes = int(units.max()) + 1, np.asarray(episodes.data.sizes)
    population, subject, unit, drawn = _population(tasks, count, chi, groups is not None)
    context, rows = _context(tasks, episodes, shots, ordered)
    rows += f" by {order_by!r}" if order_by and shots else ""
    same_size = int(sizes[0]) if sizes.min() == sizes.max() else None
    # Rows to predict that came with the tasks are no random sample of the others.
    scope = [_WEIGHTS[unit], _CONTEXTS[context if tasks.query is None else "given"]]
    scope += _LIMITS.get(population, ())
    if (outputs := math.prod(tasks.data.y.shape[1:])) > 1:
        scope.append(f"a loss that scores each of a row's {outputs} outputs is averaged over them")
    facts = Facts(
        num_tasks=len(episodes),
        population=population,
        context=context,
        shots=same_size if shots is None else int(shots),
        order_by=order_by,
        weighting=unit,
        independent=unit,
        num_independent=count / chi if chi else count,
        num_left_out=len(tasks) - len(episodes),
        setting=f"on {subject} after adapting to {rows}",
        scope=tuple(scope),
        assumptions=(drawn,),
    )
    return Trial(episodes, units, chi, facts)


_WEIGHTS = {
    "tasks": "it is an average in which tasks weigh equally, whatever their number of rows; it "
    "holds neither for one given task nor for all rows pooled",
    "groups": "it is an average in which groups weigh equally, and so do the tasks of a group, "
    "whatever their number of rows; it holds for no given group or task, nor for all rows pooled",
    "episodes": "it is an average in which episodes weigh equally; it holds for no given episode",
}
_CONTEXTS = {
    "random": "it is about a task's other rows, and does not hold for another number of context "
    "rows, or for adapting to the first rows to predict later ones",
    "first": "it is about all of a task's later rows together, as far ahead as these tasks go, and "
    "does not hold for another number or choice of context rows",
    "given": "it holds only where the context and the rows to predict are chosen as they were here",
    "all": "it is about further rows of a task that has as many rows to adapt on as such tasks do",
}
_LIMITS = {
    "episodes of one pool": ("it says nothing of other classes, or of examples outside the pool",),
    "episodes of new classes": (
        "classes that belong together, as the characters of an alphabet do, count as independent "
        "unless the pool's `groups` join them; without that, it says nothing of a new alphabet",
    ),
}


def _population(tasks: TaskSet, count: int, chi: float | None, grouped: bool) -> tuple[str, ...]:
    """Its name, one new member of it, the independent unit, and how the units must be drawn."""
    if grouped:
        names = "tasks of new groups", "a task of a new group", "groups"
        drawn = (
            f"the {counted(count, 'group')} here and new ones, each with its tasks, are drawn "
            "independently from one population, and the model has met no other task of them, in "
            "training or in an earlier calibration"
        )
    elif tasks.origin is None:
        names = "new tasks", "a new task", "tasks"
        drawn = (
            f"the {counted(count, 'task')} here and new ones are drawn independently from one "
            "population; tasks that share a group, such as a hospital, are not"
        )
    elif tasks.origin.disjoint:
        names = "episodes of new classes", "an episode of new classes", "episodes"
        drawn = (
            f"the classes of the {counted(count, 'episode')} here, which share none, and new "
            "classes are drawn independently from one population, with their examples"
        )
    else:
        pool = f"this pool of {len(tasks.origin.classes):,} classes"
        names = "episodes of one pool", f"a further episode from {pool}", "episodes"
        drawn = (
            f"the {counted(count, 'episode')} here and further ones are drawn from the pool "
            "independently and in the same way"
        )
    if chi is not None:
        drawn = (
            f"each of the {count:,} {names[2]} here is distributed like a new one, and those in "
            "one set of the cover are mutually independent, rows included, so that they count as "
            f"{count / chi:,.6g} independent ones"
        )
    return *names, drawn


def _context(
    tasks: TaskSet, episodes: TaskSet, shots: int | None, ordered: bool
) -> tuple[str, str]:
    """How a task's context is picked, as a name and in words."""
    source = "its rows" if tasks.query is None else "its given context rows"
    if shots == 0:
        return "random" if tasks.query is None else "given", "none of its rows"
    if shots is not None and ordered:
        rows = "row" if shots == 1 else f"{shots} rows"
        own = f"its first {rows}" if tasks.query is None else f"the first {shots} of {source}"
        return "first", own
    if shots is not None:
        return "random", f"{shots} of {source} picked at random"
    low, high = int(np.min(episodes.data.sizes)), episodes.data.largest
    size = counted(low, "row") if low == high else f"{low:,} to {high:,} rows here"
    if tasks.query is not None:
        return "given", f"its given context ({size})"
    if np.array_equal(episodes.data.sizes, tasks.data.sizes):
        return "all", f"all its rows ({size})"
    half = "the first half" if ordered else "a random half"
    return "first" if ordered else "random", f"{half} of its rows ({size})"


def group_labels(groups: ArrayLike, tasks: TaskSet, chi: float | None) -> np.ndarray:
    """A checked label for each task."""
    labels = require_labels(groups, "groups")
    if len(labels) != len(tasks):
        raise ValueError(
            f"groups has {len(labels):,} labels for {len(tasks):,} tasks. Pass one for each task."
        )
    if chi is not None:
        raise ValueError("groups and cover both say which tasks are dependent. Pass only one.")
    if tasks.origin is not None:
        raise ValueError(
            "These tasks are episodes of a pool, so it is their classes that have groups. Pass "
            "groups to Pool, and disjoint=True to sample_episodes."
        )
    return labels
