"""Stein variational gradient descent (Liu & Wang, 2016)."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from pacjax.core.learner import PyTree
from pacjax.inference.inner_loop import minimize


def svgd_direction(
    particles: jax.Array, scores: jax.Array, bandwidth: ArrayLike | None = None
) -> jax.Array:
    """The direction that moves `[K, dim]` particles towards the density with the given scores.

        direction_j = (1 / K) sum_l k(x_l, x_j) (score_l + 2 (x_j - x_l) / h)
        k(x, x') = exp(-|x - x'|^2 / h)

    By default h is the median squared distance between particles over ln(K + 1), held constant
    under differentiation, or 1 if that is zero.

    Returns:
        `[K, dim]`, to be added to the particles.
    """
    chex.assert_rank(particles, 2)
    chex.assert_equal_shape([particles, scores])
    count = len(particles)
    if count == 1:
        return scores
    centred = particles - particles[0]
    products = jnp.matmul(centred, centred.T, precision="highest")
    norms = jnp.diagonal(products)
    distances = jnp.maximum(norms[:, None] + norms - 2 * products, 0)
    if bandwidth is None:
        median = jnp.median(jax.lax.stop_gradient(distances)[np.triu_indices(count, 1)])
        bandwidth = jnp.where(median > 0, median / jnp.log(count + 1), 1)
    kernel = jnp.exp(-distances / bandwidth)
    spread = 2 * centred / bandwidth
    pull = jnp.matmul(kernel, scores - spread, precision="highest")
    return (pull + kernel.sum(axis=1, keepdims=True) * spread) / count


def svgd(bandwidth: float | None = None) -> optax.GradientTransformation:
    """Turn each particle's gradient of minus a log density into its SVGD descent direction.

    Every leaf has a leading particle axis. Chain it ahead of an optimiser.

    Returns:
        An optax transformation without state, which needs the particles as its `params`.
    """

    def precondition(gradients: PyTree, particles: PyTree) -> PyTree:
        flatten = jax.vmap(lambda tree: ravel_pytree(tree)[0])
        _, unflatten = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], particles))
        direction = svgd_direction(flatten(particles), -flatten(gradients), bandwidth)
        return jax.vmap(unflatten)(-direction)

    return optax.stateless(precondition)


def transport(
    energy: Callable[[PyTree], jax.Array],
    particles: PyTree,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    *,
    remat: bool = False,
) -> PyTree:
    """Move particles towards the density exp(-energy) by SVGD. A lone one seeks its mode.

    Every leaf has a leading particle axis, and `energy` takes one particle.

    Returns:
        The moved particles, with the structure and shapes that they had.
    """

    def total(key: jax.Array, particles: PyTree) -> jax.Array:
        return jax.vmap(energy)(particles).sum()

    if len(jax.tree.leaves(particles)[0]) > 1:
        optimizer = optax.chain(svgd(), optimizer)
    return minimize(jax.random.key(0), total, particles, optimizer, num_steps, remat=remat)
