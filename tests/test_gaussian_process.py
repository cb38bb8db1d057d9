"""The Gaussian-process learner against dense formulas, and on awkward data."""

import re

import jax
import numpy as np
import optax
import pytest
import scipy.stats
from jax.test_util import check_grads
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import ExpSineSquared, Matern

import pacjax
from pacjax.base import kernels
from pacjax.inference.conditioning import condition
from pacjax.inference.factoring import TINY, whitener
from tests.learners import ADAM, CASES, trained
from tests.support import KEY, pairs

LEARNER = CASES["pacoh-gp-map"].learner
RNG = np.random.default_rng(0)
X, NEW, Y = RNG.normal(size=(6, 2)), RNG.normal(size=(3, 2)), RNG.normal(size=(6, 1))

GRAMS = [
    (kernels.constant(variance=2.0), lambda a, b: np.full((len(a), len(b)), 2.0)),
    (kernels.linear(variance=2.0), lambda a, b: a @ b.T),
    (
        kernels.squared_exponential(length_scale=2.0),
        lambda a, b: 0.5 * np.exp(-cdist(a, b, "sqeuclidean") / 16),
    ),
    (kernels.exponential(), lambda a, b: 0.5 * np.exp(-cdist(a, b) / np.sqrt(2))),
    (kernels.affine(variance=2.0), lambda a, b: 1 + a @ b.T / 2),
    (kernels.matern32(), lambda a, b: 0.5 * Matern(np.sqrt(2), nu=1.5)(a, b)),
    (
        kernels.multiply(kernels.matern52(variance=3.0), kernels.periodic(period=1.5)),
        lambda a, b: (
            1.5
            * Matern(np.sqrt(2), nu=2.5)(a, b)
            * np.prod([ExpSineSquared(np.sqrt(2), 1.5)(a[:, [i]], b[:, [i]]) for i in (0, 1)], 0)
        ),
    ),
]


def test_a_sum_of_kernels_gives_the_textbook_evidence_and_posterior(float64):
    gp = pacjax.base.gp(None, kernels.add(*(kernel for kernel, _ in GRAMS)))
    data = pacjax.Data(X, Y)

    @jax.jit
    def compute():
        params = gp.init(KEY, pacjax.data.summarize(pacjax.stack_tasks([data])))
        prediction = gp.predict(params, gp.adapt(KEY, params, data, 1.0), NEW)
        return gp.log_partition(KEY, params, data, 1.0)[0], prediction

    def gram(a, b):
        return sum(formula(a, b) for _, formula in GRAMS)

    log_evidence, prediction = compute()
    noise = 0.301**2
    covariance = gram(X, X) + noise * np.eye(6)
    gain = np.linalg.solve(covariance, gram(X, NEW)).T
    variance = np.diag(gram(NEW, NEW) - gain @ gram(X, NEW)) + noise
    wanted = scipy.stats.multivariate_normal(cov=covariance).logpdf(Y[:, 0])
    np.testing.assert_allclose(log_evidence, wanted)
    np.testing.assert_allclose(prediction.mean, gain @ Y)
    np.testing.assert_allclose(prediction.std[:, 0], np.sqrt(variance))


def test_each_of_three_outputs_is_a_textbook_process_with_its_own_kernel_and_noise(float64):
    gp, data = pacjax.base.gp(None, kernels.constant()), pacjax.Data(X, X @ NEW.T)
    variances, log_noise = np.array([0.1, 1.0, 5.0]), np.array([-1.0, 0.0, 1.0])
    params = {"kernel": {"log_variance": np.log(2 * variances)}, "log_noise": log_noise}

    @jax.jit
    def compute():
        prediction = gp.predict(params, gp.adapt(KEY, params, data, 1.0), NEW)
        return gp.log_partition(KEY, params, data, 1.0)[0], prediction

    (log_evidence, prediction), noises = compute(), (1e-3 + 0.3 * np.exp(log_noise)) ** 2
    spread = 1 / (1 / variances + 6 / noises)
    np.testing.assert_allclose(prediction.mean[0], spread * data.y.sum(axis=0) / noises)
    np.testing.assert_allclose(prediction.std[0], np.sqrt(spread + noises))
    each = zip(variances, noises, data.y.T, strict=True)
    wanted = [scipy.stats.multivariate_normal(cov=v + n * np.eye(6)).logpdf(y) for v, n, y in each]
    np.testing.assert_allclose(log_evidence, sum(wanted))


def test_three_outputs_cover_their_level_given_enough_tasks():
    def tasks(seed, count, rows):
        rng = np.random.default_rng(seed)
        x, own = rng.uniform(-2, 2, (count, rows, 3)), rng.normal(size=(count, 1, 3))
        y = np.stack([np.sin(x[..., 0]), x[..., 1], np.cos(x[..., 2])], axis=-1) + 0.5 * own
        y = (y + 0.1 * rng.normal(size=y.shape)) * [1, 100, 0.01]
        return pacjax.stack_tasks(zip(x, y, strict=True))

    learner, new = pacjax.pacoh(pacjax.base.gp()), pacjax.split_tasks(KEY, tasks(2, 1000, 10), 5)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, 1500))
    state, _ = pacjax.fit(KEY, learner, tasks(0, 300, 10), optimizer, 1500, tasks_per_step=5)
    lower, upper = pacjax.predict_tasks(KEY, learner, state.shared, new).interval(0.95)
    coverage = ((lower < new.query.y) & (new.query.y < upper)).mean(axis=0)
    np.testing.assert_allclose(coverage, [0.95] * 3, atol=0.02)


@pytest.mark.parametrize("size", [4, 12])
def test_the_custom_gradients_match_finite_differences(size, float64):
    @jax.jit
    def outputs(root, residual, noise):
        conditioned = condition(root @ root.T, residual, np.arange(size) != 2, noise)
        return conditioned.log_partition, conditioned.whitened

    arguments = RNG.normal(size=(size, size)), RNG.normal(size=size), 0.7
    check_grads(outputs, arguments, order=1, modes=["rev"])


@pytest.mark.parametrize("size", [4, 12])
def test_a_batch_is_whitened_without_the_batched_lapack_calls_that_can_deadlock(size):
    rows = RNG.normal(size=(2, 3, size, 20))
    matrices, whiten = rows @ rows.mT, jax.vmap(jax.vmap(whitener))
    wanted = np.linalg.inv(np.linalg.cholesky(matrices))
    np.testing.assert_allclose(jax.jit(whiten)(matrices), wanted, atol=1e-5)
    text = jax.jit(jax.grad(lambda a: whiten(a).sum())).lower(matrices).as_text()
    batch_dims = re.findall(r'lapack_.*num_batch_dims = "(\d)"', text)
    assert set(batch_dims) == (set() if size <= TINY else {"0"})


def fit_and_predict(change, learner=LEARNER, x=X):
    """Trains on changed toy tasks, then predicts a new task from six changed rows."""
    tasks = pacjax.stack_tasks([change(*task) for task in pairs()])
    state, _ = pacjax.fit(KEY, learner, tasks, ADAM, 300, tasks_per_step=6, tune=False)
    context = pacjax.Data(*change(*pairs(seed=3, sizes=[6])[0]))
    return learner.predict(learner.adapt(KEY, state.shared, context), x)


@pytest.mark.parametrize(("offset", "unit"), [(1e6, 1e3), (0, 1e6), (0, 1e-6), (1e-6, 1e-9)])
def test_the_targets_units_do_not_matter(offset, unit):
    wanted = fit_and_predict(lambda x, y: (x, y))
    found = fit_and_predict(lambda x, y: (x, offset + unit * y))
    np.testing.assert_allclose((np.float64(found.mean) - offset) / unit, wanted.mean, atol=0.05)
    np.testing.assert_allclose(found.std / unit, wanted.std, rtol=0.1)


def test_a_column_that_was_constant_may_move_later():
    def constant(x, y):
        return np.column_stack([x[:, 0], np.full(len(x), 0.1)]), y

    still, moved = (
        fit_and_predict(constant, x=constant(X, Y)[0] + [0, shift]) for shift in (0, 1e-3)
    )
    assert np.ptp(still.mean) > 0.5
    np.testing.assert_array_equal(moved.mean, still.mean)


def test_duplicated_inputs_train_and_predict_their_target():
    def repeated(x, y):
        return np.repeat(x[:1], len(x), axis=0), np.repeat(y[:1], len(y))

    x, y = repeated(*pairs(seed=3, sizes=[6])[0])
    prediction = fit_and_predict(repeated, x=x)
    np.testing.assert_allclose(prediction.mean, y, atol=0.02)
    assert np.all(prediction.std < 0.1)


def test_three_outputs_keep_their_own_units():
    units = np.array([1, -1e3, 1e-3])
    x, y = pairs(seed=3, sizes=[6])[0]
    prediction = fit_and_predict(lambda x, y: (x, y[:, None] * units), x=x)
    assert prediction.mean.shape == prediction.std.shape == (6, 3)
    np.testing.assert_allclose(prediction.mean / units, np.tile(y[:, None], 3), atol=0.5)


def test_no_rows_give_the_prior_and_one_row_narrows_it():
    shared, (x, y) = trained("pacoh-gp-map").shared, pairs(seed=3, sizes=[1])[0]
    prior, posterior = (
        LEARNER.predict(LEARNER.adapt(KEY, shared, pacjax.Data(x[:rows], y[:rows])), x)
        for rows in (0, 1)
    )
    assert 0 < posterior.std < prior.std
    assert abs(posterior.mean - y) < abs(prior.mean - y)


def test_a_nan_in_a_new_task_is_refused_with_its_row():
    y = np.where(np.arange(6) == 4, np.nan, 0)
    with pytest.raises(ValueError, match="y is nan in row 4"):
        LEARNER.adapt(KEY, trained("pacoh-gp-map").shared, pacjax.Data(X, y))


def test_a_context_too_large_to_factorise_is_refused():
    context = pacjax.Data(np.zeros((100_000, 2)), np.zeros(100_000))
    with pytest.raises(ValueError, match=r"at most 32,768 rows.*100,000.*max_rows"):
        LEARNER.adapt(KEY, trained("pacoh-gp-map").shared, context)
