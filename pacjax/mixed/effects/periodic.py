"""A task's own shape of a cycle, which changes slowly: a periodic kernel that fades."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import (
    Inputs,
    KernelEffect,
    Sample,
    selected,
    stationary_variance,
)
from pacjax.mixed.priors import Arrays, Normal, Priors


def _build(
    sample: Sample, columns: np.ndarray, size: int, *, period: float = 1.0
) -> tuple[Arrays, Priors]:
    return {"columns": columns, "period": period}, {
        "log_variance": [Normal(-4.0, 3.0)],
        "log_sharpness": [Normal(1.0, 1.0)],
        "log_periods": [Normal(3.0, 1.0)],
    }


def _exponents(arrays: Arrays, a: Inputs, b: Inputs) -> tuple[AnyArray, AnyArray]:
    """By the distance in phase, and by that in time."""
    xp = namespace(a.x)
    left, right = (selected(arrays, rows.x) / arrays["period"] for rows in (a, b))

    def on_circle(periods: AnyArray) -> AnyArray:
        angles = 2 * np.pi * (periods % 1)
        return xp.concatenate([xp.cos(angles), xp.sin(angles)], axis=-1)

    phases = (1 - on_circle(left) @ on_circle(right).mT) * xp.exp(arrays["log_sharpness"])
    return phases, abs(left - right.mT) * xp.exp(-arrays["log_periods"])


def _covariance(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    phases, lags = _exponents(arrays, a, b)
    return namespace(lags).exp(arrays["log_variance"] - phases - lags)


def _gradient(arrays: Arrays, inputs: Inputs, covariance: np.ndarray, slope: np.ndarray) -> Arrays:
    slope, (phases, lags) = slope * covariance, _exponents(arrays, inputs, inputs)
    found = slope.sum(), -np.vdot(slope, phases), np.vdot(slope, lags)
    return dict(zip(("log_variance", "log_sharpness", "log_periods"), found, strict=True))


EFFECT = KernelEffect(_build, _covariance, stationary_variance, _gradient)
