"""Noise whose variance is inversely proportional to a row's size, as that of a mean is."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, NoiseEffect, Sample, selected
from pacjax.mixed.priors import Arrays, Normal, Priors

_SMALLEST = 1e-4


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    fixed = {"columns": columns, "usual": np.median(abs(sample.x[:, columns]))}
    return fixed, {"log_variance": [Normal(-2.0, 3.0)]}


def _variance(arrays: Arrays, inputs: Inputs) -> AnyArray:
    xp, sizes = namespace(inputs.x), selected(arrays, inputs.x)[..., 0] / arrays["usual"]
    return xp.exp(arrays["log_variance"]) / xp.maximum(sizes, _SMALLEST)


def _gradient(arrays: Arrays, inputs: Inputs, variance: np.ndarray, slope: np.ndarray) -> Arrays:
    return {"log_variance": np.vdot(slope, variance)}


EFFECT = NoiseEffect(_build, _variance, _gradient, is_residual=True)
