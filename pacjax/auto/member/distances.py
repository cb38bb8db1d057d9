"""Distances between rows whose columns each have a relevance, an inverse length scale."""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray


def squared(a: AnyArray, b: AnyArray) -> AnyArray:
    """Between all rows of `a` and of `b`, `[..., rows, columns]` each."""
    lengths = (a**2).sum(axis=-1)[..., None] + (b**2).sum(axis=-1)[..., None, :]
    return namespace(a, b).maximum(lengths - 2 * a @ b.mT, 0)


def pull_back(slope: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """From a slope in `squared(a, b)` to that in the logarithm of each column's relevance."""
    own = slope.sum(axis=-1)[..., None] * a**2 - 2 * a * (slope @ b)
    other = slope.sum(axis=-2)[..., None] * b**2
    return 2 * (own.sum(axis=tuple(range(own.ndim - 1))) + other.sum(tuple(range(other.ndim - 1))))
