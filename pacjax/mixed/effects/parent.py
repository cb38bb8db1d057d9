"""A level and slopes that the tasks of one parent share, as the patients of a hospital do."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed import priors
from pacjax.mixed.effects.interface import Inputs, RandomEffect, Sample, column_sums, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Priors


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    slopes = priors.log_variances(sample.groups[columns], divided=True)
    return {"columns": columns}, {"log_variance": [LOG_VARIANCE], "log_variances": slopes}


def _features(arrays: Arrays, inputs: Inputs) -> AnyArray:
    xp = namespace(inputs.x, arrays["log_variance"])
    level = xp.ones_like(inputs.x[..., :1]) * xp.exp(arrays["log_variance"] / 2)
    slopes = selected(arrays, inputs.x) * xp.exp(arrays["log_variances"] / 2)
    return xp.concatenate([level, slopes], axis=-1)


def _gradient(arrays: Arrays, inputs: Inputs, features: np.ndarray, slope: np.ndarray) -> Arrays:
    found = column_sums(slope * features) / 2
    return {"log_variance": found[0], "log_variances": found[1:]}


EFFECT = RandomEffect(_build, _features, _gradient, of_parent=True)
