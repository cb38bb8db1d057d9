"""Kullback-Leibler divergences, in nats."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pacjax.bounds.checks import require_unit_risk
from pacjax.data.naming import stored_as

# xi(k) = 1 + sum_j prod_{t < j} (1 - t / k), for k = 1 to 128.
_XI = np.array([1 + np.cumprod(1 - np.arange(k) / k).sum() for k in range(1, 129)])


def binary_kl(p: ArrayLike, q: ArrayLike) -> jax.Array:
    """kl(p, q), the divergence of Bernoulli(p) from Bernoulli(q), with 0 ln 0 = 0.

    Returns:
        The divergence in nats, in the broadcast shape of `p` and `q`.
    """
    p, q = jnp.asarray(p, float), jnp.asarray(q, float)
    return _relative_entropy(p, q, q - p) + _relative_entropy(1 - p, 1 - q, p - q)


def _relative_entropy(a: jax.Array, b: jax.Array, excess: jax.Array) -> jax.Array:
    """a ln(a / b), given b - a as well, which keeps the digits that cancel when they are close."""
    close, zero = jnp.abs(excess) < a / 2, a == 0
    near = -jnp.log1p(jnp.where(close, excess, 0) / jnp.where(close, a, 1))
    far = jnp.log(jnp.where(zero, 1, a)) - jnp.log(jnp.where(zero, 1, b))
    return a * jnp.where(close, near, far)


def kl_inverse(p: ArrayLike, budget: ArrayLike) -> jax.Array:
    """The largest q in [p, 1] with kl(p, q) <= budget: the upper end of a bisection's bracket.

    Its gradients are implicit, and capped where they are infinite (at p = 0 and at budget 0). A
    `p` outside [0, 1] is refused, or gives NaN if it is traced.

    Returns:
        q, in the broadcast shape of `p` and `budget`.

    >>> print(f"{kl_inverse(0.1, 0.05):.4f}")
    0.2201
    """
    require_unit_risk(p)
    return _kl_inverse(*jnp.broadcast_arrays(jnp.asarray(p, float), jnp.asarray(budget, float)))


@jax.custom_jvp
@jax.jit
def _kl_inverse(p: jax.Array, budget: jax.Array) -> jax.Array:
    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bracket
        middle = (low + high) / 2
        outside = binary_kl(p, middle) > budget
        return jnp.where(outside, low, middle), jnp.where(outside, middle, high)

    _, high = jax.lax.fori_loop(0, 2 * jnp.finfo(p.dtype).nmant, halve, (p, jnp.ones_like(p)))
    is_defined = (p >= 0) & (p <= 1) & ~jnp.isnan(budget)
    return jnp.where(is_defined, jnp.where(budget <= 0, p, high), jnp.nan)


@_kl_inverse.defjvp
def _kl_inverse_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    p, budget = primals
    q = _kl_inverse(p, budget)
    floor = jnp.finfo(q.dtype).eps ** 2
    gap = jnp.maximum(q - p, floor)
    by_budget = jnp.where(q == 0, 1, q * (1 - q) / gap)
    logit_gap = jnp.log1p(gap / jnp.maximum(p, floor)) + jnp.log1p(gap / jnp.maximum(1 - q, floor))
    by_p = jnp.where(budget <= 0, 1, logit_gap * by_budget)
    return q, by_p * tangents[0] + by_budget * tangents[1]


def log_xi(k: ArrayLike) -> jax.Array:
    """ln xi(k), where xi(k) <= 2 sqrt(k) is the mean of exp(k kl) over k Bernoulli draws.

    It is exact up to k = 128. Beyond, Ramanujan's expansion is right to 14 digits.

    Returns:
        ln xi(k), in the shape of `k`.

    >>> print(f"{jnp.exp(log_xi(2)):.2f}")
    2.50
    """
    k = jnp.asarray(k, float)
    t = 1 / jnp.maximum(k, len(_XI))
    stirling = 1 + t * (1 / 12 + t * (1 / 288 - t * (139 / 51840 + t * 571 / 2488320)))
    rest = 2 / 3 - t * (4 / 135 - t * (8 / 2835 + t * (16 / 8505 - t * 8992 / 12629925)))
    exact = jnp.asarray(_XI, float)[jnp.clip(jnp.ceil(k), 1, len(_XI)).astype(int) - 1]
    return jnp.log(jnp.where(k > len(_XI), jnp.sqrt(jnp.pi / (2 * t)) * stirling + rest, exact))


@stored_as("kl_isotropic")
def kl_isotropic(
    squared_distance: ArrayLike, *, dim: ArrayLike, posterior_std: ArrayLike, prior_std: ArrayLike
) -> jax.Array:
    """KL(N(a, posterior_std^2 I) || N(b, prior_std^2 I)) in `dim` dimensions, given |a - b|^2.

    Guan & Lu's Eq. 6, with the factor `dim` that it omits.

    Returns:
        The divergence in nats, a scalar.
    """
    ratio = jnp.asarray(posterior_std) / prior_std
    per_dimension = (ratio**2 - 1) / 2 - jnp.log(ratio)
    return per_dimension * jnp.asarray(dim, float) + squared_distance / (2 * jnp.square(prior_std))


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

    Returns:
        The divergence in nats, a scalar.
    """
    noise = jnp.square(prior_noise)
    gap = log_var - prior_log_var
    shift = ((mean - prior_mean) ** 2 + noise) * jnp.exp(noise / 2 - prior_log_var)
    return 0.5 * jnp.sum(jnp.expm1(gap + noise / 2) - gap + shift)
