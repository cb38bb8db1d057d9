"""What each input is. A table's schema states that, and arrays get a guess."""

from typing import NamedTuple

import numpy as np

from pacjax.data.task_set import Rows

_MOST_ROWS = 20_000


class Roles(NamedTuple):
    """The roles of the columns of `x`.

    Attributes:
        groups: For each column, a number that the levels of one category share.
        origins: What was subtracted from each column, which hides where its zero lies.
        time: The column by which later rows are predicted from earlier ones, if there is one.
    """

    groups: np.ndarray
    origins: np.ndarray
    time: int | None = None

    @property
    def num_levels(self) -> np.ndarray:
        """For each column, those of its category, or 1."""
        return np.bincount(self.groups)[self.groups]


def guess(rows: Rows, ordered: bool) -> Roles:
    """From the first rows' values."""
    x, owners = rows.x[:_MOST_ROWS].astype(float), rows.owners[:_MOST_ROWS]
    return Roles(_groups(x), np.zeros(x.shape[1]), _rising_column(x, owners) if ordered else None)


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
