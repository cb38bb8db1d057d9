"""Rows that are in a table twice. They would count as independent evidence of having no noise."""

import numpy as np

# With fewer different targets than this, all of a task's rows may have a twin by chance.
_FEWEST_TARGETS = 3
# Of the tasks, those in which some rows are there more often than others.
_MOST_BY_CHANCE = 0.1


def repeated(owners: np.ndarray, x: np.ndarray, y: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Which rows are copies of another of their task.

    Equal rows are copies if all of the task's rows are there equally often, as after appending a
    table to itself, unless other tasks show that rows repeat by chance. They are also copies if the
    task has several times, and otherwise only one row for each.
    """
    found = np.zeros(len(y), bool)
    if len(np.unique(y)) == len(y):
        return found
    # Unequal rows differ along a random direction too.
    along = (x * np.random.default_rng(0).random(x.shape[1], np.float32)).sum(axis=1, dtype=float)
    order = np.lexsort((along, y, times, owners))
    owners, is_new = owners[order], np.ones(len(y), bool)

    def differs(*columns: np.ndarray) -> np.ndarray:
        return np.r_[True, np.any([np.diff(column[order]) != 0 for column in columns], axis=0)]

    is_new[1:] = np.diff(owners) != 0
    new_time, new_row = is_new | differs(times), is_new | differs(times, y, along)
    rows, moments = np.bincount(owners, new_row), np.bincount(owners, new_time)
    counts = np.diff(np.flatnonzero(np.r_[new_row, True]))
    is_even = np.bincount(owners[new_row], counts**2.0) * rows == np.bincount(owners) ** 2.0
    is_even &= np.mean(~is_even) <= _MOST_BY_CHANCE
    targets = np.bincount(owners, is_new | differs(y))
    is_doubled = (is_even & (targets >= _FEWEST_TARGETS)) | ((rows == moments) & (rows > 1))
    found[order] = ~new_row & is_doubled[owners]
    return found
