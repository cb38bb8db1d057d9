"""The mean that all tasks share: the least-squares line plus `basis(x) @ weights`.

The basis has a constant, the inputs, a Gaussian process seen at the frame's centres, and a layer
of tanh units. Its weights are a priori normal with unit variance, and are integrated out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.auto import parts
from pacjax.auto.frame import NUM_CENTRES, Frame
from pacjax.core.learner import PyTree
from pacjax.inference.factoring import whitener

NUM_UNITS = 32


class Curve(NamedTuple):
    """One mean function."""

    params: PyTree
    weights: jax.Array

    def patterns(self, frame: Frame, x: jax.Array) -> jax.Array:
        """`[rows, 2]`: the whole mean in standard units, and its part that is not linear."""
        is_curved = jnp.arange(len(self.weights)) > x.shape[1]
        weights = jnp.stack([frame.unit * self.weights, is_curved * self.weights], axis=1)
        return (basis(self.params, frame, x) @ weights).at[:, 0].add(frame.line(x))


def deviations(width: int) -> PyTree:
    """Starting deviations of the parameters, for `width` inputs."""
    return {
        "slopes": parts.column_factors(width),
        "relevance": parts.column_factors(width),
        "amplitude": jnp.zeros(()),
        "local_amplitude": jnp.zeros(NUM_CENTRES),
        "network": parts.layer(width, NUM_UNITS),
        "network_amplitude": jnp.zeros(()),
    }


def num_weights(width: int) -> int:
    """The size of the basis."""
    return 1 + width + NUM_CENTRES + NUM_UNITS


def basis(params: PyTree, frame: Frame, x: jax.Array) -> jax.Array:
    """`[rows, num_weights]`, in the frame's unit."""
    plain, relevance = x * frame.emphasis, parts.per_column(params["relevance"])
    centres, identity = frame.centres * relevance, jnp.eye(NUM_CENTRES)
    among = 1 / (1 + parts.squared_distances(centres, centres) / 2) + 3e-4 * identity
    distances = parts.squared_distances(plain * relevance, centres)
    # The amplitude varies, so that a sharp feature in one region does not make the rest wiggle.
    local = jnp.exp(jnp.exp(-distances / 2) @ params["local_amplitude"] / 4)
    process = (1 / (1 + distances / 2)) @ whitener(among).T * local[:, None]
    blocks = (
        jnp.full((len(x), 1), 3.0),
        x @ frame.whitening * _slope_deviations(params, frame),
        0.5 * parts.factor(params["amplitude"]) * process,
        0.2 * parts.factor(params["network_amplitude"]) * parts.hidden(params["network"], plain),
    )
    return jnp.concatenate(blocks, axis=1)


def prior_weights(params: PyTree, frame: Frame) -> jax.Array:
    """The weights' prior mean. It cancels the least-squares line, so slopes shrink towards zero."""
    cancelling = -frame.slopes / frame.unit / _slope_deviations(params, frame)
    return jnp.pad(cancelling, (1, NUM_CENTRES + NUM_UNITS))


def _slope_deviations(params: PyTree, frame: Frame) -> jax.Array:
    explained = jnp.sum((frame.slopes * frame.emphasis / frame.unit) ** 2)
    return jnp.sqrt(explained + 0.1) * parts.per_column(params["slopes"])
