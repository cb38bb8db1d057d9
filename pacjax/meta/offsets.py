"""A training task's posterior and KL, from its offset from the prior.

With large networks a step is limited by memory, so these make few passes over the weights.
"""

import functools

import jax
import jax.numpy as jnp
import optax

from pacjax import xla
from pacjax.base.variational import Diagonal
from pacjax.data import Task

Arrays = tuple[jax.Array, ...]


def offset_posterior(
    prior: Diagonal, offset: Diagonal, prior_noise: jax.Array, task: Task
) -> tuple[Diagonal, jax.Array]:
    """`posterior = prior + offset`, and `posterior.kl(prior, prior_noise)`."""
    own = jax.tree.map(lambda leaf: xla.summed_by_product(leaf, task.size >= 0), prior)
    of_leaf = functools.partial(_twice_kl, jnp.square(prior_noise))
    twice = jax.tree.map(of_leaf, *offset, prior.log_var, own.log_var)
    return optax.tree.add(own, offset), jnp.asarray(optax.tree.sum(twice)) / 2


@jax.custom_jvp
def _twice_kl(
    noise: jax.Array, shift: jax.Array, gap: jax.Array, log_var: jax.Array, own_log_var: jax.Array
) -> jax.Array:
    """Twice `kl_diagonal`. The last two are the prior's log-variances, and the task's copy."""
    precision = jnp.exp(noise / 2 - log_var)
    terms = jnp.expm1(gap + noise / 2) - gap + (shift**2 + noise) * precision
    return terms.sum()


@_twice_kl.defjvp
def _twice_kl_jvp(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
    noise, shift, gap, log_var, own_log_var = primals
    precision = jnp.exp(noise / 2 - log_var)
    # The risk needs the posterior's variances anyway, and its gradient sums over the same copy.
    ratio, moved = jnp.exp(own_log_var + gap) * precision, (shift**2 + noise) * precision
    slopes = jnp.sum((ratio + moved) / 2 + precision), 2 * shift * precision, ratio - 1, -moved
    changes = *tangents[:3], tangents[4]
    change = sum(jnp.sum(a * b) for a, b in zip(slopes, changes, strict=True))
    return _twice_kl(*primals), jnp.asarray(change)
