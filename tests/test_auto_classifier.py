"""The default classifier: what it achieves, and that it is an ordinary learner."""

import functools

import jax
import numpy as np
import pytest
import scipy.special

import pacjax
from experiments import classification
from pacjax.auto import formulas
from tests.support import KEY, assert_trees_close, assert_trees_equal

ROWS, NUM_TASKS = 12, 40
AXIS = np.linspace(-6, 6, 241)


def true_logits(x, shift):
    """Three ordered classes along a curve, which each task shifts."""
    return (3 * np.sin(1.5 * x[..., 0]) + x[..., 1] + shift)[..., None] * np.array([-1, 0, 1])


def pairs(seed, num_tasks, size):
    rng = np.random.default_rng(seed)
    x, shifts = rng.uniform(-2, 2, (num_tasks, size, 2)), 1.5 * rng.normal(size=(num_tasks, 1))
    y = (true_logits(x, shifts) + rng.gumbel(size=(num_tasks, size, 3))).argmax(axis=-1)
    return list(zip(x, y, strict=True))


def same(x, y):
    return x, y


@functools.cache
def fitted(change=same):
    tasks = pacjax.stack_tasks([change(*task) for task in pairs(0, NUM_TASKS, ROWS)])
    return pacjax.fit_auto(KEY, tasks, kind="classification", num_steps=24)


def episodes(change=same):
    tasks = pacjax.stack_tasks([change(*task) for task in pairs(1, 200, 24)])
    return pacjax.split_tasks(KEY, tasks, 8, ordered=True)


def predictions(tasks, change=same):
    learner, state = fitted(change)
    return pacjax.predict_tasks(KEY, learner, state.shared, tasks).log_probs


def bayes_rule(task):
    """The best possible prediction, which knows the generator and integrates over the shift."""
    shifts, (x, y, _) = 1.5 * AXIS[:, None], task.data
    log_probs = scipy.special.log_softmax(true_logits(x, shifts), axis=-1)
    weights = scipy.special.softmax(log_probs[:, np.arange(len(y)), y].sum(axis=1) - AXIS**2 / 2)
    probs = scipy.special.softmax(true_logits(task.query.x, shifts), axis=-1)
    return np.log(np.tensordot(weights, probs, 1))


def test_it_comes_close_to_bayes_rule_and_is_calibrated():
    new = episodes()
    found = classification.scores(predictions(new), new)
    best = classification.scores(np.concatenate([bayes_rule(task) for task in new]), new)
    assert best["log_loss"] < found["log_loss"] < best["log_loss"] + 0.05
    assert found["accuracy"] > best["accuracy"] - 0.02
    assert found["calibration_gap"] < 0.04


AWKWARD = {
    "other units": (lambda x, y: (1e-6 * x + 1e-4, y), 0.55),
    "separable classes": (lambda x, y: (x, np.digitize(x[:, 0], [-1, 1])), 0.06),
    "a class that never occurs": (lambda x, y: (x, 2 * (x[:, 0] > 0)), 0.04),
    "one class in each task": (lambda x, y: (x, np.full_like(y, y[0])), 0.05),
    "classes out of order": (lambda x, y: (x, (y + 1) % 3), 0.55),
    "constant inputs": (lambda x, y: (0 * x, y), 1.0),
}


@pytest.mark.parametrize(("change", "limit"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_data_is_fitted(change, limit):
    new = episodes(change)
    assert classification.scores(predictions(new, change), new)["log_loss"] < limit


def test_padding_and_the_order_of_rows_change_nothing_and_no_context_gives_the_prior():
    learner, state = fitted()
    x, y = pairs(2, 1, 6)[0]

    def predict(x, y, size):
        garbage = np.full((8 - size, 2), np.nan), np.full(8 - size, 99)
        padded = np.r_[garbage[0], x[:size]], np.r_[garbage[1], y[:size]], np.arange(8) >= 8 - size
        return learner.predict(learner.adapt(KEY, state.shared, pacjax.Data(*padded)), new).probs

    inputs, labels = map(np.concatenate, zip(*pairs(0, NUM_TASKS, ROWS), strict=True))
    new = np.r_[[[0.0, 0.0]], inputs, [[1e4, 0.0]]]
    assert_trees_close(predict(x[::-1], y[::-1], 6), predict(x, y, 6), atol=1e-3)
    assert_trees_close(predict(x, y, 0), predict(x, (y + 1) % 3, 0), 0, 0)
    shares = np.bincount(labels) / len(labels)
    np.testing.assert_allclose(predict(x, y, 0)[1:-1].mean(axis=0), shares, atol=0.02)
    assert predict(0 * x, 0 * y + 2, 6)[0, 2] > predict(x, y, 0)[0, 2] + 0.4
    np.testing.assert_allclose(predict(x, y, 6).sum(axis=1), 1, rtol=1e-3)


def test_drawn_hypotheses_differ_and_average_to_about_the_prediction():
    learner, state = fitted()
    x, y = pairs(2, 1, 8)[0]
    empty, adapted = (
        learner.adapt(KEY, state.shared, pacjax.Data(x, y, np.arange(8) < size)) for size in (0, 8)
    )

    @jax.jit
    def averages():
        drawn = jax.vmap(lambda key: learner.sample(key, adapted, x))(jax.random.split(KEY, 2000))
        return drawn.probs.std(axis=0), drawn.probs.mean(axis=0), learner.predict(adapted, x).probs

    spread, *both = averages()
    assert spread.max() > 0.03
    # Members are pooled geometrically, which does not commute with averaging.
    assert_trees_close(*both, atol=0.05)
    assert learner.kl(empty) == pytest.approx(0, abs=1e-4)
    assert learner.kl(adapted) > 0.2


def test_it_is_saved_scored_and_certified_like_any_learner(tmp_path):
    learner, state = fitted()
    pacjax.save(tmp_path / "model", learner, state)
    loaded, shared = pacjax.load(tmp_path / "model")
    assert loaded == learner
    assert_trees_equal(shared[:2], state.shared[:2])
    metrics = pacjax.evaluate(KEY, loaded, shared, episodes())
    certificate = pacjax.certify(KEY, loaded, shared, episodes(), loss=pacjax.losses.zero_one())
    assert certificate.empirical_risk == pytest.approx(1 - metrics.accuracy.mean)
    assert certificate.empirical_risk < certificate.bound < 0.3


def test_compiled_code_predicts_what_numpy_does():
    (learner, state), new = fitted(), episodes()[:8]
    compiled = pacjax.predict_tasks(KEY, learner._replace(host_path=None), state.shared, new)
    assert_trees_close(predictions(new), compiled.log_probs, atol=5e-3)


def test_the_order_of_classes_is_found_from_the_rows():
    x, y = map(np.concatenate, zip(*pairs(0, NUM_TASKS, ROWS), strict=True))
    tasks, names = np.arange(len(y)) // ROWS, np.array([1, 2, 0])
    views = {
        plan.team: plan.likelihood["probit"] for plan in formulas._for_labels(x, names[y], tasks, 3)
    }
    assert np.argsort(views["linear reordered ordinal"]["lower"])[1] == names[1]
    assert "linear reordered ordinal" not in [
        plan.team for plan in formulas._for_labels(x, y, tasks, 3)
    ]


def test_classes_without_an_order_are_told_apart():
    def corners(x, y):
        return x, 2 * (x[:, 0] > 0) + (x[:, 1] > 0)

    new = episodes(corners)
    assert classification.scores(predictions(new, corners), new)["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("y", "kind", "message"),
    [
        ([0.5, 1.0], "classification", "integer labels"),
        ([-1, 1], "classification", "integer labels"),
        ([0, 0], "classification", "two classes"),
        ([0, 50], "classification", "at most 50 classes"),
        ([0, 1], "labels", "'regression' or 'classification'"),
    ],
)
def test_what_it_cannot_classify_is_refused(y, kind, message):
    with pytest.raises(ValueError, match=message):
        pacjax.fit_auto(KEY, pacjax.stack_tasks([(np.ones((2, 1)), np.array(y))]), kind=kind)


def test_the_experiments_logistic_regression_is_that_of_statsmodels():
    models = pytest.importorskip("statsmodels.discrete.discrete_model")
    x, y = pairs(3, 1, 200)[0]
    x = np.column_stack([np.ones(200), x])
    weights = classification.logistic(x, y, np.zeros((3, 3)), (1e-6, 1e-6))
    wanted = models.MNLogit(y, x).fit(disp=False).params
    np.testing.assert_allclose(weights[:, 1:] - weights[:, :1], wanted, atol=1e-3)
