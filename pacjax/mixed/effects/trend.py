"""A task's own damped trend in time: a Matérn kernel of order 3/2.

Its steps are persistent, so it goes on from its last value with its last growth, which fades.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects import distances
from pacjax.mixed.effects.interface import Inputs, KernelEffect, Sample, stationary_variance
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Normal, Priors


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, length: float = 1.0
) -> tuple[Arrays, Priors]:
    found = {"log_length_scale": [Normal(np.log(length), 1.0)], "log_variance": [LOG_VARIANCE]}
    return {"columns": columns}, found


def _covariance(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    lags = distances.lags(arrays, a, b)
    return (1 + lags) * namespace(lags).exp(arrays["log_variance"] - lags)


def _gradient(arrays: Arrays, inputs: Inputs, covariance: np.ndarray, slope: np.ndarray) -> Arrays:
    slope, lags = slope * covariance, distances.lags(arrays, inputs, inputs)
    return {"log_variance": slope.sum(), "log_length_scale": np.vdot(slope, lags**2 / (1 + lags))}


EFFECT = KernelEffect(_build, _covariance, stationary_variance, _gradient)
