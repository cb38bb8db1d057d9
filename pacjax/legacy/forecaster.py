"""The mixed model, corrected for predicting a task's later rows from its earlier ones.

An ensemble of small networks blends its mean with the latest value, and one more network rescales
its deviation.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.predictions import Regression
from pacjax.data import Data, Summary
from pacjax.data.naming import stored_as, stored_fields
from pacjax.data.task import AnyArray
from pacjax.data.thinning import thinned
from pacjax.legacy import parts, regressor
from pacjax.legacy.untrainable import untrainable

NUM_CUES = 7
NUM_UNITS = 8
NUM_MEMBERS = 8


@stored_fields(trust="trust", widening="widening")
class Caution(NamedTuple):
    """Allowances for having few tasks: factors on the networks, and on the final deviation."""

    trust: AnyArray
    widening: AnyArray


class Posterior(NamedTuple):
    """The mixed model's parameters and posterior, and what the context says besides.

    Attributes:
        last, average: The context's latest and mean target.
        change: From the target before the latest.
        surprise: The log of its residuals' size, against the size that the model expects.
    """

    params: PyTree
    posterior: regressor.Posterior
    last: jax.Array
    average: jax.Array
    change: jax.Array
    surprise: jax.Array
    caution: Caution


@stored_as("mixed_forecaster")
@recorded
@functools.cache
def mixed_forecaster() -> MetaLearner:
    """The learner of the forecasting models that pacjax 0.1 saved. It cannot be trained."""
    return untrainable(_shapes, _adapt, _predict)


def _shapes(summary: Summary) -> Shared:
    def head(*members: int) -> PyTree:
        network = {"kernel": (*members, NUM_CUES, NUM_UNITS), "bias": (*members, NUM_UNITS)}
        return {"network": network, "weights": (*members, NUM_UNITS + NUM_CUES)}

    params = {
        "mean": head(NUM_MEMBERS),
        "std": head(),
        "level": (),
        "persistence": (),
        "shifts": (7,),
        "trend": (parts.num_weights(*summary.x_shape),),
    }
    mixed = regressor.shapes(summary)
    return Shared(params, {**mixed.frozen, "mixed": mixed.params, "caution": Caution((), ())})


def _adapt(key: jax.Array, particle: Shared, data: Data) -> Posterior:
    data = thinned(key, data, latest=True)
    params = _shifted(particle.frozen["mixed"], particle.params["shifts"])
    pooled, caution = particle.frozen["pooled"], particle.frozen["caution"]
    trend = caution.trust * jnp.sum(pooled.root * particle.params["trend"], axis=1)
    posterior = regressor.adapt(params, pooled._replace(weights=pooled.weights + trend), data)
    ratio = (0.5 + jnp.sum(posterior.conditioned.whitened**2)) / (2 + data.size)
    y, rank = data.y[:, 0], jnp.cumsum(data.mask)
    last, before = (y[jnp.argmax(rank >= jnp.maximum(data.size - back, 1))] for back in (0, 1))
    history = last, data.average(y), last - before, jnp.log(ratio) / 2
    return Posterior(params, posterior, *history, caution)


def _shifted(params: PyTree, shifts: jax.Array) -> PyTree:
    """The parameters with those moved that decide how fast a task forgets its past."""
    params = jax.tree.map(lambda leaf: leaf, params)
    task = params["task"]
    places = [(task, "intercept"), (task["slopes"], "common"), (task["noise"], "level")]
    for name in ("smooth", "rough"):
        places += [(task[name], "amplitude"), (task[name]["relevance"], "common")]
    for shift, (node, name) in zip(shifts, places, strict=True):
        node[name] = node[name] + shift
    return params


def _predict(params: PyTree, posterior: Posterior, x: jax.Array) -> Regression:
    mean, std = regressor.predict(posterior.params, posterior.posterior, x)
    cues = _cues(posterior, mean, std)
    wider = posterior.caution.widening * _widened(params, posterior, cues, std)
    corrected = _blended(params, posterior, cues, mean).mean(axis=0), wider
    # The networks have never seen an empty context.
    has_context = posterior.posterior.conditioned.mask.any()
    return regressor.gaussian(*jnp.where(has_context, jnp.stack(corrected), jnp.stack([mean, std])))


def _cues(posterior: Posterior, mean: jax.Array, std: jax.Array) -> jax.Array:
    gaps = posterior.last - mean, posterior.average - mean
    width = jnp.log(std / posterior.posterior.pooled.frame.unit)
    unrest = jnp.log(0.05 + jnp.abs(posterior.change) + jnp.abs(gaps[0] - gaps[1])) / 2
    cues = mean, *gaps, posterior.surprise, width, posterior.change, unrest
    return jnp.stack(jnp.broadcast_arrays(*cues), axis=1)


def _blended(params: PyTree, posterior: Posterior, cues: jax.Array, mean: jax.Array) -> jax.Array:
    """Each member's blend of the mean with the latest target, `[members, rows]`."""
    # Unlike an added correction, a gate can give exactly the latest value to a task at rest.
    opening = posterior.caution.trust * jax.vmap(_network, (0, None))(params["mean"], cues)
    gate = jax.nn.sigmoid(2 * params["persistence"] - 2 + 4 * opening)
    return mean + gate * (posterior.last - mean)


def _widened(params: PyTree, posterior: Posterior, cues: jax.Array, std: jax.Array) -> jax.Array:
    log_factor = params["level"] + posterior.caution.trust * _network(params["std"], cues)
    return std * jnp.exp(jnp.clip(log_factor, -4, 4))


@parts.precise
def _network(params: PyTree, cues: jax.Array) -> jax.Array:
    return jnp.hstack([parts.hidden(params["network"], 2 * cues), cues]) @ params["weights"]
