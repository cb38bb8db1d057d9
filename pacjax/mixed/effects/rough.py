"""A task's own rough curve in time: an Ornstein-Uhlenbeck process, or continuous AR(1)."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, KernelEffect, Sample, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Normal, Priors


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    found = {"log_length_scale": [Normal(1.0, 1.0)], "log_variance": [LOG_VARIANCE]}
    return {"columns": columns}, found


def _lags(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    logarithm, gaps = arrays["log_length_scale"], selected(arrays, a.x) - selected(arrays, b.x).mT
    return abs(gaps) * namespace(logarithm).exp(-logarithm)


def _covariance(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    lags = _lags(arrays, a, b)
    return namespace(lags).exp(arrays["log_variance"] - lags)


def _variance(arrays: Arrays, inputs: Inputs) -> AnyArray:
    return namespace(inputs.x).exp(arrays["log_variance"])


def _gradient(arrays: Arrays, inputs: Inputs, covariance: np.ndarray, slope: np.ndarray) -> Arrays:
    slope = slope * covariance
    of_scale = np.vdot(slope, _lags(arrays, inputs, inputs))
    return {"log_variance": slope.sum(), "log_length_scale": of_scale}


EFFECT = KernelEffect(_build, _covariance, _variance, _gradient)
