"""The Bayesian last layer, the neural process, and the noise of first-order PACMAML."""

import jax
import numpy as np
import optax
import pytest
import scipy.stats

import pacjax
from pacjax import base
from pacjax.data import summarize
from pacjax.inference import condition, condition_weights
from tests.learners import CASES, trained
from tests.support import KEY, assert_trees_close, pairs, toy_tasks

RNG = np.random.default_rng(0)


def test_conditioning_weights_is_conditioning_on_their_gram_matrix(float64):
    features, new, y = RNG.normal(size=(7, 3)), RNG.normal(size=(4, 3)), RNG.normal(size=7)

    @jax.jit
    def both(mask):
        ours = condition_weights(features, y, mask, 0.3)
        dual, (mean, root) = condition(features @ features.T, y, mask, 0.3), ours.at(new)
        cross, among = features @ new.T, new @ new.T
        moments = dual.marginals(cross, np.diag(among))[0], dual.covariance(cross, among)
        found = ours.log_partition, ours.kl, mean, root @ root.T
        return found, (dual.log_partition, dual.kl, *moments)

    assert_trees_close(*both(np.arange(7) < 5), 1e-9, 1e-12)


def test_a_linear_heads_evidence_is_the_density_of_its_own_prior_for_each_output(float64):
    head, x, y = base.linear_head(num_features=3), RNG.normal(size=(6, 2)), RNG.normal(size=(6, 2))

    @jax.jit
    def compute(data):
        params = head.init(KEY, summarize(pacjax.stack_tasks([(x, y)])))
        params |= {"means": params["means"] + 0.1, "log_noise": np.array([0.0, 0.2])}
        blank = head.adapt(KEY, params, data._replace(mask=np.zeros(6, bool)), 1.0)
        return head.log_partition(KEY, params, data, 1.0)[0], *head.joint(params, blank, x)

    found, means, covariances = compute(pacjax.Data(x, y))
    noises = [(1e-3 + 0.3 * np.exp(value)) ** 2 * np.eye(6) for value in (0, 1)]
    wanted = map(scipy.stats.multivariate_normal.logpdf, y.T, means, covariances + np.array(noises))
    assert found == pytest.approx(sum(wanted))


def test_a_linear_heads_posterior_does_not_grow_with_the_rows():
    learner, shared = CASES["linear-head"].learner, trained("linear-head").shared
    contexts = (pacjax.Data(np.zeros((rows, 2)), np.zeros(rows)) for rows in (3, 100_000))
    few, many = (jax.eval_shape(learner.adapt, KEY, shared, data) for data in contexts)
    assert few == many


def test_the_neural_process_ignores_the_order_of_its_context():
    learner, shared = CASES["neural-process"].learner, trained("neural-process").shared
    (x, y), *_ = pairs(seed=2)
    orders = pacjax.Data(x, y), pacjax.Data(x[::-1], y[::-1])
    assert_trees_close(*(learner.predict(learner.adapt(KEY, shared, d), x) for d in orders))


def test_the_neural_process_reads_a_tasks_labels_from_its_context():
    def tasks(count):
        x = RNG.normal(size=(count, 6, 1))
        return pacjax.stack_tasks([(rows, np.full(6, RNG.integers(3))) for rows in x])

    learner = pacjax.neural_process(likelihood=base.cross_entropy(), width=8, num_layers=1)
    state, _ = pacjax.fit(KEY, learner, tasks(60), optax.adam(0.02), 200, tune=False)
    assert pacjax.evaluate(KEY, learner, state.shared, tasks(30), shots=2).accuracy.mean > 0.95
    with pytest.raises(ValueError, match="not a multiple"):
        pacjax.neural_process(width=10)


def test_noise_is_not_fitted_on_a_support_that_is_the_whole_task():
    network = base.first_order(pacjax.networks.MLP(()), prior_std=10.0, inner_rate=0.5)
    # Three weights fit three rows exactly, so their residuals would lower the noise.
    data = pacjax.Data(np.eye(3, 2) * 2, np.array([[2.0], [-2.0], [1.0]]), np.ones(3, bool))

    def slope(data):
        params = network.init(KEY, summarize(toy_tasks()))
        return jax.grad(network.support_objective, 1)(KEY, params, data, data, 1.0, 1.0)

    assert jax.jit(slope)(data)["likelihood"]["log_noise"] < 0
