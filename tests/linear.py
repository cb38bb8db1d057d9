"""A linear learner that compiles in a moment, yet has all that makes a step hard to distribute.

It has three interacting particles, an inner gradient, noise, and an objective that is no mean over
tasks. `WITH_STATE` also keeps an offset for each task.
"""

import jax
import jax.numpy as jnp
import optax

import pacjax
from pacjax.core.learner import task_mean

SGD = optax.sgd(0.02, momentum=0.5)


def linear(*, with_state=False, shrinkage=0.01):
    def init(key, summary):
        params = {"weights": jax.random.normal(key, (3, summary.x_shape[0]))}
        frozen = {"shrinkage": jnp.float32(shrinkage), "centre": summary.y_mean[None]}
        local = jnp.zeros(summary.num_tasks) if with_state else None
        return pacjax.Shared(params, frozen), local

    def risk(weights, offset, data):
        return data.average((data.x @ weights + offset - data.y) ** 2)

    def adapted(weights, offset, data):
        return weights - 0.1 * jax.grad(risk)(weights, offset, data)

    def task_terms(key, particle, local, task):
        local = jnp.zeros(()) if local is None else local
        offset = particle.frozen["centre"] + local + 0.1 * jax.random.normal(key)
        weights = adapted(particle.params["weights"], offset, task.data)
        return {"risk": risk(weights, offset, task.rows), "size": local**2 + 1 / task.size}

    def objective(particle, terms, weights, summary):
        risk, size = (task_mean(terms[name], weights) for name in ("risk", "size"))
        penalty = particle.frozen["shrinkage"] * optax.tree.norm(particle.params, squared=True)
        return risk + jnp.sqrt(risk * size / summary.num_tasks) + penalty

    def adapt(key, shared, data):
        centre = shared.frozen["centre"]
        return jax.vmap(adapted, (0, None, None))(shared.params["weights"], centre, data), centre

    def predict(posterior, x):
        means = x @ posterior[0].T + posterior[1]
        return pacjax.Regression(means, jnp.ones_like(means))

    mixing = optax.stateless(lambda g, _: jax.tree.map(lambda a: a + 0.2 * a.mean(axis=0), g))
    return pacjax.MetaLearner(init, task_terms, objective, mixing, adapt, predict)


LINEAR, WITH_STATE = linear(), linear(with_state=True)
