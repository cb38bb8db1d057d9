"""Scores over the rows of all tasks together, with standard errors over tasks.

Each function gives one value for each task: the pooled score plus that task's influence on it.
Their mean is the score, and their standard error is the delta method's for independent tasks.
`owners` are the rows' tasks, numbered from 0 without gaps.
"""

import numpy as np


def pooled_mean(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The mean over rows."""
    if not np.isfinite(mean := np.mean(values, dtype=float)):
        return np.full(owners.max() + 1, mean)
    totals = np.bincount(owners, values - mean)
    return mean + totals * len(totals) / len(owners)


def pooled_ratio(above: np.ndarray, below: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The total of `above` over that of `below`."""
    ratio = above.sum() / below.sum()
    return ratio + pooled_mean(above - ratio * below, owners) / below.mean()


def root(squares: np.ndarray) -> np.ndarray:
    """The square root of a pooled score."""
    found = np.sqrt(max(squares.mean(), 0))
    return found + (squares - squares.mean()) / (2 * found or 1)


def pooled_auc(scores: np.ndarray, positive: np.ndarray, owners: np.ndarray) -> np.ndarray | None:
    """The chance that a positive row scores above a negative one. Ties count half.

    None if either kind is absent.
    """
    if positive.all() or not positive.any():
        return None

    def share_under(own: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        places = others.searchsorted(own, "left") + others.searchsorted(own, "right")
        return places / (2 * len(others))

    wins = np.empty(len(scores))
    wins[positive] = share_under(scores[positive], scores[~positive])
    wins[~positive] = 1 - share_under(scores[~positive], scores[positive])
    auc = wins[positive].mean()
    totals = np.bincount(
        owners, (wins - auc) / np.where(positive, positive.sum(), (~positive).sum())
    )
    return auc + totals * len(totals)
