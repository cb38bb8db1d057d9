"""Bounds on one task's risk, for a loss in [0, 1] and independent examples."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def refined_pinsker(
    empirical_risk: ArrayLike, kl: ArrayLike, *, num_samples: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """With probability 1 - delta, the risk of every posterior is at most

        r + sqrt(2 r e) + 2 e,    e = (kl + ln(2 sqrt(k) / delta)) / k,

    for r = `empirical_risk` on k = `num_samples` examples, and a prior fixed before seeing them.
    """
    budget = (kl + jnp.log(2 * jnp.sqrt(num_samples) / delta)) / num_samples
    # The floor keeps the root's slope finite at zero risk, and can only raise the bound.
    return empirical_risk + jnp.sqrt(2 * jnp.maximum(empirical_risk, 1e-30) * budget) + 2 * budget
