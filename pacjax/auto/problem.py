"""What the default is fitted to, checked."""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings, sizes
from pacjax.auto.families import FAMILIES, hurdle
from pacjax.auto.roles import Roles, guess
from pacjax.data import TaskSet
from pacjax.data.checks import require_count
from pacjax.data.task_set import Rows, require_task_set
from pacjax.mixed.levels import Pairs
from pacjax.mixed.training import Tasks

KINDS = "regression", "classification"
_LEAST_RISES = 50


class Problem(NamedTuple):
    """Training tasks, and all that is known of them.

    Attributes:
        rows: Each task's, query included, on the host, with one number for a target.
        num_classes: None for a numeric target.
        parents: If tasks have any, a number for each task's.
        pairs: Of the columns that are `Roles.coded`.
    """

    rows: Rows
    roles: Roles
    num_classes: int | None
    ordered: bool
    family: str
    num_steps: int
    parents: np.ndarray | None = None
    pairs: dict[int, Pairs] = {}  # noqa: RUF012

    @classmethod
    def of(
        cls,
        tasks: TaskSet,
        roles: Roles | None,
        *,
        kind: str,
        ordered: bool,
        family: str = "auto",
        num_steps: int | None = None,
        parents: np.ndarray | None = None,
    ) -> "Problem":
        """The keywords are those of `fit_auto`. Without `roles`, they are guessed."""
        if kind not in KINDS:
            raise ValueError(f"kind={kind!r}, but it must be {' or '.join(map(repr, KINDS))}.")
        require_count(0, num_steps=num_steps)
        require_family(family, kind)
        require_task_set(tasks)
        rows = _one_target(tasks.all_rows())
        roles = roles or guess(_narrow(rows), ordered)
        if kind == "classification":
            _require_classes(tasks.num_classes)
        elif ordered and rows.largest < 2:
            raise ValueError("Forecasting is learned from tasks of two rows or more; none has.")
        _require_admitted(rows, family)
        num_classes = tasks.num_classes if kind == "classification" else None
        num_steps = settings.NUM_STEPS if num_steps is None else num_steps
        pairs = {i: Pairs.of(rows.x[:, i], rows.owners, n) for i, n in roles.coded.items()}
        return cls(rows, roles, num_classes, ordered, family, num_steps, parents, pairs)

    @property
    def sizes(self) -> np.ndarray:
        """What each row's target is proportional to."""
        return sizes.of(self.roles.named, self.rows.x).astype(float)

    @property
    def levels(self) -> np.ndarray:
        """For each row, the mean rate of its task over that of all tasks."""
        means = np.bincount(self.rows.owners, self.rows.y / self.sizes) / self.rows.sizes.clip(1)
        return np.maximum(means / means.mean(), 1e-9)[self.rows.owners]

    @property
    def size_role(self) -> str | None:
        """Its role in `sizes`: "exposure", "trials" or "weight", if rows have a size."""
        return self.roles.size[0] if self.roles.size else None

    @property
    def only_rises(self) -> bool:
        """Whether the target is like a running total, which never falls within a task."""
        changes = np.diff(self.rows.y.astype(float))[np.diff(self.rows.owners) == 0]
        is_plain = self.ordered and self.size_role is None
        return bool(is_plain and np.sum(changes > 0) >= _LEAST_RISES and changes.min() >= 0)

    def at(self, places: np.ndarray, mask: np.ndarray, parents: np.ndarray) -> Tasks:
        """The rows in these places, in float64, with pairs in place of codes."""
        x, y = (part[places].astype(float) for part in (self.rows.x, self.rows.y))
        for column, pairs in self.pairs.items():
            x[..., column] = pairs.of_row[places]
        return Tasks(x, y, sizes.of(self.roles.named, x), mask, parents)


def is_constant_within_tasks(rows: Rows) -> bool:
    """Whether the target is one outcome for each task, so that a context would give it away."""
    y, is_same_task = rows.y, np.diff(rows.owners) == 0
    return bool(is_same_task.sum() > 4 and y.min() < y.max() and not np.diff(y)[is_same_task].any())


def require_family(family: str, kind: str) -> None:
    """Refuse a family that does not exist, or that is given for labels."""
    if family != "auto" and family not in FAMILIES:
        raise ValueError(f"family={family!r}; choose from auto, {', '.join(FAMILIES)}.")
    if family != "auto" and kind == "classification":
        raise ValueError(
            f"The family {family} is for numbers, and the target has labels. Leave it out."
        )


def _one_target(rows: Rows) -> Rows:
    x, y = rows.x, rows.y
    if isinstance(x, dict):
        raise ValueError(
            "fit_auto takes one array of columns, not a dict. Join the entries, or use pacjax.fit "
            "with a network that reads them."
        )
    if x.ndim != 2 or not x.shape[1] or y.size != len(y):
        raise ValueError(
            f"A row has inputs of shape {x.shape[1:]} and a target of shape {y.shape[1:]}, but "
            "fit_auto takes columns and one target. Call it once for each target, or use "
            "pacjax.fit with a learner such as pacjax.pacoh(pacjax.base.gp())."
        )
    return Rows(x, y.ravel(), rows.offsets, rows.largest)


def _narrow(rows: Rows) -> Rows:
    if (width := rows.x.shape[1]) > settings.MAX_INPUTS:
        raise ValueError(
            f"A row has {width:,} inputs, and fit_auto takes {settings.MAX_INPUTS:,} columns. "
            "Leave some out, or use pacjax.fit with a network."
        )
    return rows


def _require_admitted(rows: Rows, family: str) -> None:
    y = rows.y
    if family != "auto" and len(wrong := np.flatnonzero(~FAMILIES[family].admits(y))):
        raise ValueError(
            f"Task {rows.owners[wrong[0]]} has the target {y[wrong[0]]:g} in row "
            f"{rows.positions[wrong[0]]}, but family={family!r} is for {FAMILIES[family].values}. "
            "Correct it, or choose another family."
        )
    if family == "hurdle" and not hurdle.has_both_parts(y):
        raise ValueError(
            f"Of the {len(y):,} targets, {np.sum(y == 0):,} are zero. The family hurdle needs ten "
            "zeros, which are one in twenty, and ten other values. Choose positive."
        )
    is_tied_to_zero = family in ("positive", "count", "share", "hurdle")
    if is_tied_to_zero and 0 < np.std(y, dtype=float) < settings.LEAST_VARIATION * y.max():
        raise ValueError(
            f"The targets lie near {y.max():.3g} and vary by too small a part of that for the "
            f"family {family}, which measures them from zero. Choose normal or student."
        )


def _require_classes(num_classes: int | None) -> None:
    if num_classes is None:
        raise ValueError(
            "A classifier needs y as [rows] integer labels from 0 up. Recode it, and build the "
            "tasks with pacjax.stack_tasks."
        )
    if num_classes < 2:
        raise ValueError("Every label is 0, and a classifier needs two classes. Check the target.")
    if num_classes > settings.MAX_CLASSES:
        raise ValueError(
            f"The labels run up to {num_classes - 1}, but the default takes at most "
            f"{settings.MAX_CLASSES} classes. Merge rare ones, treat the target as a number, or "
            "train a network such as MAML's with a cross-entropy."
        )
