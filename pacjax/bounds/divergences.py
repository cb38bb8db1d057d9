"""Kullback-Leibler divergences, in nats."""

import jax
import jax.numpy as jnp
from jax.scipy.special import rel_entr
from jax.typing import ArrayLike


def binary_kl(p: ArrayLike, q: ArrayLike) -> jax.Array:
    """kl(p, q), the divergence of Bernoulli(p) from Bernoulli(q), with 0 ln 0 = 0."""
    p, q = jnp.asarray(p, float), jnp.asarray(q, float)
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


@jax.jit
def kl_inverse(p: ArrayLike, budget: ArrayLike) -> jax.Array:
    """The largest q in [p, 1] with kl(p, q) <= budget, rounded up so that it stays a bound.

    >>> print(f"{kl_inverse(0.1, 0.05):.4f}")
    0.2201
    """
    p, budget = jnp.broadcast_arrays(jnp.asarray(p, float), jnp.asarray(budget, float))

    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bracket
        middle = (low + high) / 2
        inside = binary_kl(p, middle) <= budget
        return jnp.where(inside, middle, low), jnp.where(inside, high, middle)

    _, high = jax.lax.fori_loop(0, 100, halve, (p, jnp.ones_like(p)))
    return jnp.where(budget == 0, p, high)


def kl_isotropic(
    squared_distance: ArrayLike, *, dim: ArrayLike, posterior_std: ArrayLike, prior_std: ArrayLike
) -> jax.Array:
    """KL(N(a, posterior_std^2 I) || N(b, prior_std^2 I)) in `dim` dimensions, given |a - b|^2.

    Guan & Lu's Eq. 6, with the factor `dim` that it omits.
    """
    ratio = jnp.asarray(posterior_std) / prior_std
    per_dimension = (ratio**2 - 1) / 2 - jnp.log(ratio)
    return per_dimension * dim + squared_distance / (2 * jnp.square(prior_std))


def kl_diagonal(
    mean: jax.Array,
    log_var: jax.Array,
    prior_mean: jax.Array,
    prior_log_var: jax.Array,
    *,
    prior_noise: ArrayLike = 0.0,
) -> jax.Array:
    """KL between diagonal Gaussians, summed over all entries (Guan & Lu's Eq. 7).

    With `prior_noise`, its exact average over N(0, prior_noise^2) noise on the prior's means and
    log-variances.
    """
    noise = jnp.square(prior_noise)
    gap = log_var - prior_log_var
    shift = ((mean - prior_mean) ** 2 + noise) * jnp.exp(noise / 2 - prior_log_var)
    return 0.5 * jnp.sum(jnp.expm1(gap + noise / 2) - gap + shift)
