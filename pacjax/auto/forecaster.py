"""The mixed model, corrected for predicting a task's later rows from its earlier ones.

A likelihood also rewards filling gaps, and assumes that all tasks move alike. So each training task
is cut at a random time, and two small networks learn from just the forecast across the cut: one
corrects its mean, on the RMSE, and the other its deviation, on the likelihood of the errors.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from pacjax.auto import model, parts
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.core.predictions import Regression
from pacjax.data import Data, Summary, Task
from pacjax.meta.recipes import recipe

NUM_CUES = 5
NUM_UNITS = 8
# The weight of one task's errors against the hyper-prior.
RMSE_WEIGHT = 32.0
LIKELIHOOD_WEIGHT = 3.0


class Posterior(NamedTuple):
    """The mixed model's parameters and posterior, and what the context says besides.

    Attributes:
        last, average: The context's latest and mean target.
        surprise: The log of its residuals' size, against the size that the model expects.
    """

    params: PyTree
    posterior: model.Posterior
    last: jax.Array
    average: jax.Array
    surprise: jax.Array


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
        std = _widened(particle.params, *jax.lax.stop_gradient((cues, std)))
        mean = _moved(particle.params, posterior, cues, mean)
        later, unit = rows._replace(mask=rows.mask & ~earlier), particle.frozen["pooled"].frame.unit
        squares, std = ((rows.y[:, 0] - mean) / unit) ** 2, std / unit
        misfit = jax.lax.stop_gradient(squares) / (2 * std**2) + jnp.log(std)
        return {"rmse": jnp.sqrt(later.average(squares) + 1e-4), "misfit": later.average(misfit)}

    def objective(
        particle: Shared, terms: Terms, weights: jax.Array, summary: Summary
    ) -> jax.Array:
        rmse, misfit = (task_mean(terms[name], weights) for name in ("rmse", "misfit"))
        of_task = RMSE_WEIGHT * jnp.log(rmse) + LIKELIHOOD_WEIGHT * misfit
        return summary.num_tasks * of_task + optax.tree.norm(particle.params, squared=True) / 2

    base = model.Base(_init, _predict)
    learner = recipe(base, task_terms=task_terms, objective=objective, adapt=_adapt)

    def init(key: jax.Array, summary: Summary) -> tuple[Shared, None]:
        mixed, _ = model.mixed_model().init(key, summary)
        return built_on(mixed, learner.init(key, summary)[0]), None

    return learner._replace(init=init)


def built_on(mixed: Shared, forecaster: Shared) -> Shared:
    """The forecaster's parameters, with a mixed model as its frozen part."""
    params = jax.tree.map(lambda a: a[0], mixed.params)
    return Shared(forecaster.params, {**mixed.frozen, "mixed": params}, mixed.seen)


def _init(key: jax.Array, summary: Summary) -> PyTree:
    head = {
        "network": parts.layer(NUM_CUES, NUM_UNITS, 0.5),
        "weights": jnp.zeros(NUM_UNITS + NUM_CUES + 1),
    }
    return parts.draw(key, {"mean": head, "std": head, "shifts": jnp.zeros(7)})


def _adapt(key: jax.Array, particle: Shared, data: Data) -> Posterior:
    params = _shifted(particle.frozen["mixed"], particle.params["shifts"])
    posterior = model.adapt(params, particle.frozen["pooled"], data)
    last = jnp.argmax(jnp.cumsum(data.mask))
    ratio = (0.5 + jnp.sum(posterior.conditioned.whitened**2)) / (2 + data.size)
    y = data.y[:, 0]
    return Posterior(params, posterior, y[last], data.average(y), jnp.log(ratio) / 2)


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
    corrected = _moved(params, posterior, cues, mean), _widened(params, cues, std)
    # The networks have never seen an empty context.
    has_context = posterior.posterior.conditioned.mask.any()
    return model.gaussian(*jnp.where(has_context, jnp.stack(corrected), jnp.stack([mean, std])))


def _cues(posterior: Posterior, mean: jax.Array, std: jax.Array) -> jax.Array:
    gaps = posterior.last - mean, posterior.average - mean
    width = jnp.log(std / posterior.posterior.pooled.frame.unit)
    return jnp.stack(jnp.broadcast_arrays(mean, *gaps, posterior.surprise, width), axis=1)


def _moved(params: PyTree, posterior: Posterior, cues: jax.Array, mean: jax.Array) -> jax.Array:
    return mean + posterior.posterior.pooled.frame.unit * _network(params["mean"], cues)


def _widened(params: PyTree, cues: jax.Array, std: jax.Array) -> jax.Array:
    return std * jnp.exp(jnp.clip(_network(params["std"], cues) / 2, -4, 4))


@parts.precise
def _network(params: PyTree, cues: jax.Array) -> jax.Array:
    inputs = [parts.hidden(params["network"], 2 * cues), cues, jnp.ones(len(cues))]
    return jnp.column_stack(inputs) @ params["weights"]
