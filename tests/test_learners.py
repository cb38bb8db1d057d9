"""The shared suite: what every meta-learner must do."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax
from tests.learners import CASES, train, trained
from tests.support import KEY, assert_trees_close, assert_trees_equal, pairs, toy_tasks


@pytest.fixture(params=CASES, scope="module")
def name(request):
    return request.param


def context(name, size=4, padding=2):
    """A new task's rows, then padding that holds garbage."""
    x, y = pairs(CASES[name].kind, seed=5, sizes=[size + padding])[0]
    x[size:], y[size:] = np.nan, 99
    return pacjax.Data(x, y, np.arange(size + padding) < size)


def predict(name, data, x, shared=None):
    learner = CASES[name].learner
    return learner.predict(learner.adapt(KEY, shared or trained(name).shared, data), x)


X = np.random.default_rng(1).uniform(-2, 2, (5, 2))


def test_meta_training_helps_on_new_tasks(name):
    learner, kind = CASES[name]
    new = toy_tasks(kind, seed=1, sizes=[20] * 40)
    before, after = (
        pacjax.evaluate(KEY, learner, state.shared, new, shots=4)
        for state in (train(name, num_steps=0)[0], trained(name))
    )
    if kind == "regression":
        assert after.rmse.mean < 0.7 * before.rmse.mean
    else:
        assert after.accuracy.mean > before.accuracy.mean + 0.15


def test_the_key_alone_decides_the_result(name):
    assert_trees_equal(train(name)[0], trained(name))
    other = train(name, jax.random.key(1))[0]
    with pytest.raises(AssertionError):
        assert_trees_close(other.shared.params, trained(name).shared.params)


def test_another_key_and_length_need_no_compilation(name, caplog):
    trained(name)
    key = jax.random.key(2)
    with jax.log_compiles():
        train(name, key, num_steps=137)
    assert "Compiling" not in caplog.text


def test_padding_changes_no_training_term_or_gradient(name):
    learner, state = CASES[name].learner, trained(name)
    params, local = jax.tree.map(lambda a: np.asarray(a)[0], (state.shared.params, state.local))

    def total(params, data):
        particle = pacjax.Shared(params, state.shared.frozen)
        return sum(learner.task_terms(KEY, particle, local, pacjax.Task(data)).values())

    padded = context(name)
    tight = pacjax.Data(padded.x[:4], padded.y[:4])
    value_and_grad = jax.jit(jax.value_and_grad(total))
    assert_trees_close(value_and_grad(params, padded), value_and_grad(params, tight), 1e-3, 1e-4)


def test_padding_changes_no_prediction(name):
    padded = context(name)
    tight = pacjax.Data(padded.x[:4], padded.y[:4])
    assert_trees_close(predict(name, padded, X), predict(name, tight, X), atol=1e-4)


def test_a_prediction_ignores_the_other_queries(name):
    others = np.concatenate([X[:1], 10 * X[1:]])
    first = [jax.tree.map(lambda a: a[0], predict(name, context(name), x)) for x in (X, others)]
    assert_trees_close(*first)


def test_no_context_gives_a_finite_prediction_that_a_context_changes(name):
    prior = predict(name, context(name, size=0, padding=6), X)
    assert all(np.isfinite(leaf).all() for leaf in prior)
    assert not np.allclose(prior[0], predict(name, context(name), X)[0])


def test_predictions_are_differentiable(name):
    def score(shared):
        return predict(name, context(name), X, shared).log_prob(jnp.ones(5, int)).sum()

    leaves = jax.tree.leaves(jax.jit(jax.grad(score))(trained(name).shared).params)
    assert all(np.isfinite(leaf).all() for leaf in leaves)
    assert any(np.any(leaf) for leaf in leaves)


def test_a_saved_model_opens_whole(name, tmp_path):
    learner, state = CASES[name].learner, trained(name)
    pacjax.save(tmp_path / "model", learner, state)
    has_own_parts = '"custom"' in json.dumps(learner.config)
    loaded, shared = pacjax.load(tmp_path / "model", learner if has_own_parts else None)
    assert loaded.config == learner.config
    assert_trees_equal(shared, state.shared)
