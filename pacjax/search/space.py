"""The coordinates in which a search sees its settings, and the kernel over them.

These constants enter suggestions, so changing one changes the model format.
"""

import numpy as np
from scipy.spatial.distance import cdist

NUM_KNOTS, NUM_SEGMENTS = 17, 4


def measure_knots(x: np.ndarray) -> np.ndarray:
    """`[columns, knots]`, quantiles of each column's distinct values."""

    def of(values: np.ndarray) -> np.ndarray:
        values = values if len(values) > 1 else values + np.array([0, abs(values[0]) or 1])
        return np.quantile(values, np.linspace(0, 1, NUM_KNOTS))

    return np.array([of(np.unique(column)) for column in x.T])


def ranks(knots: np.ndarray, x: np.ndarray) -> np.ndarray:
    """From 0 to 1 between the knots, so that a logarithmic scale needs no declaring.

    Beyond them they go on, ever more slowly.
    """
    levels = np.linspace(0, 1, NUM_KNOTS)
    inside = np.stack([np.interp(*pair, levels) for pair in zip(x.T, knots, strict=True)], axis=1)
    beyond = x - np.clip(x, knots[:, 0], knots[:, -1])
    step = np.where(beyond < 0, knots[:, 1] - knots[:, 0], knots[:, -1] - knots[:, -2])
    step = np.maximum(step, 1e-300)
    return inside + np.arcsinh(beyond / step / 4) * 4 / (NUM_KNOTS - 1)


def segments(ranked: np.ndarray) -> np.ndarray:
    """`[rows, columns, segments]`, how far a rank reaches into each. They add up to the rank."""
    low, high = np.zeros(NUM_SEGMENTS), np.full(NUM_SEGMENTS, 1 / NUM_SEGMENTS)
    low[0], high[-1] = -np.inf, np.inf
    return np.clip(ranked[..., None] - np.arange(NUM_SEGMENTS) / NUM_SEGMENTS, low, high)


def warped(relevance: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """In length scales. Each of a column's `segments` has an inverse length scale of its own."""
    return np.einsum("rcs,cs->rc", parts, relevance)


def matern(distances: np.ndarray) -> np.ndarray:
    """The kernel of smoothness 3/2."""
    return (1 + distances) * np.exp(-distances)


def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Between all `warped` rows of `a` and of `b`."""
    return matern(cdist(a, b))


def repeats(knots: np.ndarray, x: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which rows of `x` are `known`, but for the rounding of a file or of float32."""
    found, ranked = np.zeros(len(x), bool), ranks(knots, x)
    for row, rank in zip(known, ranks(knots, known), strict=True):
        near = np.flatnonzero(cdist(rank[None], ranked, "chebyshev")[0] < 1e-3)
        found[near] |= (np.abs(x[near] - row) <= 1e-5 * np.abs(row) + 1e-12 * np.ptp(knots, 1)).all(
            1
        )
    return found
