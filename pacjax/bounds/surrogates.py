"""Things to train on that go with the bounds, and are not themselves bounds."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pacjax.bounds.meta_bound import Observed, pool
from pacjax.data.checks import require_probability
from pacjax.data.naming import stored_as


@stored_as("bounded_cross_entropy")
def bounded_cross_entropy(logits: ArrayLike, label: ArrayLike, *, p_min: float = 1e-4) -> jax.Array:
    """`ln max(softmax(logits)[label], p_min) / ln p_min`, in [0, 1] (Perez-Ortiz et al., 2021).

    Classes lie on the last axis. The gradient vanishes below `p_min`, and the loss can be less
    than the 0-1 loss: train on it, and certify the 0-1 loss itself.

    Returns:
        The losses, `[...]`, of logits `[..., classes]` and labels `[...]`.
    """
    require_probability(p_min=p_min)
    log_probs = jax.nn.log_softmax(jnp.asarray(logits, float))
    is_label = jnp.asarray(label)[..., None] == jnp.arange(log_probs.shape[-1])
    return jnp.minimum(jnp.where(is_label, log_probs, -jnp.inf).max(axis=-1) / jnp.log(p_min), 1)


@stored_as("variational_objective")
def variational_objective(observed: Observed, *, delta: ArrayLike | None = None) -> jax.Array:
    """Variational Bayes, `sum_i (m_i r_i + K_i) + K_H`, with a negative log-likelihood as loss.

    It has no confidence level: `delta` is there so that it can be called like a bound.

    Returns:
        A scalar to minimise. It is no bound.
    """
    tasks = pool(observed, unit_loss=False)
    return tasks.n * tasks.mean(tasks.sizes * tasks.risks) + tasks.total_kl
