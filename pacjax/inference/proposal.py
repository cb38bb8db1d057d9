"""Importance sampling from a proposal fitted to one task, in place of a standard normal prior."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from pacjax.inference.factoring import whitener

# Below this share of its length, what is left of a new direction is rounding error.
_NOTHING_NEW = 1e-4


def laplace_proposal(
    misfit: Callable[[jax.Array], jax.Array], noise: jax.Array, rank: int
) -> tuple[jax.Array, jax.Array]:
    """Move `[draws, dim]` standard normal draws towards the density N(0, I) exp(-misfit).

    The proposal is the Gaussian that a quadratic model of `misfit` at zero gives, within
    `rank` directions: its gradient g, then H g, H^2 g and so on for its Hessian H. In all others
    it is the prior. So it is the exact posterior of a quadratic where those span the range of H.

    Returns:
        The moved draws, and ln(prior / proposal) at each. Weighted by that ratio, means over the
        draws are unbiased for means under the prior, however poor the model.
    """
    gradient, hessian = jax.linearize(jax.grad(misfit), jnp.zeros_like(noise[0]))

    def extend(carry: tuple[jax.Array, jax.Array], index: jax.Array) -> tuple[tuple, jax.Array]:
        basis, candidate = carry
        rest = candidate
        # Twice, because once leaves float32 vectors short of orthogonal.
        for _ in range(2):
            rest -= _times(_times(basis, rest), basis)
        length = jnp.linalg.norm(rest)
        is_new = length > _NOTHING_NEW * jnp.linalg.norm(candidate)
        direction = rest / jnp.where(is_new, length, jnp.inf)
        image = hessian(direction)
        return (basis.at[index].set(direction), image), image

    empty = jnp.zeros((rank, len(gradient)), gradient.dtype)
    (basis, _), images = jax.lax.scan(extend, (empty, gradient), jnp.arange(rank))
    root = whitener(jnp.eye(rank) + _times(basis, images.T))
    # Where the misfit curves too far down there is no such Gaussian, and the prior's width serves.
    root = jnp.where(jnp.isfinite(root).all(), root, jnp.eye(rank))
    before = _times(noise, basis.T)
    after = _times(before - _times(root, _times(basis, gradient)), root)
    log_ratio = jnp.sum(before**2 - after**2, axis=1) / 2 + jnp.log(jnp.diagonal(root)).sum()
    return noise + _times(after - before, basis), log_ratio


def _times(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision="highest")
