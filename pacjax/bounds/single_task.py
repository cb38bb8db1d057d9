"""Bounds on one task's risk, for a loss in [0, 1] and independent examples.

With probability 1 - delta, each holds for all posteriors at once. r = `empirical_risk` is the
posterior's mean loss on k = `num_samples` examples, and `kl` is its divergence from a prior that
was fixed before seeing them. Below, e = (kl + ln(2 sqrt(k) / delta)) / k.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pacjax.bounds.checks import (
    require_catoni_constant,
    require_cover_weight,
    require_delta,
    require_unit_risk,
)
from pacjax.bounds.divergences import kl_inverse, log_xi
from pacjax.bounds.meta_bound import as_floats


def kl_xi(
    empirical_risk: ArrayLike, kl: ArrayLike, *, num_samples: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """`kl_inverse(r, (kl + ln(xi(k) / delta)) / k)`, the tightest of the kl forms.

    Returns:
        The bound on the risk, at most 1. Scalar arguments give a scalar.

    >>> print(f"{kl_xi(0.02, 100.0, num_samples=2000, delta=0.1):.3f}")
    0.102
    """
    require_delta(delta)
    kl, k = as_floats(kl, num_samples)
    return kl_inverse(empirical_risk, (kl + log_xi(k) - jnp.log(delta)) / k)


def kl_maurer(
    empirical_risk: ArrayLike, kl: ArrayLike, *, num_samples: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """`kl_inverse(r, e)`: Guan & Lu's Theorem 1, after Maurer (2004). It holds from k = 1.

    Returns:
        The bound on the risk, at most 1. Scalar arguments give a scalar.
    """
    return kl_inverse(empirical_risk, _budget(kl, num_samples, delta))


def pinsker(
    empirical_risk: ArrayLike, kl: ArrayLike, *, num_samples: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """`r + sqrt(e / 2)`, a relaxation of `kl_maurer`.

    Returns:
        The bound on the risk, which may exceed 1. Scalar arguments give a scalar.
    """
    return jnp.sqrt(_budget(kl, num_samples, delta) / 2) + empirical_risk


def refined_pinsker(
    empirical_risk: ArrayLike, kl: ArrayLike, *, num_samples: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """`r + sqrt(2 r e) + 2 e`, the relaxation of `kl_maurer` that suits a small risk.

    Returns:
        The bound on the risk, which may exceed 1. Scalar arguments give a scalar.
    """
    budget = _budget(kl, num_samples, delta)
    # The floor keeps the root's slope finite at zero risk, and can only raise the bound.
    root = jnp.sqrt(jnp.maximum(empirical_risk, 1e-30))
    return empirical_risk + root * jnp.sqrt(2 * budget) + 2 * budget


def catoni_exact(
    empirical_risk: ArrayLike,
    kl: ArrayLike,
    *,
    num_samples: ArrayLike,
    delta: ArrayLike,
    c: ArrayLike = 3.0,
) -> jax.Array:
    """Catoni's (2007) bound, for a constant C = `c` > 1 fixed before seeing the examples.

        min(1, (1 - C^-r exp(-(kl + ln(1 / delta)) / k)) / (1 - 1 / C))

    To take the best of G constants, give each `delta / G`.

    Returns:
        The bound on the risk, at most 1. Scalar arguments give a scalar.
    """
    require_unit_risk(empirical_risk)
    exponent, factor = _catoni_parts(empirical_risk, kl, num_samples, delta, c)
    # As in `kl_inverse`. The clip would hide a traced risk above 1, and leave no gradient.
    is_defined = jnp.abs(jnp.asarray(empirical_risk) - 0.5) <= 0.5
    return jnp.where(is_defined, jnp.minimum(-factor * jnp.expm1(-exponent), 1), jnp.nan)


def catoni_linear(
    empirical_risk: ArrayLike,
    kl: ArrayLike,
    *,
    num_samples: ArrayLike,
    delta: ArrayLike,
    c: ArrayLike = 3.0,
) -> jax.Array:
    """`C / (C - 1) (r ln C + (kl + ln(1 / delta)) / k)`, a relaxation of `catoni_exact`.

    Returns:
        The bound on the risk, which may exceed 1. Scalar arguments give a scalar.
    """
    exponent, factor = _catoni_parts(empirical_risk, kl, num_samples, delta, c)
    return factor * exponent


def chromatic_kl(
    empirical_risk: ArrayLike,
    kl: ArrayLike,
    *,
    num_samples: ArrayLike,
    chi: ArrayLike,
    delta: ArrayLike,
) -> jax.Array:
    """Guan & Lu's Theorem 5, for dependent examples: `kl_maurer` with k / chi in place of k.

    `chi` is the weight of a cover by sets that are each *mutually* independent. The paper asks
    only for pairwise independence, under which the theorem is false.

    Returns:
        The bound on the risk, at most 1. Scalar arguments give a scalar.
    """
    require_cover_weight(chi=chi)
    return kl_maurer(
        empirical_risk, kl, num_samples=jnp.divide(*as_floats(num_samples, chi)), delta=delta
    )


def _budget(kl: ArrayLike, num_samples: ArrayLike, delta: ArrayLike) -> jax.Array:
    require_delta(delta)
    kl, k = as_floats(kl, num_samples)
    return (kl + jnp.log(2 * jnp.sqrt(k)) - jnp.log(delta)) / k


def _catoni_parts(
    risk: ArrayLike, kl: ArrayLike, num_samples: ArrayLike, delta: ArrayLike, c: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    require_delta(delta)
    require_catoni_constant(c=c)
    kl, k, c = as_floats(kl, num_samples, c)
    return risk * jnp.log(c) + (kl - jnp.log(delta)) / k, c / (c - 1)
