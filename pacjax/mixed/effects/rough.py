"""A task's own rough curve in time: an Ornstein-Uhlenbeck process, or continuous AR(1)."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects import distances
from pacjax.mixed.effects.interface import (
    Inputs,
    KernelEffect,
    Sample,
    stationary_variance,
)
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Normal, Priors


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, length: float = np.e
) -> tuple[Arrays, Priors]:
    found = {"log_length_scale": [Normal(np.log(length), 1.0)], "log_variance": [LOG_VARIANCE]}
    return {"columns": columns}, found


def _covariance(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    lags = distances.lags(arrays, a, b)
    return namespace(lags).exp(arrays["log_variance"] - lags)


def _gradient(arrays: Arrays, inputs: Inputs, covariance: np.ndarray, slope: np.ndarray) -> Arrays:
    slope = slope * covariance
    of_scale = np.vdot(slope, distances.lags(arrays, inputs, inputs))
    return {"log_variance": slope.sum(), "log_length_scale": of_scale}


EFFECT = KernelEffect(_build, _covariance, stationary_variance, _gradient)
