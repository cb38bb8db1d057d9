"""Monte-Carlo estimates of the Gibbs partition function Z = E exp(-beta * loss), under a prior."""

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike


def log_partition_estimate(losses: ArrayLike, beta: ArrayLike) -> jax.Array:
    """logsumexp(-beta * losses) - ln L, from the mean losses of L independent draws of the prior.

    The estimate of Z is unbiased, so its logarithm is too low on average, and rises with L.

    Returns:
        A scalar, for `losses` of `[L]`.

    >>> print(f"{log_partition_estimate(jnp.array([0.1, 0.2, 0.7]), 5.0):.4f}")
    -1.0940
    """
    log_weights = -jnp.asarray(losses, float) * beta
    return logsumexp(log_weights) - jnp.log(log_weights.size)


def effective_sample_size(losses: ArrayLike, beta: ArrayLike) -> jax.Array:
    """(sum w)^2 / sum w^2 for w = exp(-beta * losses): from 1, if one draw decides Z, up to L.

    Returns:
        A scalar, for `losses` of `[L]`.
    """
    return 1 / jnp.sum(jax.nn.softmax(-jnp.asarray(losses, float) * beta) ** 2)
