"""The shared suite: what every meta-learner must do."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pacjax
from pacjax.data.naming import map_named
from pacjax.training.record import named
from tests import numerical
from tests.learners import CASES, UNTRAINED, case_of, train, trained
from tests.numerical import X, context, run
from tests.support import KEY, assert_trees_close, assert_trees_equal

# One of each kind of posterior, since calling a program compiles it.
CALLED_AFTER_EXPORT = {"gohp-gp-svgd", "maml-classifier", "gohp-nn", "mlap", "default"}


def grouped(names):
    """Each learner's tests go to one worker, which then compiles its programs once."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names]


class Predicting:
    @pytest.mark.parametrize("check", numerical.OF_PREDICTIONS)
    def test_predictions(self, name, check):
        check(name)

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
        if name == "gaussian-hyper-posterior":
            # Its own parts are its centre, which the file has, and a loss that only training needs.
            assert_trees_equal(pacjax.load(tmp_path / "model")[1].params, state.shared.params)
        elif has_own_parts:
            with pytest.raises(ValueError, match=r"pacjax.load\(path, learner=...\)"):
                pacjax.load(tmp_path / "model")
        loaded, shared = pacjax.load(tmp_path / "model", learner if has_own_parts else None)
        assert loaded.config == learner.config
        # A saved record of tasks has only prefixes of their hashes.
        found, wanted = (
            map_named(lambda name, leaf: 0 if name.endswith("/seen") else leaf, one[:2])
            for one in (shared, state.shared)
        )
        assert_trees_equal(found, wanted)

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


@pytest.mark.parametrize("name", grouped(CASES), scope="class")
class TestLearners(Predicting):
    def test_meta_training_helps_on_new_tasks(self, name):
        numerical.meta_training_helps_on_new_tasks(name)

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


@pytest.mark.parametrize("name", grouped(UNTRAINED), scope="class")
class TestUntrainedLearners(Predicting):
    pass
