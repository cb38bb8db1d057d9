"""Nested families of intervals and label sets, which grow with one threshold."""

from typing import Any, NamedTuple

import numpy as np

from pacjax.core.predictions import Classification
from pacjax.data.task import AnyArray


class Intervals(NamedTuple):
    """The ends of each target's interval, both included."""

    lower: np.ndarray
    upper: np.ndarray

    def miss(self, y: AnyArray) -> np.ndarray:
        """Which targets lie outside."""
        return ~((self.lower <= y) & (y <= self.upper))


class LabelSets(NamedTuple):
    """`members`, `[rows, classes]`, is true where a row's set has a class."""

    members: np.ndarray

    def miss(self, y: AnyArray) -> np.ndarray:
        """Which labels are not in their set. That includes any that is no class."""
        is_label = np.asarray(y)[:, None] == np.arange(self.members.shape[1])
        return ~(self.members & is_label).any(axis=1)


class _Stretched(NamedTuple):
    """A central interval's two halves around the median, within the values the target can take."""

    median: np.ndarray
    below: np.ndarray
    above: np.ndarray
    low: AnyArray
    high: AnyArray
    is_count: AnyArray

    def __call__(self, threshold: float) -> Intervals:
        lower = np.maximum(self.median - threshold * self.below, self.low)
        upper = np.minimum(self.median + threshold * self.above, self.high)
        return Intervals(
            np.where(self.is_count, np.ceil(lower), lower),
            np.where(self.is_count, np.floor(upper), upper),
        )


class _Likeliest(NamedTuple):
    """Minus each class's log probability. That of the likeliest is 0, so that no set is empty."""

    surprise: np.ndarray

    def __call__(self, threshold: float) -> LabelSets:
        return LabelSets(self.surprise <= threshold)


def nested_sets(prediction: Any, level: float) -> _Stretched | _Likeliest:
    """A function from a threshold to each row's set. A row's set depends on that row alone.

    For numbers, the threshold multiplies the distances from the median to the ends of the
    prediction's own interval at this `level`. A label is in the set if its probability is at least
    exp(-threshold), or if it is the likeliest.
    """
    if isinstance(prediction, Classification):
        surprise = -np.asarray(prediction.log_probs, np.float64)
        return _Likeliest(np.where(surprise == surprise.min(axis=1, keepdims=True), 0, surprise))
    if not hasattr(prediction, "quantile"):
        raise TypeError(
            f"The learner predicts a {type(prediction).__name__}, which has no intervals. Make "
            "its `predict` return a pacjax.Regression or a pacjax.Classification."
        )
    lower, median, upper = (
        np.asarray(prediction.quantile(share), np.float64)
        for share in ((1 - level) / 2, 0.5, (1 + level) / 2)
    )
    # A point mass can leave a half with no width, which no threshold would stretch.
    std = np.asarray(prediction.std, np.float64)
    below, above = (np.where(half > 0, half, std) for half in (median - lower, upper - median))
    return _Stretched(median, below, above, *_support(prediction, median))


def _support(prediction: Any, median: np.ndarray) -> tuple[AnyArray, AnyArray, AnyArray]:
    """Each target's limits, and whether it is a count."""
    if hasattr(prediction, "lows"):
        return prediction.lows[..., 0], prediction.highs[..., 0], False
    if not hasattr(prediction, "below"):
        return -np.inf, np.inf, False
    # Away from a limit, only a count has a mass of its own at a whole median.
    has_mass = np.asarray(prediction.below(median) < prediction.cdf(median))
    is_count = has_mass & (median == np.round(np.abs(median)))
    return np.where(is_count, 0, -np.inf), np.inf, is_count
