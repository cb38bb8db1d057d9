"""A further variance for a row with an input far outside its range in training.

It grows with the squared distance, as that of a slope that may change there.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, NoiseEffect, Sample, column_sums, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Priors


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    """It starts half of the range beyond either end."""
    low, high = sample.x[:, columns].min(axis=0), sample.x[:, columns].max(axis=0)
    fixed = {"columns": columns, "middles": (low + high) / 2, "reaches": high - low}
    return fixed, {"log_variances": [LOG_VARIANCE._replace(groups=columns)]}


def _each(arrays: Arrays, inputs: Inputs) -> AnyArray:
    xp = namespace(inputs.x)
    beyond = abs(selected(arrays, inputs.x) - arrays["middles"]) - arrays["reaches"]
    return xp.clip(beyond, 0, 1e6) ** 2 * xp.exp(arrays["log_variances"])


def _gradient(arrays: Arrays, inputs: Inputs, variance: np.ndarray, slope: np.ndarray) -> Arrays:
    return {"log_variances": column_sums(slope[..., None] * _each(arrays, inputs))}


EFFECT = NoiseEffect(_build, lambda arrays, inputs: _each(arrays, inputs).sum(axis=-1), _gradient)
