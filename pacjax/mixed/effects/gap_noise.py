"""A further variance for a row whose input is missing, which a negative mark in a column says."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, NoiseEffect, Sample, column_sums, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Priors


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    return {"columns": columns}, {"log_variances": [LOG_VARIANCE._replace(groups=columns)]}


def _each(arrays: Arrays, inputs: Inputs) -> AnyArray:
    return (selected(arrays, inputs.x) < 0) * namespace(inputs.x).exp(arrays["log_variances"])


def _gradient(arrays: Arrays, inputs: Inputs, variance: np.ndarray, slope: np.ndarray) -> Arrays:
    return {"log_variances": column_sums(slope[..., None] * _each(arrays, inputs))}


EFFECT = NoiseEffect(_build, lambda arrays, inputs: _each(arrays, inputs).sum(axis=-1), _gradient)
