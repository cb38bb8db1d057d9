"""The mixed model, corrected for predicting a task's later rows from its earlier ones.

A likelihood also rewards filling gaps, and assumes that all tasks move alike. So each training task
is cut at a random time, and small networks learn from just the forecast across the cut: an ensemble
blends its mean with the latest value, and one more rescales its deviation.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacjax.auto import model, parts
from pacjax.auto.mean import num_weights
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.core.predictions import Regression
from pacjax.data import Data, Summary, Task
from pacjax.meta.recipes import recipe

NUM_CUES = 7
NUM_UNITS = 8
NUM_MEMBERS = 8
# The weight of one task's errors against the hyper-prior.
RMSE_WEIGHT = 16.0
LIKELIHOOD_WEIGHT = 3.0
# With fewer tasks than this, the networks' corrections are scaled down in proportion.
TASKS_FOR_FULL_TRUST = 200


class Caution(NamedTuple):
    """Allowances for having few tasks: factors on the networks, and on the final deviation."""

    trust: jax.Array
    widening: jax.Array


class Posterior(NamedTuple):
    """The mixed model's parameters and posterior, and what the context says besides.

    Attributes:
        last, average: The context's latest and mean target.
        change: From the target before the latest.
        surprise: The log of its residuals' size, against the size that the model expects.
    """

    params: PyTree
    posterior: model.Posterior
    last: jax.Array
    average: jax.Array
    change: jax.Array
    surprise: jax.Array
    caution: Caution


@recorded
@functools.cache
def mixed_forecaster() -> MetaLearner:
    """The learner that `fit_auto(ordered=True)` trains. A task's rows must be in time order."""

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        rows = task.rows
        cut = jnp.round(rows.size * jax.random.uniform(key, minval=0.2, maxval=0.8))
        earlier = jnp.cumsum(rows.mask) <= jnp.minimum(jnp.maximum(cut, 1), rows.size - 1)
        posterior = _adapt(key, particle, rows._replace(mask=rows.mask & earlier))
        mean, std = model.predict(posterior.params, posterior.posterior, rows.x)
        cues = _cues(posterior, mean, std)
        # The likelihood trains the deviation's network and nothing else.
        std = _widened(particle.params, posterior, *jax.lax.stop_gradient((cues, std)))
        later, unit = rows._replace(mask=rows.mask & ~earlier), particle.frozen["pooled"].frame.unit
        errors = (rows.y[:, 0] - _blended(particle.params, posterior, cues, mean)) / unit
        squares, std = jax.lax.stop_gradient(errors.mean(axis=0) ** 2), std / unit
        return {
            "rmse": jnp.sqrt(jax.vmap(later.average)(errors**2) + 1e-4),
            "misfit": later.average(squares / (2 * std**2) + jnp.log(std)),
        }

    def objective(
        particle: Shared, terms: Terms, weights: jax.Array, summary: Summary
    ) -> jax.Array:
        # Each member is fitted on its own, so the members share one hyper-prior between them.
        rmse, misfit = task_mean(terms["rmse"].T, weights), task_mean(terms["misfit"], weights)
        of_task = RMSE_WEIGHT * jnp.log(rmse).mean() + LIKELIHOOD_WEIGHT * misfit
        norms = {name: optax.tree.norm(p, squared=True) for name, p in particle.params.items()}
        norms["mean"] /= NUM_MEMBERS
        return summary.num_tasks * of_task + sum(norms.values()) / 2

    base = model.Base(_init, _predict)
    learner = recipe(base, task_terms=task_terms, objective=objective, adapt=_adapt)

    def init(key: jax.Array, summary: Summary) -> tuple[Shared, None]:
        mixed, _ = model.mixed_model().init(key, summary)
        params, count = learner.init(key, summary)[0].params, summary.num_tasks
        # As in `pooling`, but what is fitted here is decided by tasks, not by rows.
        share = min(3 / count, 0.5)
        trust = jnp.asarray(min(count / TASKS_FOR_FULL_TRUST, 1.0))
        caution = Caution(trust, jnp.sqrt((1 + share) / (1 - share)))
        return built_on(mixed, Shared(params, {"caution": caution})), None

    return learner._replace(init=init)


def built_on(mixed: Shared, forecaster: Shared) -> Shared:
    """The forecaster's parameters, with a mixed model as its frozen part."""
    params = jax.tree.map(lambda a: a[0], mixed.params)
    frozen = {**forecaster.frozen, **mixed.frozen, "mixed": params}
    return Shared(forecaster.params, frozen, mixed.seen)


def _init(key: jax.Array, summary: Summary) -> PyTree:
    head = {
        "network": parts.layer(NUM_CUES, NUM_UNITS, 0.5),
        "weights": jnp.zeros(NUM_UNITS + NUM_CUES),
    }
    members = jax.tree.map(lambda a: jax.lax.broadcast(a, [NUM_MEMBERS]), head)
    rest = {
        "level": jnp.zeros(()),
        "persistence": jnp.zeros(()),
        "shifts": jnp.zeros(7),
        "trend": jnp.zeros(num_weights(*summary.x_shape)),
    }
    return parts.draw(key, {"mean": members, "std": head, **rest})


def _adapt(key: jax.Array, particle: Shared, data: Data) -> Posterior:
    data = parts.thinned(key, data, latest=True)
    params = _shifted(particle.frozen["mixed"], particle.params["shifts"])
    pooled, caution = particle.frozen["pooled"], particle.frozen["caution"]
    trend = caution.trust * jnp.sum(pooled.root * particle.params["trend"], axis=1)
    posterior = model.adapt(params, pooled._replace(weights=pooled.weights + trend), data)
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
    mean, std = model.predict(posterior.params, posterior.posterior, x)
    cues = _cues(posterior, mean, std)
    wider = posterior.caution.widening * _widened(params, posterior, cues, std)
    corrected = _blended(params, posterior, cues, mean).mean(axis=0), wider
    # The networks have never seen an empty context.
    has_context = posterior.posterior.conditioned.mask.any()
    return model.gaussian(*jnp.where(has_context, jnp.stack(corrected), jnp.stack([mean, std])))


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
