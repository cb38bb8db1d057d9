"""Distances between rows whose columns each have a length scale."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, column_sums, selected
from pacjax.mixed.priors import Arrays


def scaled(arrays: Arrays, columns: AnyArray) -> AnyArray:
    """In units of the length scales."""
    logarithms = arrays["log_length_scales"]
    return columns * namespace(logarithms).exp(-logarithms)


def half_squared(a: AnyArray, b: AnyArray) -> AnyArray:
    """Between all rows of `a` and of `b`, `[..., rows, columns]` each."""
    xp, found = namespace(a, b), a @ -b.mT
    found += xp.vecdot(a, a)[..., None] / 2
    found += xp.vecdot(b, b)[..., None, :] / 2
    return xp.maximum(found, 0)


def lags(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    """Between all rows of `a` and of `b` in one column, in units of its length scale."""
    logarithm, gaps = arrays["log_length_scale"], selected(arrays, a.x) - selected(arrays, b.x).mT
    return abs(gaps) * namespace(logarithm).exp(-logarithm)


def gradient(slope: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In the log length scales, given the slope in `half_squared(a, b)` of `scaled` rows."""
    # The column of ones gives the sums of the slope's rows.
    products = slope @ np.concatenate([b, np.ones_like(b[..., :1])], axis=-1)
    of_a = column_sums(a * (2 * products[..., :-1] - products[..., -1:] * a))
    return of_a - column_sums(np.ones((1, slope.shape[-2])) @ slope @ b**2)
