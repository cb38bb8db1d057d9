"""What each input is. A table's schema states that, and arrays get a guess."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pacjax.auto.calendar import Calendar
from pacjax.data.task_set import Rows
from pacjax.mixed.unknowns import Feature

_MOST_ROWS = 20_000
# Of an input in training, from which their variance is fitted.
_LEAST_GAPS = 10


class Roles(NamedTuple):
    """The roles of the columns of `x`.

    Attributes:
        groups: For each column, a number that the levels of one category share.
        origins: What was subtracted from each column, which hides where its zero lies.
        time: The column by which later rows are predicted from earlier ones, if there is one.
        marks: By group, a further column that is negative where that input is missing, and holds a
            code where it has a level that training lacked. Such columns follow those of `groups`.
        likely_time: If there is no `time`, a column that users may yet forecast by.
        calendar: If all tasks share the `time`. If not, it is each task's own, such as its age.
        size: Its role in `sizes`, and the further column that has it.
        coded: For each further column with the codes of a `crossed` effect, how many there are.
    """

    groups: np.ndarray
    origins: np.ndarray
    time: int | None = None
    marks: Mapping[int, int] = {}
    likely_time: int | None = None
    calendar: Calendar | None = None
    size: tuple[str, int] | None = None
    coded: Mapping[int, int] = {}

    @property
    def named(self) -> dict[str, int]:
        """The columns that a model reads by their role."""
        return dict(filter(None, [None if self.time is None else ("time", self.time), self.size]))

    @property
    def num_levels(self) -> np.ndarray:
        """For each column, those of its category, or 1."""
        return np.bincount(self.groups)[self.groups]

    def features(self, x: np.ndarray, owners: np.ndarray) -> list[Feature]:
        """The inputs that vary in these training rows."""
        changes = (np.diff(x, axis=0)[np.diff(owners) == 0] != 0).sum(axis=0)
        found = []
        for group in np.unique(self.groups[np.ptp(x[:, : len(self.groups)], axis=0) > 0]):
            columns, mark = np.flatnonzero(self.groups == group), self.marks.get(group)
            is_of_task = not changes[columns].any() and len(np.unique(owners)) < len(x)
            has_gaps = mark is not None and np.sum(x[:, mark] < 0) >= _LEAST_GAPS and not is_of_task
            found.append(Feature(columns, mark, is_of_task, bool(has_gaps), self.time in columns))
        return found


def guess(rows: Rows, ordered: bool) -> Roles:
    """From the first rows' values."""
    x, owners = rows.x[:_MOST_ROWS].astype(float), rows.owners[:_MOST_ROWS]
    return Roles(_groups(x), np.zeros(x.shape[1]), _rising_column(x, owners) if ordered else None)


def likely_times(roles: Roles, rows: Rows) -> np.ndarray | None:
    """Of all rows, if there is a `likely_time` and it changes within tasks."""
    if roles.likely_time is None:
        return None
    times = rows.x[:, roles.likely_time]
    return times if np.diff(times)[np.diff(rows.owners) == 0].any() else None


def _groups(x: np.ndarray) -> np.ndarray:
    """Neighbouring columns in [0, 1] that sum to one in every row are the levels of a category."""
    groups, start = np.arange(x.shape[1]), 0
    while start < x.shape[1]:
        total, end = np.zeros(len(x)), start
        while end < x.shape[1] and x[:, end].min() >= 0 and total.min() < 1 - 1e-4:
            total, end = total + x[:, end], end + 1
            if total.max() > 1 + 1e-4:
                break
        is_category = end > start and np.allclose(total, 1, atol=1e-4)
        end = end if is_category else start + 1
        groups[start:end], start = start, end
    return np.unique(groups, return_inverse=True)[1]


def _rising_column(x: np.ndarray, owners: np.ndarray) -> int | None:
    """Of the columns that never fall within a task, the one that rises most often."""
    changes = np.diff(x, axis=0)[np.diff(owners) == 0]
    rises = np.sum(changes > 0, axis=0) * (changes >= 0).all(axis=0)
    return int(rises.argmax()) if rises.max() > len(changes) / 4 else None
