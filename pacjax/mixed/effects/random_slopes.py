"""A task's own slope in each column."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed import priors
from pacjax.mixed.effects.interface import Inputs, RandomEffect, Sample, column_sums, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Priors


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, is_time: bool = False
) -> tuple[Arrays, Priors]:
    if is_time:
        return {"columns": columns}, {"log_variances": [LOG_VARIANCE._replace(groups=columns)]}
    variances = priors.log_variances(sample.groups[columns], divided=True)
    return {"columns": columns}, {"log_variances": variances}


def _features(arrays: Arrays, inputs: Inputs) -> AnyArray:
    logarithms = arrays["log_variances"]
    return selected(arrays, inputs.x) * namespace(logarithms).exp(logarithms / 2)


def _gradient(arrays: Arrays, inputs: Inputs, features: np.ndarray, slope: np.ndarray) -> Arrays:
    return {"log_variances": column_sums(slope * features) / 2}


EFFECT = RandomEffect(_build, _features, _gradient)
