"""The shared suite's numerical checks. `make accelerator` runs them too, so they need no pytest."""

import functools
from typing import NamedTuple

import jax
import numpy as np

import pacjax
from tests.learners import case_of, train, trained
from tests.support import KEY, assert_trees_close, pairs

X = np.random.default_rng(1).uniform(-2, 2, (16, 2))


class Outcome(NamedTuple):
    prediction: object
    terms: dict
    gradient: object
    posterior: object


def context(name, size=4, padding=2, seed=5):
    """A new task's rows, then padding that holds garbage."""
    x, y = pairs(case_of(name).kind, seed, sizes=[size + padding])[0]
    x[size:], y[size:] = np.nan, 99
    return pacjax.Data(x, y, np.arange(size + padding) < size)


@functools.partial(jax.jit, static_argnums=0)
def outcome(name, shared, local, data, x):
    """All that the checks need, in one compilation for each number of rows."""
    learner = case_of(name).learner
    params, local = jax.tree.map(lambda a: a[0], (shared.params, local))

    def total(params):
        particle = pacjax.Shared(params, shared.frozen)
        terms = learner.task_terms(KEY, particle, local, pacjax.Task(data))
        return sum(term.sum() for term in terms.values()), terms

    gradient, terms = jax.grad(total, has_aux=True)(params)
    posterior = learner.adapt(KEY, shared, data)
    return Outcome(learner.predict(posterior, x), terms, gradient, posterior)


def run(name, data, x=X, state=None):
    state = state or trained(name)
    return jax.device_get(outcome(name, state.shared, state.local, data, x))


def error_on_new_tasks(name, state):
    errors = []
    for x, y in pairs(case_of(name).kind, seed=1, sizes=[4 + len(X)] * 40):
        prediction = run(name, pacjax.Data(x[:6], y[:6], np.arange(6) < 4), x[4:], state).prediction
        if case_of(name).kind == "regression":
            errors.append(np.sqrt(np.mean((prediction.mean - y[4:]) ** 2)))
        else:
            errors.append(np.mean(prediction.label != y[4:]))
    return np.mean(errors)


def padding_changes_no_prediction_term_or_gradient(name):
    padded = context(name)
    tight = pacjax.Data(padded.x[:4], padded.y[:4])
    assert_trees_close(run(name, padded)[:3], run(name, tight)[:3], 1e-3, 1e-4)


def a_prediction_ignores_the_other_queries(name):
    others = np.concatenate([X[:1], 10 * X[1:]])
    predictions = [run(name, context(name), x).prediction for x in (X, others)]
    assert_trees_close(*(jax.tree.map(lambda a: a[0], p) for p in predictions))


def no_context_gives_a_finite_prediction_that_a_context_changes(name):
    prior = run(name, context(name, size=0, padding=6)).prediction
    assert all(np.isfinite(leaf).all() for leaf in prior)
    assert not np.allclose(prior[0], run(name, context(name)).prediction[0])


def meta_training_helps_on_new_tasks(name):
    before = error_on_new_tasks(name, train(name, num_steps=0)[0])
    np.testing.assert_array_less(error_on_new_tasks(name, trained(name)), 0.7 * before)


OF_PREDICTIONS = (
    padding_changes_no_prediction_term_or_gradient,
    a_prediction_ignores_the_other_queries,
    no_context_gives_a_finite_prediction_that_a_context_changes,
)
CHECKS = *OF_PREDICTIONS, meta_training_helps_on_new_tasks
