"""The residual variance, whose logarithm is linear in the shared mean and in some columns.

Those pass through a tanh, so that a far row does not get an extreme variance.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, NoiseEffect, Sample, column_sums, selected
from pacjax.mixed.priors import Arrays, Normal, Priors

_FLOOR = 1e-11
# Of the prior on the slopes of the noise's log deviation.
_ALONG_MEAN_OR_TIME, _ALONG_COLUMN = 0.5, 0.15


def _build(
    sample: Sample,
    columns: np.ndarray,
    size: int,
    *,
    num_times: int = 0,
    freedom: float = 1.0,
    std: float = 3.0,
) -> tuple[Arrays, Priors]:
    """The first `num_times` columns are times. `freedom` is a factor on the slopes' prior, and
    `std` is that of the log variance.
    """
    places = np.arange(1 + len(columns))
    each = _ALONG_COLUMN / max((len(columns) - num_times) / 4, 1) ** 0.5
    stds = freedom * np.where(places <= num_times, _ALONG_MEAN_OR_TIME, each)
    found = {"log_variance": [Normal(-2.0, std)], "slopes": [Normal(0.0, stds, places)]}
    return {"columns": columns, "floor": _FLOOR}, found


def _covariates(arrays: Arrays, inputs: Inputs) -> AnyArray:
    xp = namespace(inputs.x)
    both = xp.concatenate([inputs.mean[..., None], selected(arrays, inputs.x)], axis=-1)
    return 6 * xp.tanh(both / 3)


def _variance(arrays: Arrays, inputs: Inputs) -> AnyArray:
    logarithm = arrays["log_variance"] + _covariates(arrays, inputs) @ arrays["slopes"]
    return arrays["floor"] + namespace(logarithm).exp(logarithm)


def _gradient(arrays: Arrays, inputs: Inputs, variance: np.ndarray, slope: np.ndarray) -> Arrays:
    slope = slope * (variance - arrays["floor"])
    of_slopes = column_sums(slope[..., None] * _covariates(arrays, inputs))
    return {"log_variance": slope.sum(), "slopes": of_slopes}


EFFECT = NoiseEffect(_build, _variance, _gradient, is_residual=True)
