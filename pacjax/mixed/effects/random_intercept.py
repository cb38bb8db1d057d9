"""A task's own level."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, RandomEffect
from pacjax.mixed.priors import LOG_VARIANCE, Arrays


def _features(arrays: Arrays, inputs: Inputs) -> AnyArray:
    xp = namespace(inputs.x, arrays["log_variance"])
    return xp.ones_like(inputs.x[..., :1]) * xp.exp(arrays["log_variance"] / 2)


EFFECT = RandomEffect(
    build=lambda sample, columns, size: ({}, {"log_variance": [LOG_VARIANCE]}),
    features=_features,
    gradient=lambda arrays, inputs, features, slope: {"log_variance": np.sum(slope * features) / 2},
)
