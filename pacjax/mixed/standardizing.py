"""The scale on which a model sees each input, measured from the training rows."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


def measure(
    x: np.ndarray, origins: np.ndarray, is_level: np.ndarray, may_log: np.ndarray
) -> Arrays:
    """Numbers get unit variance, and indicators a unit step. Both are centred.

    Args:
        x: `[rows, columns]`.
        origins: What was subtracted from each column, which hides where its zero lies.
        is_level: Which columns are levels of a category.
        may_log: Which enter as their logarithms, if they are skewed and never negative.
    """
    low, high = x.min(axis=0), x.max(axis=0)
    varies = high - low > 2 * np.finfo(np.float32).eps * np.abs(low)
    is_indicator = ((x == low) | (x == high)).all(axis=0) | is_level
    shift, is_logged = origins.astype(float), np.zeros(len(low), bool)
    for i in np.flatnonzero(varies & ~is_indicator & may_log):
        values, rounding = x[:, i] + origins[i], 1e-6 * abs(origins[i])
        if -rounding <= values.min() < values.max() / 3:
            shift[i] += zero_shift(values, rounding)
            is_logged[i] = abs(skewness(np.log(x[:, i] + shift[i]))) < skewness(values) - 0.1
    floor = np.where(is_logged, (low + shift) / 4, 1)
    values = np.where(is_logged, np.log(np.maximum(x + shift, floor)), x)
    spread = np.where(is_indicator, high - low, values.std(axis=0))
    return {
        "shift": shift,
        "floor": floor,
        "is_logged": is_logged.astype(float),
        "mean": values.mean(axis=0),
        "factor": varies / np.where(varies, spread, 1),
    }


def widened(arrays: Arrays, width: int) -> Arrays:
    """For rows with further columns, which stay as they are."""
    count = width - len(arrays["mean"])
    more = linear(np.zeros(count), np.ones(count))
    return {name: np.r_[values, more[name]] for name, values in arrays.items()}


def linear(mean: AnyArray, factor: AnyArray) -> Arrays:
    """The scale of `(x - mean) * factor`."""
    zeros = np.zeros(len(mean))
    return {"shift": zeros, "floor": zeros + 1, "is_logged": zeros, "mean": mean, "factor": factor}


def standardized(arrays: Arrays, x: AnyArray) -> AnyArray:
    """Of `[..., columns]` rows."""
    xp = namespace(x, arrays["mean"])
    logarithms = xp.log(xp.maximum(x + arrays["shift"], arrays["floor"]))
    return (xp.where(arrays["is_logged"] > 0, logarithms, x) - arrays["mean"]) * arrays["factor"]


def zero_shift(values: np.ndarray, rounding: float = 0.0) -> float:
    """What to add before taking logarithms: nothing, unless there are zeros."""
    positive = values[values > rounding]
    return float(np.quantile(positive, 0.1)) if 0 < len(positive) < len(values) else 0.0


def skewness(values: np.ndarray) -> float:
    """Of values that are not all equal."""
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))
