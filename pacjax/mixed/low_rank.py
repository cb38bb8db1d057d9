"""Long contexts on the host, whose effects have far fewer degrees of freedom than they have rows.

With their covariance as F F', for a narrow F, no matrix of the context's size is factorised again.
"""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.linalg` on first use.

from pacjax.core.arrays import host_whitener, matvec

# Of the least noise variance, the share that a factor may leave of any row's variance.
_TOLERANCE = 1e-5
# Of a variance over the noise's. Beyond it, Woodbury's identity loses too many digits.
_LARGEST_RATIO = 1e6


def pivoted(gram: np.ndarray, mask: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Of one task: the pivoted Cholesky factor, and the row that each of its rows stands for."""
    masked = np.where(mask & mask[:, None], gram, 0).T
    factor, pivots, rank, _ = scipy.linalg.lapack.dpstrf(masked, tolerance, 1, 1)
    return np.tril(factor[:, :rank]), pivots - 1


class Factored(NamedTuple):
    """The covariance F F' of the rows where `mask` is true, for `[tasks, rows, rank]` factors."""

    factors: np.ndarray
    mask: np.ndarray
    least_noise: np.ndarray

    @classmethod
    def of(cls, grams: np.ndarray, noise: np.ndarray, mask: np.ndarray) -> "Factored | None":
        """None if that would gain little, as for a rough curve in time."""
        least = np.where(mask, noise, np.inf).min(axis=1, keepdims=True)
        if not (np.diagonal(grams, 0, 1, 2) < _LARGEST_RATIO * least).all():
            return None
        found = [*map(pivoted, grams, mask, _TOLERANCE * least[:, 0])]
        rank = max(factor.shape[1] for factor, _ in found)
        if not 0 < rank < mask.shape[1] / 2:
            return None
        factors = np.zeros((*mask.shape, rank))
        for own, (factor, places) in zip(factors, found, strict=True):
            own[places, : factor.shape[1]] = factor
        return cls(factors, mask, least)

    def with_intercept(self, variances: np.ndarray) -> "Factored | None":
        """Plus these `[tasks, 1]` variances in every entry, or None if they are too large."""
        if not (variances < _LARGEST_RATIO * self.least_noise).all():
            return None
        more = (np.sqrt(variances) * self.mask)[..., None]
        return self._replace(factors=np.concatenate([self.factors, more], axis=-1))

    def whitener(self, noise: np.ndarray) -> np.ndarray:
        """As `solving.whiten` gives it, but not triangular."""
        units, scaled = self._scaled(noise)
        values, vectors = np.linalg.eigh(scaled.mT @ scaled)
        roots, along = np.sqrt(1 + values)[:, None], scaled @ vectors
        found = (along / (-roots * (1 + roots))) @ (along * units[..., None]).mT
        np.einsum("tii->ti", found)[:] += units
        return found

    def solved(self, noise: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With G the covariance plus this noise, `inv(G) values` and the diagonal of `inv(G)`."""
        units, scaled = self._scaled(noise)
        known = scaled @ host_whitener(np.eye(scaled.shape[2]) + scaled.mT @ scaled).mT
        left = units * values - matvec(known, matvec(known.mT, units * values))
        return units * left, units**2 * (1 - np.vecdot(known, known))

    def _scaled(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        units = np.where(self.mask, noise**-0.5, 0)
        return units, self.factors * units[..., None]
