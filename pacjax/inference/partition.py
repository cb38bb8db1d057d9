"""Monte-Carlo estimates of the Gibbs partition function Z = E exp(-beta * loss), under a prior."""

import warnings
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

# The mean effective sample size, over the last steps of a run, below which one draw decides.
_FEW_DRAWS, _LAST_STEPS = 1.5, 100


class FewDrawsWarning(UserWarning):
    """The estimate of ln Z rested on about one draw of the prior."""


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


def warn_of_few_draws(terms: Mapping[str, np.ndarray]) -> None:
    """Warn if a run's history has `effective_samples`, and they ended near 1."""
    recent = np.asarray(terms.get("effective_samples", ()))[-_LAST_STEPS:]
    if len(recent) == _LAST_STEPS and recent.mean() < _FEW_DRAWS:
        warnings.warn(
            f"The estimate of ln Z rested on {recent.mean():.1f} effective draws of the prior in "
            f"the last {_LAST_STEPS} steps. So the prior learns to fit tasks without adapting, and "
            "comes out too narrow. Pass proposal_rank=4 to bnn, or train at a lower temperature "
            "and pass a higher new_task_temperature.",
            FewDrawsWarning,
            stacklevel=3,
        )
