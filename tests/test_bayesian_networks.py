"""SVGD, the partition estimate and mean-field networks, against closed forms."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats

import pacjax
from pacjax import base, bounds
from pacjax.base.variational import Diagonal
from pacjax.core.config import rebuild
from pacjax.data import Scaling, summarize
from pacjax.inference import effective_sample_size, log_partition_estimate, transport
from pacjax.networks import MLP, Network
from pacjax.storage.model_file import exported_parts
from tests.learners import ADAM, NETWORK
from tests.quadratic import quadratic_gradients
from tests.support import KEY, assert_trees_close, pairs, toy_tasks

SCALAR = Network(lambda key, x, outputs: jnp.zeros(()), lambda h, x: jnp.full((len(x), 1), h))
# The prior N(0, 1), if prior_std is 1.
STANDARD = {name: {"weights": 0.0, "likelihood": {}} for name in ("mean", "log_std_factor")}


def target(y):
    """One row, whose squared error is (h - y)^2."""
    return pacjax.Data(np.zeros((1, 1)), np.full((1, 1), y), np.ones(1, bool))


def scalar_bnn(**settings):
    return base.bnn(SCALAR, base.squared_error(), prior_std=1.0, **settings)


def test_svgd_recovers_a_known_gaussian():
    mean, covariance = np.array([1.0, -2.0]), np.array([[1.0, 0.6], [0.6, 2.0]])

    def energy(x):
        return (x - mean) @ np.linalg.inv(covariance) @ (x - mean) / 2

    start = np.random.default_rng(0).normal(size=(100, 2))
    found = jax.jit(lambda: transport(energy, start, optax.adam(0.05), 1000))()
    np.testing.assert_allclose(found.mean(axis=0), mean, atol=0.03)
    np.testing.assert_allclose(np.cov(found.T), covariance, rtol=0.12)


def test_the_partition_estimate_rises_to_its_closed_form():
    # For h ~ N(0, 1), the loss (h - 1)^2 and beta = 5.
    exact = -0.5 * np.log(11) - 5 / 11
    losses = (np.random.default_rng(0).normal(size=(20000, 100)) - 1) ** 2
    estimate = jax.jit(jax.vmap(log_partition_estimate, (0, None)))
    biases = [estimate(losses[:, :count], 5.0).mean() - exact for count in (1, 5, 10, 100)]
    np.testing.assert_allclose(biases, [-8.35, -0.64, -0.20, -0.015], rtol=0.05, atol=0.004)


def test_the_effective_sample_size_counts_the_draws_that_matter():
    assert effective_sample_size(np.array([0.3, 0.3, 0.3]), 5.0) == pytest.approx(3)
    assert effective_sample_size(np.array([0.3, 0.3, 9.0]), 5.0) == pytest.approx(2)


def test_a_bayesian_networks_objectives_approach_their_closed_forms():
    network = scalar_bnn(num_prior_draws=200_000)
    wanted = quadratic_gradients(p=0, var=1, a=1, y=1, a_support=1, y_support=0.5, alpha=2, beta=10)

    @jax.jit
    @jax.value_and_grad
    def w1(params):
        return -network.log_partition(KEY, params, target(1.0), 10.0)[0] / 10

    @jax.jit
    @jax.value_and_grad
    def w2(params):
        return network.support_objective(KEY, params, target(0.5), target(1.0), 2.0, 10.0)

    for objective, name, slope in (w1, "w1", "grad_w1"), (w2, "w2", "grad_w2_exact"):
        value, gradient = objective(STANDARD)
        assert value == pytest.approx(wanted[name], rel=0.02)
        assert gradient["mean"]["weights"] == pytest.approx(wanted[slope], abs=0.01)


def test_a_bayesian_network_adapts_to_the_conjugate_posterior():
    network = scalar_bnn(num_draws=50, inner_steps=500, inner_rate=0.1)
    found = jax.jit(network.adapt)(KEY, STANDARD, target(1.0), 2.0)["weights"]
    assert np.mean(found) == pytest.approx(4 / 5, abs=0.01)
    assert np.var(found) == pytest.approx(1 / 5, rel=0.12)


def test_the_plain_network_learns_nothing_from_other_tasks_and_fits_its_own(tmp_path):
    network = base.bnn(NETWORK, prior_std=0.7, num_draws=2, inner_steps=1000, inner_rate=0.1)
    learner = pacjax.plain_bnn(network)
    state, _ = pacjax.fit(KEY, learner, toy_tasks(), ADAM, 10, tune=False)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(jax.device_get(state.shared.params)))
    pacjax.save(tmp_path / "model", learner, state)
    learner, shared = pacjax.load(tmp_path / "model")
    (x, y), *_ = pairs(seed=3, sizes=[120])
    prediction = learner.predict(learner.adapt(KEY, shared, pacjax.Data(x[:60], y[:60])), x[60:])
    assert np.std(prediction.mean - y[60:]) < 0.3 * np.std(y)


def test_the_gaussian_likelihood_is_scipys():
    likelihood, params = base.gaussian(), {"log_noise": np.array([0.0, 1.0])}
    outputs, y = np.random.default_rng(0).normal(size=(2, 5, 2))
    wanted = -scipy.stats.norm.logpdf(y, outputs, 1e-3 + 0.3 * np.exp([0, 1])).sum(axis=1)
    assert_trees_close(jax.jit(likelihood.loss)(params, outputs, y), wanted)


def test_local_reparameterisation_has_the_risk_of_drawn_weights():
    network = MLP((4,), activation="relu")
    init, apply, *_ = pacjax.networks.as_network(network)
    local, drawn = (
        base.mean_field(n, base.squared_error(), initial_log_var=-1.0)
        for n in (network, Network(init, apply))
    )
    (x, y), *_ = pairs(sizes=[3])

    @jax.jit
    def risks():
        params, data = local.init(KEY, summarize(toy_tasks())), pacjax.Data(x, y[:, None])
        keys = jax.random.split(KEY, 100_000)
        return [
            jax.vmap(one.risk, (0, None, None, None))(keys, params, params["prior"], data)
            for one in (local, drawn)
        ]

    of_local, of_drawn = jax.device_get(risks())
    assert of_local.mean() == pytest.approx(of_drawn.mean(), rel=0.02)
    assert of_local.var() < of_drawn.var()


def test_a_variance_that_shrinks_for_long_gives_no_nan():
    # With the risk alone as objective, nothing holds the variances up.
    def risk(observed, delta):
        return jnp.mean(observed.empirical_risk)

    learner = pacjax.mlap(base.mean_field(MLP((3,)), num_draws=2), risk, inner_steps=2)
    init, step = pacjax.trainer(learner, optax.adam(0.05))
    tasks = toy_tasks(sizes=[4, 4])

    @jax.jit
    def run(log_var):
        state = init(KEY, tasks)
        local = state.local._replace(log_var=optax.tree.full_like(state.local.log_var, log_var))
        return jax.lax.scan(lambda s, _: step(s, tasks), state._replace(local=local), length=2000)

    # Offsets from the prior. At the second, the variances have underflowed.
    for log_var in (0.0, -200.0):
        state, info = jax.device_get(run(log_var))
        assert state.local.log_var["head"]["kernel"].mean() < min(log_var + 1, -2)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state.local, info)))


OBJECTIVES = [
    bounds.guan_lu_kl,
    functools.partial(bounds.guan_lu_catoni, c1=1.5),
    bounds.pentina_lampert,
    bounds.amit_meir,
    bounds.amit_meir_seeger,
    bounds.rothfuss,
    bounds.variational_objective,
]
PRIOR = {"prior": Diagonal(np.float32(3), np.float32(-4)), "likelihood": {}}
FROZEN = {
    "hyper_prior_std": 2.0,
    "hyper_posterior_std": 0.1,
    "inner_rate": 0.1,
    "scaling": Scaling(),
}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_bound_minimization_trains_on_the_objective_that_is_passed_in(objective):
    terms = {"empirical_risk": [0.1, 0.3], "task_kl": [2.0, 5.0], "task_size": [40.0, 90.0]}
    terms = {name: np.array(values) for name, values in terms.items()}
    summary = jax.eval_shape(summarize, toy_tasks())
    learner = pacjax.mlap(base.mean_field(), objective, delta=0.2)
    found = learner.objective(pacjax.Shared(PRIOR, FROZEN), terms, np.ones(2), summary)
    hyper_kl = (25 + 2 * 0.1**2) / (2 * 2**2) + 2 * np.log(2 / 0.1) - 1
    wanted = objective(bounds.Observed(**terms, hyper_kl=hyper_kl, num_tasks=10), delta=0.2)
    assert found == pytest.approx(float(getattr(wanted, "value", wanted)), rel=1e-5)

    config = json.loads(json.dumps(learner.config))
    assert rebuild(config, exported_parts()).config == config


def test_the_published_regularizer_leaves_out_the_dimension():
    learner = pacjax.mlap(
        base.mean_field(),
        lambda observed, delta: observed.hyper_kl,
        hyper_kl=pacjax.norm_regularizer,
    )
    terms = dict.fromkeys(["empirical_risk", "task_kl", "task_size"], np.ones(1))
    summary = jax.eval_shape(summarize, toy_tasks())
    found = learner.objective(pacjax.Shared(PRIOR, FROZEN), terms, np.ones(1), summary)
    assert found == pytest.approx(25 / (2 * 2**2))


def test_variational_bayes_on_minibatches_reaches_the_conjugate_posterior():
    learner = pacjax.mlap(
        base.mean_field(SCALAR, base.custom_loss(lambda h, y: (h - y)[:, 0] ** 2)),
        bounds.variational_objective,
        inner_steps=3000,
        inner_batch_size=3,
    )
    params = {
        "prior": Diagonal(np.zeros(1), np.zeros(1)),
        "likelihood": {"log_noise": np.zeros((1, 1))},
    }
    y = np.array([[1.0], [99.0], [2.0], [1.5], [0.5]])
    data = pacjax.Data(np.zeros((5, 1)), y, np.array([1, 0, 1, 1, 1], bool))
    identity = Scaling(y_mean=np.zeros(1), y_std=np.ones(1))
    shared = pacjax.Shared(params, {"inner_rate": 0.02, "scaling": identity})
    mean, log_var = learner.adapt(KEY, shared, data).adapted.weights
    assert mean[0] == pytest.approx(2 * 5 / 9, abs=0.05)
    assert np.exp(log_var[0]) == pytest.approx(1 / 9, rel=0.2)


def test_a_minibatch_of_a_task_has_the_whole_tasks_beta():
    learner, tasks = pacjax.pacoh(pacjax.base.bnn(MLP((4,)))), toy_tasks()

    @jax.jit
    def free_energies(data):
        shared, _ = learner.init(KEY, pacjax.data.summarize(tasks))
        particle = shared._replace(params=jax.tree.map(lambda a: a[0], shared.params))
        whole = jax.tree.map(lambda a: jnp.concatenate([a] * 3), data)
        versions = (
            pacjax.Task(data),
            pacjax.Task(data, full_size=3 * len(data.y)),
            pacjax.Task(whole),
        )
        return [learner.task_terms(KEY, particle, None, task)["free_energy"] for task in versions]

    small, minibatch, whole = map(float, free_energies(tasks[0].data))
    assert minibatch == pytest.approx(whole, rel=1e-5)
    assert small > 1.01 * whole
