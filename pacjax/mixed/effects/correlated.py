"""One random effect that moves a task's intercept and slopes together, and so correlates them."""

import numpy as np

from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, RandomEffect, Sample, column_sums, selected
from pacjax.mixed.priors import Arrays, Normal, Priors

# Zero is a saddle point, so the mean is not there.
_LOADING = Normal(0.05, 0.5)
_LOADING_OF_COLUMN = 0.05


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, num_times: int = 0
) -> tuple[Arrays, Priors]:
    """The first `num_times` columns are times, whose slopes may load as much as the intercept."""
    places = np.arange(len(columns))
    each = _LOADING_OF_COLUMN / max((len(columns) - num_times) / 4, 1) ** 0.5
    is_time = places < num_times
    slopes = Normal(is_time * _LOADING.mean, np.where(is_time, _LOADING.std, each), places)
    return {"columns": columns}, {"intercept": [_LOADING], "slopes": [slopes]}


def _features(arrays: Arrays, inputs: Inputs) -> AnyArray:
    return arrays["intercept"] + selected(arrays, inputs.x) @ arrays["slopes"][:, None]


def _gradient(arrays: Arrays, inputs: Inputs, features: np.ndarray, slope: np.ndarray) -> Arrays:
    return {"intercept": slope.sum(), "slopes": column_sums(slope * selected(arrays, inputs.x))}


EFFECT = RandomEffect(_build, _features, _gradient)
