"""The shared intercept, whose prior is fixed and wide."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.mixed.effects.interface import SharedEffect

EFFECT = SharedEffect(
    build=lambda sample, columns, size: ({}, {}),
    basis=lambda arrays, x: namespace(x).ones_like(x[..., :1]),
    log_variances=lambda arrays: np.log([10.0]),
    gradient=lambda arrays, slope: {},
)
