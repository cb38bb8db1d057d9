"""Coordinates in which the mixed model is well conditioned, measured from the training rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.data import Scaling
from pacjax.data.task import AnyArray

NUM_CENTRES = 96
# Directions of the inputs with less variance than this are rounding error.
_LEAST_VARIANCE = 1e-7
_BLOCK_VALUES = 2**22


class Frame(NamedTuple):
    """Two views of standard inputs, each of mean square length one, and the least-squares fit.

    Attributes:
        emphasis: `[d]`. Gives the plain view, in which distances are measured.
        whitening: `[d, d]`. Gives the uncorrelated view, on which the linear parts act.
        slopes: `[d]`, of the least-squares fit on the uncorrelated view.
        unit: The deviation of that fit's residuals. The model works in this unit.
        centres: `[NUM_CENTRES, d]`, training rows in the plain view, spread over the inputs.
    """

    emphasis: AnyArray
    whitening: AnyArray
    slopes: AnyArray
    unit: AnyArray
    centres: AnyArray

    @classmethod
    def blank(cls, width: int) -> "Frame":
        """A frame of the right shapes that has seen no rows."""
        emphasis, centres = jnp.full(width, width**-0.5), jnp.zeros((NUM_CENTRES, width))
        return cls(emphasis, jnp.diag(emphasis), jnp.zeros(width), jnp.ones(()), centres)

    def line(self, x: jax.Array) -> jax.Array:
        """The least-squares prediction, in standard units."""
        return x @ self.whitening @ self.slopes


def measure_frame(
    generator: np.random.Generator, scaling: Scaling, x: np.ndarray, y: np.ndarray
) -> Frame:
    """The frame of rows `x`, `[rows, d]`, and `y`, `[rows]`, computed in float64."""
    shift = np.append(scaling.x_mean, scaling.y_mean).astype(float)
    factor = np.append(scaling.x_factor, 1 / scaling.y_std).astype(float)
    moments = np.zeros((len(shift), len(shift)))
    low, high = x.min(axis=0), x.max(axis=0)
    two_valued = np.ones(x.shape[1], bool)
    block = max(_BLOCK_VALUES // len(shift), NUM_CENTRES)
    for start in range(0, len(y), block):
        part = slice(start, start + block)
        rows = (np.column_stack([x[part], y[part]]) - shift) * factor
        moments += rows.T @ rows / len(y)
        two_valued &= ((x[part] == low) | (x[part] == high)).all(axis=0)

    # Standardising blows a rare category up. This undoes that, so that its effect is shrunk.
    varies = factor[:-1] > 0
    span = np.where(varies, (high.astype(float) - low) * factor[:-1], np.inf)
    emphasis = np.where(two_valued | ~varies, 2 / span, 1)
    emphasis /= np.linalg.norm(emphasis) or 1

    variances, axes = np.linalg.eigh(moments[:-1, :-1])
    kept = variances > _LEAST_VARIANCE
    whitening = axes[:, kept] * variances[kept] ** -0.5 @ axes[:, kept].T
    slopes, rank = whitening @ moments[:-1, -1], int(kept.sum())
    if len(y) <= 2 * (rank + 1):
        slopes, rank = 0 * slopes, 0
    variance = (moments[-1, -1] - slopes @ slopes) * len(y) / max(len(y) - rank - 1, 1)

    sample = x[generator.permutation(len(y))[: min(block, 4000)]]
    return Frame(
        emphasis,
        whitening * emphasis,
        slopes / np.where(varies, emphasis, 1),
        np.sqrt(max(variance, 1e-6)),
        _spread(generator, (sample - shift[:-1]) * factor[:-1] * emphasis),
    )


def _spread(generator: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Rows drawn one by one, each in proportion to its distance from those already drawn."""
    chosen, distances = [0], np.full(len(rows), np.inf)
    while len(chosen) < NUM_CENTRES:
        distances = np.minimum(distances, np.linalg.norm(rows - rows[chosen[-1]], axis=1))
        if not distances.any():
            break
        chosen.append(generator.choice(len(rows), p=distances / distances.sum()))
    return rows[np.resize(chosen, NUM_CENTRES)]
