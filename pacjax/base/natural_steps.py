"""An optimiser for a mean-field posterior that must stay close, in KL, to its prior."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from pacjax.base.variational import Diagonal
from pacjax.data.naming import stored_as


@stored_as("natural_gradient")
def natural_gradient(learning_rate: Any, momentum: float = 0.7) -> optax.GradientTransformation:
    """Natural-gradient steps of a fixed length, for `mlap(inner_optimizer=...)`.

    Adam moves every weight by about its rate, however little the weight matters. In a large
    network that noise alone costs thousands of nats, and makes a certificate vacuous. These steps
    go where the objective falls most for their KL, whatever its scale and the weights' number.

    Args:
        learning_rate: A step's length in standard deviations of the posterior, or a schedule. A
            step of length l has a KL of about l^2 / 2. Try 2, with a hundred steps.
        momentum: Steps are a moving average of such directions, which keeps this share.

    Returns:
        An optax optimiser for the means and log-variances of a `mean_field` posterior.

    >>> base = pacjax.base.mean_field()
    >>> learner = pacjax.mlap(base, inner_optimizer=pacjax.base.natural_gradient)
    """
    if not 0 <= momentum < 1:
        raise ValueError(f"momentum={momentum!r}, but it must be at least 0 and below 1.")

    def direction(gradient: Any, weights: Any) -> Any:
        if not isinstance(weights, Diagonal):
            raise ValueError(
                "natural_gradient moves the posterior of a mean-field network. Pass it as "
                "mlap's inner_optimizer, and use an optax optimiser elsewhere."
            )
        # The Fisher information is 1 / variance for a mean, and 1 / 2 for a log-variance.
        natural = Diagonal(
            jax.tree.map(lambda g, v: g * jnp.exp(v), gradient.mean, weights.log_var),
            optax.tree.scale(2.0, gradient.log_var),
        )
        return optax.tree.scale(jax.lax.rsqrt(optax.tree.vdot(gradient, natural) + 1e-20), natural)

    return optax.chain(
        optax.stateless(direction),
        optax.ema(momentum, debias=False),
        optax.scale_by_learning_rate(learning_rate),
    )
