"""The noise-free function at many rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import pacjax
from pacjax import base
from pacjax.base.likelihoods import noise_std
from pacjax.data import summarize
from pacjax.inference.factoring import square_root
from pacjax.networks import MLP
from tests.support import KEY, toy_tasks

X = np.array([[-1.5, 0], [-1.4, 0.1], [0.2, 1], [1.8, -1], [0.2, 1]], np.float32)


def adapted(learner, tasks=toy_tasks()):
    shared, _ = learner.init(KEY, summarize(tasks))
    return shared, learner.adapt(KEY, shared, tasks[0].data)


def assert_draws_have_the_moments(found):
    draws = np.asarray(found.sample(KEY, 40_000), float)
    unit = np.sqrt(np.diag(found.covariance))
    np.testing.assert_allclose((draws.mean(axis=0) - found.mean) / unit, 0, atol=0.03)
    np.testing.assert_allclose(
        (np.cov(draws.T) - found.covariance) / np.outer(unit, unit), 0, atol=0.05
    )
    # The same row twice has the same value in every function.
    np.testing.assert_allclose(draws[:, 2], draws[:, 4], atol=0.02 * unit[2])


def test_a_linear_kernel_gives_bayesian_linear_regression():
    def gram(params, a, b):
        return a @ b.T

    kernel = base.kernels.Kernel(
        lambda key, x: {}, lambda params, x: x, gram, lambda params, a: jnp.sum(a**2, axis=1)
    )
    learner = pacjax.pacoh(base.gp(None, kernel, standardize=False))
    shared, posterior = adapted(learner)
    scaling, (x, y, _) = shared.frozen["scaling"], toy_tasks()[0].data
    noise = float(noise_std(shared.params["log_noise"]).squeeze()) ** 2
    spread = np.linalg.inv(np.eye(2) + x.T @ x / noise)
    found = pacjax.joint(learner, posterior, X)
    mean = scaling.y_mean + X @ spread @ x.T @ (y - scaling.y_mean) / noise
    np.testing.assert_allclose(found.mean, mean, atol=1e-4)
    np.testing.assert_allclose(found.covariance, scaling.y_std**2 * X @ spread @ X.T, atol=1e-4)


def test_particles_mix_in_the_covariance_and_each_draw_follows_one():
    learner = pacjax.pacoh(base.gp(MLP((4,))), num_particles=3)
    shared, posterior = adapted(learner)
    found, prediction = pacjax.joint(learner, posterior, X), learner.predict(posterior, X)
    noise = noise_std(shared.params["log_noise"]) * shared.frozen["scaling"].y_std
    np.testing.assert_allclose(found.mean, prediction.mean, atol=1e-5)
    variance = np.diag(found.covariance) + np.mean(noise**2)
    np.testing.assert_allclose(variance, prediction.std**2, rtol=1e-4)
    assert_draws_have_the_moments(found)


def test_several_outputs_keep_the_targets_shape_and_units():
    x, y, _ = toy_tasks()[0].data
    tasks = pacjax.stack_tasks([(x, np.stack([y, 100 * y + 7], axis=1))] * 2)
    learner = pacjax.pacoh(base.gp(None, base.kernels.squared_exponential()))
    found = pacjax.joint(learner, adapted(learner, tasks)[1], X)
    np.testing.assert_allclose(found.mean[:, 1], 100 * found.mean[:, 0] + 7, rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(found.covariance[1] / 1e4, found.covariance[0], atol=1e-4)
    variances = found.sample(KEY, 20_000).var(axis=0)
    np.testing.assert_allclose(variances, np.diagonal(found.covariance, 0, 1, 2).T, rtol=0.05)


def lines(seed, num_tasks, warp):
    rng = np.random.default_rng(seed)
    x, (level, slope) = rng.uniform(-2, 2, (num_tasks, 10, 2)), rng.normal(size=(2, num_tasks, 1))
    f = level + (1 + slope / 2) * x[..., 0]
    return x, warp(f + 0.5 * rng.normal(size=f.shape)), f


@pytest.fixture(scope="module")
def default():
    x, y, _ = lines(0, 200, lambda y: y)
    learner, state = pacjax.fit_auto(KEY, pacjax.TaskSet.from_arrays(x, y))
    return learner, state.shared


def test_the_defaults_covariance_is_that_of_its_errors_about_the_true_function(default):
    (learner, shared), (x, y, f) = default, lines(1, 600, lambda y: y)

    def of_task(x, y):
        posterior = learner.adapt(KEY, shared, pacjax.Data(x[:3], y[:3]))
        return pacjax.joint(learner, posterior, x[3:5]), learner.predict(posterior, x[3:5])

    found, prediction = jax.jit(jax.vmap(of_task))(x, y)
    np.testing.assert_allclose(found.mean, prediction.mean, atol=1e-5)
    errors = np.linalg.solve(
        np.linalg.cholesky(found.covariance), (f[:, 3:5] - found.mean)[..., None]
    )
    np.testing.assert_allclose(np.cov(errors[..., 0].T), np.eye(2), atol=0.3)
    noise = prediction.std**2 - np.diagonal(found.covariance, 0, 1, 2)
    # Three rows leave it open whether the task is one of the noisier ones.
    assert 0.25 < np.median(noise) < 0.35
    assert found.sample(KEY, 3).shape == (600, 3, 2)


def test_the_defaults_draws_are_coherent_and_differentiable(default):
    learner, shared = default
    posterior = learner.adapt(KEY, shared, toy_tasks()[0].data)
    assert_draws_have_the_moments(pacjax.joint(learner, posterior, X))

    def value(x):
        found = pacjax.joint(learner, posterior, x)
        return found.sample(KEY, 2).sum() + found.covariance.sum()

    both, step = jax.jit(jax.value_and_grad(value)), np.zeros_like(X)
    step[0, 0] = 0.05
    wanted = (both(X + step)[0] - both(X - step)[0]) / 0.1
    assert both(X)[1][0, 0] == pytest.approx(float(wanted), rel=0.05, abs=0.05)


def test_a_count_models_function_has_the_variance_that_poisson_noise_leaves():
    rng = np.random.default_rng(0)
    x, y, _ = lines(0, 40, lambda y: rng.poisson(np.exp(2 + y / 4)).astype(float))
    learner, state = pacjax.fit_auto(KEY, pacjax.TaskSet.from_arrays(x, y), family="count")
    posterior = learner.adapt(KEY, state.shared, pacjax.Data(x[0, :2], y[0, :2]))
    found, prediction = pacjax.joint(learner, posterior, X), learner.predict(posterior, X)
    assert np.linalg.eigvalsh(found.covariance).min() > -1e-4
    noise = prediction.std**2 - np.diag(found.covariance)
    # At least Poisson's. Two rows leave it open whether the task is overdispersed.
    np.testing.assert_allclose(noise / prediction.mean, 1.4, atol=0.4)


def test_the_root_and_its_derivative_match_scipy(float64):
    factor, change = np.random.default_rng(0).normal(size=(2, 12, 12))
    for matrix in (factor @ factor.T, np.eye(12)):
        root, slope = jax.jvp(square_root, (matrix,), (change + change.T,))
        np.testing.assert_allclose(root, scipy.linalg.sqrtm(matrix), atol=1e-9)
        wanted = scipy.linalg.solve_sylvester(root, root, change + change.T)
        np.testing.assert_allclose(slope, wanted, atol=1e-7)


def test_a_bayesian_network_offers_whole_functions_and_no_moments():
    learner = pacjax.gohp(base.bnn(MLP((4,)), inner_steps=2))
    posterior = adapted(learner)[1]
    found = jax.jit(lambda x: pacjax.joint(learner, posterior, x))(X)
    draws, functions = found.sample(KEY, 50), learner.predict(posterior, X).means.T
    distances = np.abs(draws[:, None] - functions).max(axis=-1)
    assert distances.min(axis=1).max() < 1e-5
    assert len(np.unique(distances.argmin(axis=1))) > 1
    with pytest.raises(AttributeError, match="can only draw functions"):
        _ = found.covariance


@pytest.mark.parametrize(
    ("kind", "likelihood", "message"),
    [
        ("regression", {}, "no functions to draw"),
        ("labels", {"likelihood": base.cross_entropy()}, "a classifier"),
    ],
)
def test_other_learners_are_refused(kind, likelihood, message):
    learner = pacjax.maml(base.point(MLP((4,)), **likelihood))
    with pytest.raises(TypeError, match=message):
        pacjax.joint(learner, adapted(learner, toy_tasks(kind))[1], X)
