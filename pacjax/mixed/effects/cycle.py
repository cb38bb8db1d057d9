"""A cycle in time that all tasks share: sines and cosines of its period.

Harmonic k has the variance v / k^decay, so a cycle that the data do not show shrinks away.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Sample, SharedEffect, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Normal, Priors


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, period: float = 1.0
) -> tuple[Arrays, Priors]:
    fixed = {"columns": columns, "period": period, "orders": np.arange(1, size + 1)}
    return fixed, {"log_variance": [LOG_VARIANCE], "decay": [Normal(2.0, 1.0)]}


def _basis(arrays: Arrays, x: AnyArray) -> AnyArray:
    xp = namespace(x)
    angles = 2 * np.pi * (selected(arrays, x) / arrays["period"] % 1) * arrays["orders"]
    return xp.concatenate([xp.cos(angles), xp.sin(angles)], axis=-1)


def _log_orders(arrays: Arrays) -> np.ndarray:
    return np.tile(np.log(arrays["orders"]), 2)


EFFECT = SharedEffect(
    build=_build,
    basis=_basis,
    log_variances=lambda arrays: arrays["log_variance"] - arrays["decay"] * _log_orders(arrays),
    gradient=lambda a, slope: {"log_variance": slope.sum(), "decay": -slope @ _log_orders(a)},
)
