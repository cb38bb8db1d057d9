"""How one task departs from the shared mean: a Gaussian process, and noise that varies by row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.core.learner import PyTree
from pacjax.legacy import parts
from pacjax.legacy.parts import Frame

RANK = 2
NOISE_UNITS = 8


class Features(NamedTuple):
    """What the covariance needs of some rows. Each field has an entry for each row.

    Attributes:
        effects: Their inner product is the covariance of random intercepts, slopes and gains.
        smooth, rough: The inputs in the length scales of the two stationary kernels.
        noise: The noise's deviation.
    """

    effects: jax.Array
    smooth: jax.Array
    rough: jax.Array
    noise: jax.Array


def shapes(width: int) -> PyTree:
    """Of the parameters, for `width` inputs."""
    stationary = {"amplitude": (), "relevance": parts.column_shapes(width)}
    return {
        "intercept": (),
        "gains": (2,),
        "slopes": parts.column_shapes(width),
        "loadings": (3 + width, RANK),
        "smooth": stationary,
        "rough": stationary,
        "noise": {
            "level": (),
            "network": parts.layer_shapes(width, NOISE_UNITS),
            "weights": (NOISE_UNITS + 2,),
        },
    }


def features(params: PyTree, frame: Frame, x: jax.Array, patterns: jax.Array) -> Features:
    """Of standard rows `x`. A task has its own gain on each of the mean's `patterns`."""
    plain, white = x * frame.emphasis, x @ frame.whitening
    design = jnp.column_stack([jnp.ones(len(x)), patterns, white])
    own = parts.factor(params["intercept"]), 0.3 * parts.factor(params["gains"])
    spreads = jnp.hstack([*own, parts.per_column(params["slopes"])])
    # Unusual inputs may come with more noise, which keeps them from steering the slopes.
    leverage = 0.5 * jnp.log(0.1 + jnp.sum(white**2, axis=1))
    noise = params["noise"]
    causes = [parts.hidden(noise["network"], plain) / 3, leverage, jnp.tanh(patterns[:, 0] / 2)]
    varying = jnp.exp(jnp.column_stack(causes) @ noise["weights"])
    return Features(
        effects=0.3 * jnp.hstack([design * spreads, design @ params["loadings"]]),
        smooth=plain * parts.per_column(params["smooth"]["relevance"]),
        rough=plain * parts.per_column(params["rough"]["relevance"]),
        noise=5e-4 + 0.5 * parts.factor(noise["level"]) * varying,
    )


def covariance(params: PyTree, a: Features, b: Features) -> jax.Array:
    """Of the task's function, without noise, at every row of `a` with every row of `b`."""
    smooth = jnp.exp(-parts.squared_distances(a.smooth, b.smooth) / 2)
    rough = jnp.exp(-jnp.sqrt(parts.squared_distances(a.rough, b.rough)))
    return a.effects @ b.effects.T + _mix(params, smooth, rough)


def variance(params: PyTree, a: Features) -> jax.Array:
    """The diagonal of `covariance`."""
    return jnp.sum(a.effects**2, axis=1) + _mix(params, 1.0, 1.0)


def _mix(params: PyTree, smooth: jax.Array | float, rough: jax.Array | float) -> jax.Array:
    first, second = (0.3 * parts.factor(params[name]["amplitude"]) for name in ("smooth", "rough"))
    return first**2 * smooth + second**2 * rough
