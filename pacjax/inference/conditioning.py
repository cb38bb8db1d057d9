"""Exact Gaussian-process inference for one task and one output, given its Gram matrix.

Conditioning on k rows with noise variance s^2 gives the Gibbs posterior of the summed loss
(y - f)^2 / (2 s^2). For the mean squared loss at temperature t, s^2 = k / (2 t). Below, e is the
residual from the prior mean and G = K + s^2 I.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike


class Conditioned(NamedTuple):
    """A posterior, through the factor L L' = G / s^2, which is the identity on padded rows."""

    factor: jax.Array
    whitened: jax.Array  # inv(L) e / s
    mask: jax.Array
    noise_variance: jax.Array
    log_partition: jax.Array  # ln Z = -e' inv(G) e / 2 - ln det(G / s^2) / 2

    @property
    def kl(self) -> jax.Array:
        """KL(posterior || prior): minus ln Z, less the posterior's expected summed loss."""
        inverse = _invert(self.factor)
        misfit = jnp.sum(jnp.matmul(self.whitened, inverse, precision="highest") ** 2)
        spread = jnp.sum(1 - jnp.sum(inverse**2, axis=0))
        return jnp.maximum(-self.log_partition - 0.5 * (misfit + spread), 0)

    def marginals(self, cross: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The shift of the mean and the variance of f, without noise, at new inputs.

        Args:
            cross: The prior covariance of the conditioning rows with the new ones, `[k, new]`.
            variance: The prior variance at the new rows.
        """
        scaled = jnp.where(self.mask[:, None], cross, 0) * self.noise_variance**-0.5
        projected = solve_triangular(self.factor, scaled, lower=True)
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
    floor = 2 * jnp.finfo(gram.dtype).eps * jax.lax.stop_gradient(jnp.trace(gram))
    variance = jnp.maximum(noise_variance, floor)
    scaled = gram / variance + jnp.eye(len(mask), dtype=gram.dtype)
    residual = jnp.where(mask, residual, 0) * variance**-0.5
    factor = jax.lax.linalg.cholesky(scaled, symmetrize_input=False)
    whitened = solve_triangular(factor, residual, lower=True)
    return Conditioned(factor, whitened, mask, variance, _log_partition(scaled, residual, factor))


@jax.custom_jvp
def _log_partition(matrix: jax.Array, residual: jax.Array, factor: jax.Array) -> jax.Array:
    """-r' inv(A) r / 2 - ln det(A) / 2, given the Cholesky factor of A."""
    whitened = solve_triangular(factor, residual, lower=True)
    return -0.5 * jnp.sum(whitened**2) - jnp.sum(jnp.log(jnp.diagonal(factor)))


@_log_partition.defjvp
def _log_partition_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    # The closed form takes one triangular solve, where differentiating the factor takes four.
    _, residual, factor = primals
    inverse = _invert(factor)
    whitened = jnp.sum(inverse * residual, axis=1)
    weights = jnp.sum(inverse * whitened[:, None], axis=0)
    slope = 0.5 * (weights[:, None] * weights - _gram(inverse))
    value = -0.5 * jnp.sum(whitened**2) - jnp.sum(jnp.log(jnp.diagonal(factor)))
    return value, jnp.sum(slope * tangents[0]) - jnp.sum(weights * tangents[1])


def _invert(factor: jax.Array) -> jax.Array:
    return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)


def _gram(matrix: jax.Array) -> jax.Array:
    # On tiny matrices, a fused loop costs less than a call of the matrix-product library.
    if len(matrix) <= 8:
        return jnp.sum(matrix[:, :, None] * matrix[:, None], axis=0)
    return jnp.matmul(matrix.T, matrix, precision="highest")
