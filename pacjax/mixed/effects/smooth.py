"""A task's own smooth function of some columns: a squared-exponential kernel."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed import priors
from pacjax.mixed.effects import distances
from pacjax.mixed.effects.interface import (
    Inputs,
    KernelEffect,
    Sample,
    selected,
    stationary_variance,
)
from pacjax.mixed.priors import LOG_LENGTH_SCALE, LOG_VARIANCE, Arrays, Priors


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, is_time: bool = False
) -> tuple[Arrays, Priors]:
    if is_time:
        scales = [LOG_LENGTH_SCALE._replace(groups=columns)]
    else:
        scales = priors.log_length_scales(sample.groups[columns])
    return {"columns": columns}, {"log_length_scales": scales, "log_variance": [LOG_VARIANCE]}


def _scaled(arrays: Arrays, inputs: Inputs) -> AnyArray:
    return distances.scaled(arrays, selected(arrays, inputs.x))


def _covariance(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    halves = distances.half_squared(_scaled(arrays, a), _scaled(arrays, b))
    return namespace(halves).exp(arrays["log_variance"] - halves)


def _gradient(arrays: Arrays, inputs: Inputs, covariance: np.ndarray, slope: np.ndarray) -> Arrays:
    slope, rows = slope * covariance, _scaled(arrays, inputs)
    of_scales = -distances.gradient(slope, rows, rows)
    return {"log_variance": slope.sum(), "log_length_scales": of_scales}


EFFECT = KernelEffect(_build, _covariance, stationary_variance, _gradient)
