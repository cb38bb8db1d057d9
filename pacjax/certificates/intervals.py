"""Nested families of intervals and label sets, which grow with one threshold."""

from typing import Any, NamedTuple

import numpy as np

from pacjax.core.predictions import Classification, Regression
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
        lower, upper = self.median - threshold * self.below, self.median + threshold * self.above
        lower = np.where(self.is_count, np.ceil(lower - 0.5), lower)
        upper = np.where(self.is_count, np.floor(upper + 0.5), upper)
        # Adding zero turns -0.0 into 0.0.
        return Intervals(*(np.clip(end, self.low, self.high) + 0.0 for end in (lower, upper)))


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
    # Were the ends taken from a point mass, all its rows would tie at a threshold of 1, and no
    # interval could shrink. So limits are applied last, and a count's mass is spread out.
    (low, high), is_count = (-np.inf, np.inf), False
    if isinstance(prediction, Regression):
        (low, high), is_count = prediction.support, prediction.is_discrete
        prediction = prediction.unclipped()
    shares = (1 - level) / 2, 0.5, (1 + level) / 2
    ends = [np.asarray(prediction.quantile(share), np.float64) for share in shares]
    if np.any(is_count):
        ends = [
            np.where(is_count, _spread(prediction, end, share), end)
            for end, share in zip(ends, shares, strict=True)
        ]
    lower, median, upper = ends
    # Rounding can leave a half with no width, which no threshold would stretch.
    std = np.asarray(prediction.std, np.float64)
    below, above = (np.where(half > 0, half, std) for half in (median - lower, upper - median))
    return _Stretched(median, below, above, low, high, is_count)


def _spread(prediction: Any, count: np.ndarray, share: float) -> np.ndarray:
    """The quantile that falls on `count`, were its mass even over all that rounds to it."""
    under, at_most = (np.asarray(f(count), np.float64) for f in (prediction.below, prediction.cdf))
    return count - 0.5 + np.clip((share - under) / np.maximum(at_most - under, 1e-300), 0, 1)
