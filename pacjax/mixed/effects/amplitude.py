"""One random effect that moves a task's level together with its slope on the shared mean.

A busier shop then also has deeper weekends, which a few weekdays suffice to tell.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, RandomEffect, Sample
from pacjax.mixed.priors import Arrays, Normal, Priors

# A larger one could stand in for the shared mean, which would shrink away.
_LARGEST_SLOPE = 0.6


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    # Zero is a saddle point, so the means are not there.
    return {}, {"level": [Normal(0.1, 1.0)], "slope": [Normal(0.1, 1.0)]}


def _features(arrays: Arrays, inputs: Inputs) -> AnyArray:
    slope = _LARGEST_SLOPE * namespace(arrays["slope"]).tanh(arrays["slope"])
    return arrays["level"] + slope * inputs.mean[..., None]


def _gradient(arrays: Arrays, inputs: Inputs, features: np.ndarray, slope: np.ndarray) -> Arrays:
    of_slope = _LARGEST_SLOPE * np.vdot(slope, inputs.mean) / np.cosh(arrays["slope"]) ** 2
    return {"level": slope.sum(), "slope": of_slope}


EFFECT = RandomEffect(_build, _features, _gradient)
