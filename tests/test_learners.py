"""The shared suite: what every meta-learner must do.

Every second learner is in `test_learners_continued.py`, so that two workers share them.
"""

import functools
import json
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax
from pacjax.training.record import named
from tests.learners import CASES, UNTRAINED, case_of, train, trained
from tests.support import KEY, assert_trees_close, assert_trees_equal, pairs

X = np.random.default_rng(1).uniform(-2, 2, (16, 2))
# One of each kind of posterior, since calling a program compiles it.
CALLED_AFTER_EXPORT = {"gohp-gp-svgd", "maml-classifier", "gohp-nn", "mlap", "default"}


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


class Predicting:
    def test_padding_changes_no_prediction_term_or_gradient(self, name):
        padded = context(name)
        tight = pacjax.Data(padded.x[:4], padded.y[:4])
        assert_trees_close(run(name, padded)[:3], run(name, tight)[:3], 1e-3, 1e-4)

    def test_a_prediction_ignores_the_other_queries(self, name):
        others = np.concatenate([X[:1], 10 * X[1:]])
        predictions = [run(name, context(name), x).prediction for x in (X, others)]
        assert_trees_close(*(jax.tree.map(lambda a: a[0], p) for p in predictions))

    def test_no_context_gives_a_finite_prediction_that_a_context_changes(self, name):
        prior = run(name, context(name, size=0, padding=6)).prediction
        assert all(np.isfinite(leaf).all() for leaf in prior)
        assert not np.allclose(prior[0], run(name, context(name)).prediction[0])

    def test_predictions_are_differentiable(self, name):
        learner = case_of(name).learner

        def score(params, shared):
            posterior = learner.adapt(KEY, shared._replace(params=params), context(name))
            return learner.predict(posterior, X).log_prob(jnp.ones(len(X), int)).sum()

        shared = trained(name).shared
        leaves = jax.tree.leaves(jax.jit(jax.grad(score))(shared.params, shared))
        assert all(np.isfinite(leaf).all() for leaf in leaves)
        assert any(np.any(np.asarray(leaf)) for leaf in leaves)

    def test_a_saved_model_opens_whole(self, name, tmp_path):
        learner, state = case_of(name).learner, trained(name)
        pacjax.save(tmp_path / "model", learner, state)
        has_own_parts = '"custom"' in json.dumps(learner.config)
        if has_own_parts:
            with pytest.raises(ValueError, match=r"pacjax.load\(path, learner=...\)"):
                pacjax.load(tmp_path / "model")
        loaded, shared = pacjax.load(tmp_path / "model", learner if has_own_parts else None)
        assert loaded.config == learner.config
        assert_trees_equal(shared, state.shared)

    def test_a_saved_posterior_opens_whole(self, name, tmp_path):
        learner, shared, data = case_of(name).learner, trained(name).shared, context(name)
        posterior = run(name, data).posterior
        pacjax.save_posterior(tmp_path / "task", learner, shared, data, posterior)
        _, loaded = pacjax.load_posterior(tmp_path / "task", learner)
        assert_trees_equal(*map(named, (loaded, posterior)))

    def test_it_exports_for_any_number_of_rows(self, name):
        learner, shared = case_of(name).learner, trained(name).shared
        data = context(name, padding=0)
        program = pacjax.export_adapt_and_predict(KEY, learner, shared, data)
        assert all(jax.export.is_symbolic_dim(out.shape[0]) for out in program.out_avals)
        if name not in CALLED_AFTER_EXPORT:
            return
        found, wanted = program.call(data.x, data.y, X), run(name, data).prediction
        names = ["mean", "std"] if case_of(name).kind == "regression" else ["probs"]
        assert_trees_close(
            [found[n] for n in names], [getattr(wanted, n) for n in names], 1e-3, 1e-3
        )


class Suite(Predicting):
    def test_meta_training_helps_on_new_tasks(self, name):
        before = error_on_new_tasks(name, train(name, num_steps=0)[0])
        assert error_on_new_tasks(name, trained(name)) < 0.7 * before

    def test_the_key_alone_decides_the_result(self, name):
        assert_trees_equal(train(name)[0], trained(name))
        other = train(name, jax.random.key(1))[0]
        with pytest.raises(AssertionError):
            assert_trees_close(other.shared.params, trained(name).shared.params)

    def test_another_key_and_length_need_no_compilation(self, name, caplog):
        trained(name)
        key = jax.random.key(2)
        with jax.log_compiles():
            train(name, key, num_steps=137)
        assert "Compiling" not in caplog.text


@pytest.mark.parametrize("name", list(CASES)[0::2], scope="class")
class TestLearners(Suite):
    pass


@pytest.mark.parametrize("name", UNTRAINED, scope="class")
class TestUntrainedLearners(Predicting):
    pass
