"""A random slope on the shared mean: a task follows the shared pattern more or less strongly."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, RandomEffect
from pacjax.mixed.priors import Arrays, Normal

# A larger one could stand in for the shared mean, which would shrink away.
_LARGEST_STD = 0.2


def _features(arrays: Arrays, inputs: Inputs) -> AnyArray:
    logit = arrays["logit"]
    return inputs.mean[..., None] * _LARGEST_STD / (1 + namespace(logit).exp(-logit))


def _gradient(arrays: Arrays, inputs: Inputs, features: np.ndarray, slope: np.ndarray) -> Arrays:
    return {"logit": np.sum(slope * features) / (1 + np.exp(arrays["logit"]))}


EFFECT = RandomEffect(
    lambda sample, columns, size: ({}, {"logit": [Normal(-1.0, 2.0)]}), _features, _gradient
)
