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
        projected = self._projected(cross)
        shift = jnp.matmul(self.whitened, projected, precision="highest")
        return shift, jnp.maximum(variance - jnp.sum(projected**2, axis=0), 0)

    def covariance(self, cross: jax.Array, among: jax.Array) -> jax.Array:
        """Of f at new inputs, whose prior covariance is `among`. See `marginals`."""
        projected = self._projected(cross)
        return among - jnp.matmul(projected.T, projected, precision="highest")

    def _projected(self, cross: jax.Array) -> jax.Array:
        scaled = jnp.where(self.mask[:, None], cross, 0) * self.noise_variance**-0.5
        return product(self.root, scaled)


def condition(
    gram: jax.Array, residual: jax.Array, mask: jax.Array, noise_variance: ArrayLike
) -> Conditioned:
    """Condition on the rows where `mask` is true, given their prior covariance and residuals.

    Returns:
        The posterior's `log_partition` and `kl`, and its `marginals` and `covariance` at new rows.
    """
    chex.assert_rank([gram, residual, mask], [2, 1, 1])
    gram = jnp.where(mask[:, None] & mask, gram, 0)
    # Rounding moves the eigenvalues of K by about eps * trace(K). Less noise than that would let
    # duplicated inputs break the factorisation.
    floor = 2 * jnp.finfo(gram.dtype).eps * jax.lax.stop_gradient(_diagonal(gram).sum())
    variance = jnp.maximum(noise_variance, floor)
    root = whitener(gram / variance + jnp.eye(mask.shape[0], dtype=gram.dtype))
    residual = jnp.where(mask, residual, 0)
    whitened = _times(root, residual) * variance**-0.5
    log_partition = _log_partition(gram, residual, variance, root)
    return Conditioned(root, whitened, mask, variance, log_partition)


class Weights(NamedTuple):
    """A posterior N(mean, root' root) over weights whose prior is standard normal."""

    mean: jax.Array
    root: jax.Array
    log_partition: jax.Array

    @property
    def kl(self) -> jax.Array:
        """KL(posterior || prior)."""
        squares = jnp.sum(self.mean**2) + jnp.sum(self.root**2) - len(self.mean)
        return jnp.maximum(squares / 2 - jnp.sum(jnp.log(_diagonal(self.root))), 0)

    def at(self, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean of f at new rows, and a `[rows, features]` R for its covariance R R'."""
        mean = jnp.matmul(features, self.mean, precision="highest")
        return mean, jnp.matmul(features, self.root.T, precision="highest")


def condition_weights(
    features: jax.Array, residual: jax.Array, mask: jax.Array, noise_variance: ArrayLike
) -> Weights:
    """`condition` for the Gram matrix `features @ features.T`, in time linear in the rows.

    Returns:
        The posterior of the features' weights, with its `log_partition` and `kl`.
    """
    features, residual = jnp.where(mask[:, None], features, 0), jnp.where(mask, residual, 0)
    floor = 2 * jnp.finfo(features.dtype).eps * jax.lax.stop_gradient(jnp.sum(features**2))
    variance = jnp.maximum(noise_variance, floor)
    moments = jnp.matmul(features.T, features, precision="highest") / variance
    root = whitener(moments + jnp.eye(len(moments), dtype=moments.dtype))
    mean = _times(root.T, _times(root, jnp.sum(features * residual[:, None], axis=0))) / variance
    misfit = jnp.sum((residual - jnp.sum(features * mean, axis=1)) ** 2) / variance
    return Weights(mean, root, jnp.sum(jnp.log(_diagonal(root))) - (misfit + mean @ mean) / 2)


@jax.custom_jvp
def _log_partition(
    gram: jax.Array, residual: jax.Array, variance: jax.Array, root: jax.Array
) -> jax.Array:
    """ln Z, given the whitener that `gram` and `variance` determine."""
    misfit = jnp.sum(_times(root, residual) ** 2) / variance
    return jnp.sum(jnp.log(_diagonal(root))) - misfit / 2


@_log_partition.defjvp
def _log_partition_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[jax.Array, jax.Array]:
    # The closed form takes one matrix product, where differentiating the whitener takes three.
    _, residual, variance, root = primals
    inverse = product(root.T, root)  # s^2 inv(G)
    weights = _times(root.T, _times(root, residual)) / variance
    slopes = (
        (weights[:, None] * weights - inverse / variance) / 2,
        -weights,
        jnp.sum(weights**2 + (1 - _diagonal(inverse)) / variance) / 2,
    )
    change = sum(jnp.sum(a * b) for a, b in zip(slopes, tangents[:3], strict=True))
    return _log_partition(*primals), jnp.asarray(change)


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return product(matrix, vector[:, None])[:, 0]


def _diagonal(matrix: jax.Array) -> jax.Array:
    """By a stride: `jnp.trace` and `jnp.diagonal` may read the whole matrix."""
    return jax.lax.slice(matrix.ravel(), [0], [matrix.size], [matrix.shape[0] + 1])
