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


def squared(a: AnyArray, b: AnyArray) -> AnyArray:
    """Between all rows of `a` and of `b`, `[..., rows, columns]` each."""
    lengths = (a**2).sum(axis=-1)[..., None] + (b**2).sum(axis=-1)[..., None, :]
    return namespace(lengths).maximum(lengths - 2 * a @ b.mT, 0)


def lags(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    """Between all rows of `a` and of `b` in one column, in units of its length scale."""
    logarithm, gaps = arrays["log_length_scale"], selected(arrays, a.x) - selected(arrays, b.x).mT
    return abs(gaps) * namespace(logarithm).exp(-logarithm)


def gradient(slope: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In the log length scales, given the slope in `squared(a, b)` of `scaled` rows."""
    of_a = slope.sum(axis=-1)[..., None] * a**2 - 2 * a * (slope @ b)
    return -2 * (column_sums(of_a) + column_sums(slope.sum(axis=-2)[..., None] * b**2))
