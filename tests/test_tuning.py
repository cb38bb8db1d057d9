"""A new task's temperature, the fitted proposal, sweepable settings, and tuning a named method."""

import logging
import warnings

import jax
import numpy as np
import optax
import pytest

import pacjax
from pacjax import base
from pacjax.data import summarize
from pacjax.inference.partition import warn_of_few_draws
from pacjax.inference.proposal import laplace_proposal
from pacjax.meta.wrappers import stretched
from pacjax.networks import MLP
from pacjax.tables.model import methods
from tests.quadratic import quadratic_gradients
from tests.support import KEY, assert_trees_close, pairs, toy_tasks
from tests.tables import clinics
from tests.test_bayesian_networks import STANDARD, scalar_bnn, target

ADAM = optax.adam(0.01)


@pytest.mark.parametrize("rank", [1, 3])
def test_the_proposal_is_exact_for_a_quadratic_with_two_draws(rank):
    network = scalar_bnn(num_prior_draws=2, proposal_rank=rank)
    wanted = quadratic_gradients(p=0, var=1, a=1, y=1, a_support=1, y_support=1, alpha=1, beta=10)
    estimate = jax.value_and_grad(network.log_partition, argnums=1, has_aux=True)
    (value, terms), gradient = jax.jit(estimate)(KEY, STANDARD, target(1.0), 10.0)
    assert -value / 10 == pytest.approx(wanted["w1"], rel=1e-4)
    assert -gradient["mean"]["weights"] / 10 == pytest.approx(wanted["grad_w1"], rel=1e-3)
    assert terms["effective_samples"] == pytest.approx(2, rel=1e-4)


def test_the_proposal_stays_unbiased_where_the_misfit_is_far_from_convex():
    noise = jax.random.normal(KEY, (100_000, 1))
    draws, log_ratio = laplace_proposal(lambda w: 3 * jax.numpy.cos(w + 0.1).sum(), noise, 1)
    assert np.mean(np.exp(log_ratio) * draws[:, 0] ** 2) == pytest.approx(1, abs=0.15)


def test_on_a_network_the_proposal_estimates_the_same_z_from_more_draws_that_count():
    (x, y), *_ = pairs(sizes=[6])
    data = pacjax.Data(x, y[:, None] / 4, np.ones(6, bool))

    def estimates(rank):
        network = base.bnn(MLP((3,)), prior_std=0.15, num_prior_draws=10, proposal_rank=rank)
        params = network.init(KEY, summarize(toy_tasks()))
        of_key = jax.vmap(network.log_partition, (0, None, None, None))
        log_z, terms = of_key(jax.random.split(KEY, 20_000), params, data, 0.5)
        return jax.nn.logsumexp(log_z), log_z.mean(), terms["effective_samples"].mean()

    plain, fitted = np.array(jax.jit(lambda: (estimates(0), estimates(4)))())
    assert fitted[0] == pytest.approx(plain[0], abs=0.1)
    assert fitted[1] > plain[1] + 0.2
    assert fitted[2] > 1.5 * plain[2]


def test_fit_warns_when_one_draw_decides_and_only_then():
    learner = pacjax.pacoh(base.bnn(MLP(()), prior_std=1.0), temperature=100.0)
    with pytest.warns(pacjax.FewDrawsWarning, match="1.0 effective draws.*proposal_rank"):
        pacjax.fit(KEY, learner, toy_tasks(), optax.sgd(0.0), 100, tune=False)
    with warnings.catch_warnings(action="error"):
        warn_of_few_draws({"effective_samples": np.repeat([1.0, 3.0], 100)})
        warn_of_few_draws({"loss": np.ones(100)})


@pytest.mark.parametrize("recipe", [pacjax.pacoh, pacjax.gohp])
def test_a_new_tasks_temperature_changes_adapting_and_not_training(recipe):
    gp, tasks = base.gp(None, base.kernels.linear()), toy_tasks()

    def outcome(**settings):
        learner = recipe(gp, **settings)
        state = pacjax.trainer(learner, ADAM).init(KEY, tasks)
        objective = pacjax.trainer(learner, ADAM).step(state, tasks)[1].objective
        data = tasks[0].data
        return objective, learner.predict(learner.adapt(KEY, state.shared, data), data.x).mean

    settings = {"temperature": 0.01}, {"temperature": 0.01, "new_task_temperature": 9.0}
    cold, mixed, hot = jax.jit(lambda: [outcome(**s) for s in (*settings, {"temperature": 9.0})])()
    assert_trees_close(mixed, (cold[0], hot[1]))
    assert np.abs(hot[1] - cold[1]).max() > 0.1


def test_a_swept_setting_of_the_base_gives_the_run_of_the_learner_built_with_it():
    def build(prior_std):
        return pacjax.pacoh(base.bnn(MLP(()), prior_std=prior_std, inner_steps=3))

    tasks, swept = toy_tasks(), pacjax.sweepable(build, prior_std=0.05)
    result = pacjax.sweep(KEY, swept, tasks, ADAM, 5, grid={"prior_std": [0.05, 0.5]})
    plain = build(0.5)
    state, _ = pacjax.fit(jax.random.split(KEY, 1)[0], plain, tasks, ADAM, 5, tune=False)
    found = result.state(1).shared
    assert_trees_close(found.params, state.shared.params)
    data = tasks[0].data
    assert_trees_close(swept.adapt(KEY, found, data), plain.adapt(KEY, state.shared, data))


def test_stretching_a_mixture_keeps_its_mean():
    mixture = pacjax.Regression(np.array([[0.0, 4.0]]), np.array([[1.0, 2.0]]))
    wide = stretched(mixture, 3.0)
    assert_trees_close((wide.mean, wide.std), (mixture.mean, 3 * mixture.std))
    with pytest.raises(TypeError, match="Only Gaussian"):
        stretched(pacjax.Classification(np.zeros((1, 1))), 3.0)


def test_a_named_method_on_six_tasks_has_honest_intervals_at_few_and_many_shots():
    columns = {"task": "clinic", "target": "level", "features": ["dose", "ward"]}
    model = pacjax.tables.fit(clinics(num_tasks=6), **columns, method="anil", num_steps=300)
    new = clinics(1, "new", num_tasks=100)
    assert all(0.88 < model.evaluate(new, shots).coverage.mean < 0.999 for shots in (1, 6))


def test_validation_tasks_choose_a_rival_a_rate_and_a_width_that_is_saved(
    monkeypatch, caplog, tmp_path
):
    linear = methods.Method("point", "pretraining", lambda: {"network": MLP(())}, stops_early=False)
    rival = linear._replace(
        new_task=("inner_rate", (1e-6, 0.04, 1e30)), learning_rate=0.05, num_steps=200
    )
    monkeypatch.setitem(methods.METHODS, "maml", linear._replace(num_steps=0, rival=rival))
    columns = {"task": "clinic", "target": "level", "features": ["dose", "ward"]}
    with caplog.at_level(logging.INFO, "pacjax"):
        model = pacjax.tables.fit(clinics(num_tasks=100), **columns, method="maml")
    assert "Kept step 200 and inner_rate 0.04, the best on 20 validation tasks" in caplog.text
    model.save(tmp_path / "model")
    new = clinics(1, "new", num_tasks=100)
    found, again = (m.evaluate(new, 6) for m in (model, pacjax.tables.load(tmp_path / "model")))
    assert 0.92 < found.coverage.mean < 0.99
    assert again.to_dict() == found.to_dict()
