"""The default's noise-free function at many rows of one task.

Each member's covariance is carried into the target's units along the slope of its link. They are
mixed with the weights that make the mean, and scaled as the stack scales the members' deviations.
"""

from __future__ import annotations

from pacjax.auto import predicting
from pacjax.auto.stack import numbers
from pacjax.auto.stack.facts import Predictions
from pacjax.deferred import jax, jnp
from pacjax.mixed import posterior as mixed


def moments(posterior: predicting.Posterior, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The `[rows]` mean, which is the prediction's, and the `[rows, rows]` covariance."""
    stack, adapted, roles = posterior.model["stack"], posterior.adapted, posterior.model["roles"]
    members = posterior.model["members"]
    new = mixed.priors(members, x)
    found = predicting.of_members(members, adapted, new, roles)
    found, context = predicting.by_row(posterior, found, x)
    facts, combined = numbers.combined(stack, found, context)
    prediction, count = numbers.predict(stack, found, context), facts.weights.shape[1]

    # In units of the members' typical deviation, from here on.
    latents, unit = mixed.latents(members, adapted, new), facts.std[:, 0]
    steps = [jnp.sqrt(one.variance + one.noise) for one in latents]

    def means_at(sign: int) -> jax.Array:
        moved = [
            mixed.Latent(one.mean + sign * step, 0 * step, one.noise)
            for one, step in zip(latents, steps, strict=True)
        ]
        return jnp.stack(mixed.targets(members, moved, 1.0))[..., 0]

    slopes = (means_at(1) - means_at(-1)) / (2 * jnp.stack(steps)) / unit
    own = slopes[:, :, None] * jnp.stack(mixed.covariances(members, adapted, new)) * slopes[:, None]
    shares, gaps = facts.weights.T, (facts.means - facts.mean).T / unit
    own = predicting.admitted(posterior, [*own])[:count] + gaps[:, :, None] * gaps[:, None]
    roots = jnp.sqrt(shares + 1e-12)
    covariance = jnp.sum(roots[:, :, None] * own * roots[:, None], axis=0)
    with_noise = (Predictions.of(found[:, :count]).at_own_size().stds.T / unit) ** 2 + gaps**2
    total = jnp.sum(shares * jnp.maximum(with_noise, jnp.diagonal(own, 0, 1, 2)), axis=0)
    # Heavy tails widen the prediction, but they belong to the noise.
    scale = jnp.minimum(combined.std[:, 0], prediction.std) / jnp.sqrt(total)
    return prediction.mean, scale[:, None] * covariance * scale
