"""Exact Gaussian-process inference for one task and one output, given its Gram matrix.

Conditioning on k rows with noise variance s^2 gives the Gibbs posterior of the summed loss
(y - f)^2 / (2 s^2). For the mean squared loss at temperature t, s^2 = k / (2 t). Below, e is the
residual from the prior mean and G = K + s^2 I.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pacjax.inference.factoring import product, whitener


class Conditioned(NamedTuple):
    """A posterior, through the whitener W of G / s^2, which is the identity on padded rows."""

    root: jax.Array  # W
    whitened: jax.Array  # W e / s
    mask: jax.Array
    noise_variance: jax.Array
    log_partition: jax.Array  # ln Z = -e' inv(G) e / 2 - ln det(G / s^2) / 2

    @property
    def kl(self) -> jax.Array:
        """KL(posterior || prior): minus ln Z, less the posterior's expected summed loss."""
        misfit = jnp.sum(_times(self.root.T, self.whitened) ** 2)
        spread = jnp.sum(1 - jnp.sum(self.root**2, axis=0))
        return jnp.maximum(-self.log_partition - 0.5 * (misfit + spread), 0)

    def marginals(self, cross: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The shift of the mean and the variance of f, without noise, at new inputs.

        Args:
            cross: The prior covariance of the conditioning rows with the new ones, `[k, new]`.
            variance: The prior variance at the new rows.
        """
        scaled = jnp.where(self.mask[:, None], cross, 0) * self.noise_variance**-0.5
        projected = product(self.root, scaled)
        shift = jnp.matmul(self.whitened, projected, precision="highest")
        return shift, jnp.maximum(variance - jnp.sum(projected**2, axis=0), 0)


def condition(
    gram: jax.Array, residual: jax.Array, mask: jax.Array, noise_variance: ArrayLike
) -> Conditioned:
    """Condition on the rows where `mask` is true."""
    chex.assert_rank([gram, residual, mask], [2, 1, 1])
    gram = jnp.where(mask[:, None] & mask, gram, 0)
    # Rounding moves the eigenvalues of K by about eps * trace(K). Less noise than that would let
    # duplicated inputs break the factorisation.
    floor = 2 * jnp.finfo(gram.dtype).eps * jax.lax.stop_gradient(_diagonal(gram).sum())
    variance = jnp.maximum(noise_variance, floor)
    scaled = gram / variance + jnp.eye(len(mask), dtype=gram.dtype)
    residual = jnp.where(mask, residual, 0) * variance**-0.5
    root = whitener(scaled)
    log_partition = _log_partition(scaled, residual, root)
    return Conditioned(root, _times(root, residual), mask, variance, log_partition)


@jax.custom_jvp
def _log_partition(matrix: jax.Array, residual: jax.Array, root: jax.Array) -> jax.Array:
    """-r' inv(A) r / 2 - ln det(A) / 2, given the whitener of A."""
    return -0.5 * jnp.sum(_times(root, residual) ** 2) + jnp.sum(jnp.log(_diagonal(root)))


@_log_partition.defjvp
def _log_partition_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    # The closed form takes one matrix product, where differentiating the whitener takes three.
    _, residual, root = primals
    weights = _times(root.T, _times(root, residual))
    slope = 0.5 * (weights[:, None] * weights - product(root.T, root))
    return _log_partition(*primals), jnp.sum(slope * tangents[0]) - jnp.sum(weights * tangents[1])


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return product(matrix, vector[:, None])[:, 0]


def _diagonal(matrix: jax.Array) -> jax.Array:
    """By a stride: `jnp.trace` and `jnp.diagonal` may read the whole matrix."""
    return jax.lax.slice(matrix.ravel(), [0], [matrix.size], [len(matrix) + 1])
