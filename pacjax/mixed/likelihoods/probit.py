"""The ordered probit: each class of a label stands for an interval of the latent value.

That serves for classes in an order, and for one class against all the others.
"""

import numpy as np
import scipy.special

from pacjax.core.arrays import namespace, special
from pacjax.data import Summary
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods.interface import propagating
from pacjax.mixed.priors import Arrays

_FAR = 1e3


def measure(steps: np.ndarray, y: np.ndarray) -> Arrays:
    """The likelihood in which class k is the `steps[k]`-th interval, sized by its share of `y`."""
    counts = np.bincount(steps[y.astype(int)], minlength=steps.max() + 1) + 0.5
    edges = np.r_[-_FAR, scipy.special.ndtri(np.cumsum(counts)[:-1] / counts.sum()), _FAR]
    return {"lower": edges[steps], "upper": edges[steps + 1]}


def _blank(summary: Summary) -> Arrays:
    classes = np.arange(summary.num_classes or 2)
    return measure(classes, classes)


def _log_mass(lower: AnyArray, upper: AnyArray) -> AnyArray:
    """Of the standard normal, from the nearer tail."""
    xp = namespace(lower)
    high = special(xp).log_ndtr(xp.maximum(xp.minimum(upper, -lower), -30))
    low = special(xp).log_ndtr(xp.maximum(xp.minimum(lower, -upper), -31))
    return high + xp.log(-xp.expm1(xp.minimum(low - high, -1e-6)))


def tilt(
    arrays: Arrays, y: AnyArray, size: AnyArray, mean: AnyArray, variance: AnyArray
) -> tuple[AnyArray, ...]:
    """The moments of a truncated normal."""
    xp = namespace(y, mean)
    deviation, label = xp.sqrt(variance), xp.clip(y.astype(int), 0, len(arrays["lower"]) - 1)
    lower, upper = ((arrays[end][label] - mean) / deviation for end in ("lower", "upper"))
    # An interval further out than this moves the value no further, so no one label dominates.
    excess = xp.maximum(lower - 4, 0) + xp.minimum(upper + 4, 0)
    lower, upper = (xp.clip(end - excess, -12, 12) for end in (lower, upper))
    log_mass = _log_mass(lower, upper)
    left, right = (xp.exp(-(end**2) / 2 - log_mass) / np.sqrt(2 * np.pi) for end in (lower, upper))
    share = 1 + lower * left - upper * right - (left - right) ** 2
    return mean + deviation * (left - right), variance * xp.clip(share, 1e-3, 1)


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: AnyArray) -> AnyArray:
    """The log probability of each class's interval, on a last axis."""
    mean, deviation = mean[..., None], variance[..., None] ** 0.5
    return _log_mass((arrays["lower"] - mean) / deviation, (arrays["upper"] - mean) / deviation)


LIKELIHOOD = propagating(_blank, tilt, _predict, 8)._replace(is_numeric=False, has_outliers=False)
