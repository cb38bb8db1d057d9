"""Predictive distributions and scores, against SciPy and distrax."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm, sem
from sklearn.metrics import roc_auc_score

import pacjax
from tests.support import KEY

MEANS, STDS = np.array([[0.0, 3.0], [-1.0, -1.5]]), np.array([[1.0, 0.5], [0.1, 2.0]])
MIXTURE = pacjax.Regression(jnp.asarray(MEANS), jnp.asarray(STDS))
Y = np.array([1.0, -1.2])
SHARED = pacjax.Shared({}, {})


def fixed(predict):
    """A learner whose posterior is the context's mean target."""
    return pacjax.MetaLearner(*[None] * 4, lambda key, shared, data: data.average(data.y), predict)


AVERAGE = fixed(lambda mean, x: pacjax.Regression(mean + 0 * x, jnp.ones_like(x)))


def test_a_mixture_has_scipys_density_and_quantiles():
    densities = norm.pdf(Y[:, None], MEANS, STDS)
    np.testing.assert_allclose(MIXTURE.log_prob(Y), np.log(densities.mean(axis=1)), rtol=1e-5)
    for end, level in zip(MIXTURE.interval(0.9), (0.05, 0.95), strict=True):
        reached = norm.cdf(np.asarray(end)[:, None], MEANS, STDS).mean(axis=1)
        np.testing.assert_allclose(reached, level, atol=1e-5)


@pytest.mark.parametrize("components", [1, 2])
def test_a_regression_converts_to_distrax(components):
    prediction = pacjax.Regression(*(a[:, :components] for a in MIXTURE))
    converted = prediction.to_distrax()
    np.testing.assert_allclose(converted.mean(), prediction.mean, rtol=1e-5)
    np.testing.assert_allclose(converted.stddev(), prediction.std, rtol=1e-5)
    np.testing.assert_allclose(converted.log_prob(Y), prediction.log_prob(Y), rtol=1e-5)


def test_a_classification_converts_to_distrax():
    prediction = pacjax.Classification(jnp.log(jnp.array([[0.2, 0.8], [0.6, 0.4]])))
    np.testing.assert_array_equal(prediction.to_distrax().mode(), prediction.label)
    np.testing.assert_allclose(prediction.to_distrax().prob(np.ones(2, int)), [0.8, 0.4], 1e-5)


def test_scores_count_each_task_once_whatever_its_size():
    rng = np.random.default_rng(0)
    targets = [rng.normal(size, 1.5, size) for size in (3, 40, 2, 9, 1500)]
    tasks = pacjax.stack_tasks([(np.zeros(len(y)), y) for y in targets])
    metrics = pacjax.evaluate(KEY, AVERAGE, SHARED, tasks, shots=2, ordered=True)
    errors = [y[2:] - y[:2].mean() for y in targets if len(y) > 2]
    levels = np.linspace(0.05, 0.95, 20)
    scores = {
        "rmse": lambda e: np.sqrt(np.mean(e**2)),
        "log_likelihood": lambda e: norm.logpdf(e).mean(),
        "coverage": lambda e: np.mean(abs(e) < norm.ppf(0.975)),
        "mae": lambda e: np.mean(abs(e)),
        "task_calibration_error": lambda e: np.sqrt(
            np.mean((np.mean(e[:, None] <= norm.ppf(levels), axis=0) - levels) ** 2)
        ),
    }
    assert (metrics.num_tasks, metrics.num_left_out) == (4, 1)
    for name, score in scores.items():
        wanted = [score(e) for e in errors]
        assert metrics.to_dict()[name] == pytest.approx(np.mean(wanted), rel=1e-3)
        assert getattr(metrics, name).standard_error == pytest.approx(sem(wanted), rel=1e-3)


def test_accuracy_and_calibration_of_labels():
    sure = fixed(lambda _, x: pacjax.Classification(jnp.log(jnp.hstack([1 - x, x]))))
    tasks = pacjax.stack_tasks([([0.75] * 4, [1, 1, 1, 0]), ([0.05] * 2, [0, 1])])
    metrics = pacjax.evaluate(KEY, sure, SHARED, tasks, shots=0)
    np.testing.assert_allclose(metrics.accuracy.per_task, [0.75, 0.5])
    np.testing.assert_allclose(metrics.task_calibration_error.per_task, [0, 0.45], atol=1e-6)


def test_a_prediction_that_is_not_finite_is_reported():
    broken = fixed(lambda mean, x: pacjax.Regression(jnp.log(x), jnp.ones_like(x)))
    tasks = pacjax.stack_tasks([([1.0], [0.0]), ([-1.0], [0.0])])
    with pytest.raises(FloatingPointError, match="position 1 is not finite"):
        pacjax.evaluate(KEY, broken, SHARED, tasks, shots=0)


def jackknife(score, groups):
    """A score of all groups together, and its standard error over them."""
    without = [score(np.concatenate(groups[:i] + groups[i + 1 :])) for i in range(len(groups))]
    return score(np.concatenate(groups)), np.std(without) * np.sqrt(len(groups) - 1)


def test_pooled_scores_and_their_errors_are_the_jackknifes():
    rng = np.random.default_rng(0)
    errors = [rng.normal(rng.normal(), 1, size) for size in rng.integers(2, 9, 200)]
    tasks = pacjax.stack_tasks([(np.zeros(len(e) + 1), np.r_[0, e]) for e in errors])
    metrics = pacjax.evaluate(KEY, AVERAGE, SHARED, tasks, shots=1, ordered=True)
    wanted = jackknife(lambda e: np.sqrt(np.mean(e**2)), errors)
    for found in (metrics.overall_rmse, metrics.baselines["last_value"]["overall_rmse"]):
        assert found.mean == pytest.approx(wanted[0])
        assert found.standard_error == pytest.approx(wanted[1], rel=0.03)


def test_calibration_pools_the_tasks_and_auc_is_scikit_learns():
    rng = np.random.default_rng(0)
    tasks = pacjax.stack_tasks([(np.zeros(2), y) for y in rng.normal(size=(1000, 2))])
    metrics = pacjax.evaluate(KEY, AVERAGE, SHARED, tasks, shots=0)
    assert metrics.calibration_error.mean < 0.02 < 0.2 < metrics.task_calibration_error.mean

    sure = fixed(lambda _, x: pacjax.Classification(jnp.log(jnp.hstack([1 - x, x]))))
    chances = rng.choice([0.1, 0.4, 0.7], (300, 3))
    rows = list(np.stack([chances, rng.random(chances.shape) < chances], axis=-1))
    tasks = pacjax.stack_tasks([(row[:, 0], row[:, 1].astype(int)) for row in rows])
    metrics = pacjax.evaluate(KEY, sure, SHARED, tasks, shots=0)
    wanted = jackknife(lambda rows: roc_auc_score(rows[:, 1], rows[:, 0]), rows)
    assert metrics.auc.mean == pytest.approx(wanted[0])
    assert metrics.auc.standard_error == pytest.approx(wanted[1], rel=0.03)
    assert metrics.calibration_error.mean < 0.04 < 0.2 < metrics.task_calibration_error.mean


def test_bias_and_totals_are_over_all_rows():
    rng = np.random.default_rng(0)
    targets = [np.r_[1.0, rng.poisson(size / 3, size)] for size in rng.integers(2, 9, 200)]
    rows = [y[1:] for y in targets]

    def scored(shift, **options):
        tasks = pacjax.stack_tasks([(np.zeros(len(y)), y - shift) for y in targets])
        return pacjax.evaluate(KEY, AVERAGE, SHARED, tasks, shots=1, ordered=True, **options)

    scores = {"bias": lambda y: np.mean(1 - y), "total_ratio": lambda y: len(y) / y.sum()}
    for metrics in scored(0), scored(0.3, origin=0.3):
        for name, score in scores.items():
            mean, error = jackknife(score, rows)
            found = metrics.to_dict()
            assert [found[name], found[f"last_value_{name}"]] == pytest.approx([mean] * 2, rel=1e-5)
            assert found[f"{name}_standard_error"] == pytest.approx(error, rel=0.03)
        assert f"total over actual {metrics.total_ratio}" in " ".join(str(metrics).split())
    assert scored(0.3).total_ratio is None
    zeros = pacjax.stack_tasks([(np.zeros(3), np.zeros(3))])
    assert "total_ratio" not in pacjax.evaluate(KEY, AVERAGE, SHARED, zeros, shots=1).to_dict()


def test_each_of_several_outputs_is_scored_as_if_alone():
    y = np.random.default_rng(0).normal([500, 0, 9], [60, 0.5, 1], (30, 6, 3))

    def predict(mean, x):
        means = mean[:, None] + 0 * x[:, None]
        return pacjax.Regression(means, jnp.ones_like(means))

    learner = fixed(predict)._replace(adapt=lambda key, shared, data: data.y[:2].mean(axis=0))

    def scored(y):
        tasks = pacjax.stack_tasks([(np.zeros(6), own) for own in y])
        return pacjax.evaluate(KEY, learner, SHARED, tasks, shots=2, ordered=True)

    metrics = scored(y)
    assert len(metrics.outputs) == 3
    assert metrics.bias is None
    for i, found in enumerate(metrics.to_dict()["outputs"]):
        errors = y[:, 2:, i] - y[:, :2, i].mean(axis=1, keepdims=True)
        assert found["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2, 1)).mean(), rel=1e-4)
        assert found == pytest.approx(scored(y[..., [i]]).to_dict(), rel=1e-3, abs=1e-5)
        assert str(metrics.outputs[i].rmse) in str(metrics)
    assert str(metrics.rmse) not in str(metrics)
