"""A shared slope for each column.

The levels of a category share one variance, which makes it a crossed random effect.
"""

import numpy as np

from pacjax.mixed import priors
from pacjax.mixed.effects.interface import Sample, SharedEffect, selected
from pacjax.mixed.priors import Arrays, Priors


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    variances = priors.log_variances(sample.groups[columns], divided=False)
    return {"columns": columns}, {"log_variances": variances}


EFFECT = SharedEffect(
    build=_build,
    basis=selected,
    log_variances=lambda arrays: arrays["log_variances"],
    gradient=lambda arrays, slope: {"log_variances": slope},
)
