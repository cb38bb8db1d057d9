"""The default's noise-free function at many rows of one task.

Each member's covariance is carried into the target's units along the slope of its view. They are
mixed with the weights that make the mean, and scaled as the stack scales the members' widths.
"""

from typing import cast

import jax
import jax.numpy as jnp

from pacjax.auto import predicting
from pacjax.auto.member import adapting
from pacjax.auto.member.frame import Arrays
from pacjax.auto.stack import means, widths
from pacjax.auto.views.interface import View
from pacjax.core.predictions import Regression


def moments(
    shape: str, posterior: predicting.Posterior, x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The `[rows]` mean, which is the prediction's, and the `[rows, rows]` covariance."""

    def of_member(kind: View, member: Arrays, adapted: adapting.Adapted, _: None) -> jax.Array:
        new = adapting.prior(member, x)
        mean, variance = adapting.predict(member, adapted, new)
        step, noise = jnp.sqrt(variance), adapted.sites.level * new.own.noise
        low, high = (kind.read(member["view"], mean + s, noise)[:, 0] for s in (-step, step))
        slope = (high - low) / (2 * step) / opinions.width
        return slope[:, None] * adapting.covariance(member, adapted, new) * slope

    found, context = predicting.opinions_of(posterior, x)
    prediction = cast(Regression, predicting.combined(shape, posterior.stack, found, context))
    opinions = means.Opinions.of(found)
    weights = means.among_members(opinions, context).weights(posterior.stack["mean"]["members"]).T
    # In units of the members' typical width, from here on.
    gaps = (opinions.means.T - jnp.sum(weights * opinions.means.T, axis=0)) / opinions.width
    own = predicting.of_members(of_member, posterior) + gaps[:, :, None] * gaps[:, None]
    roots = jnp.sqrt(weights + 1e-12)
    covariance = jnp.sum(roots[:, :, None] * own * roots[:, None], axis=0)
    with_noise = (found[..., 1].T / opinions.width) ** 2 + gaps**2
    total = jnp.sum(weights * jnp.maximum(with_noise, jnp.diagonal(own, 0, 1, 2)), axis=0)
    # Heavy tails swell the prediction's deviation, but they belong to the noise.
    width = jnp.minimum(widths.width(posterior.stack["width"], opinions, context), prediction.std)
    scale = width / jnp.sqrt(total)
    return prediction.mean, scale[:, None] * covariance * scale
