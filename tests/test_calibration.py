"""`pacjax.calibrate` on arrays, against order statistics and simulation."""

import dataclasses
import json
import math
import warnings

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import pacjax
from experiments.certificates import coverage, uneven
from experiments.certificates.uneven import RIGHT, SHOTS, UNTRAINED, WRONG
from pacjax import base
from pacjax.auto.families.count import Count
from pacjax.auto.families.transformed import Transformed
from pacjax.certificates import Calibration
from pacjax.certificates.intervals import nested_sets
from pacjax.core.learner import HostPath
from pacjax.networks import MLP
from tests.support import KEY, toy_tasks

GP = pacjax.pacoh(base.gp(MLP(()), base.kernels.squared_exponential()))


def one_query(count, seed=0):
    return uneven.steady(np.random.default_rng(seed), np.full(count, SHOTS + 1))


def calibrate(tasks, learner=RIGHT, shared=UNTRAINED, **keywords):
    return pacjax.calibrate(KEY, learner, shared, tasks, SHOTS, ordered=True, **keywords)


def exact_scores(tasks, level):
    """In order. Five rows give the level a posterior mean of their sum / 6, and variance 1 / 6."""
    y = tasks.data.y.reshape(-1, SHOTS + 1)
    errors = abs(y[:, -1] - y[:, :-1].sum(axis=1) / 6)
    return np.sort(errors / math.sqrt(7 / 6) / stats.norm.ppf((1 + level) / 2))


@pytest.mark.parametrize(
    ("count", "level", "rank"), [(19, 0.95, 19), (9, 0.9, 9), (99, 0.9, 90), (100, 0.9, 91)]
)
def test_with_one_query_the_threshold_is_split_conformals_order_statistic(count, level, rank):
    tasks = one_query(count)
    threshold = calibrate(tasks, level=level).calibration.threshold
    assert threshold == pytest.approx(exact_scores(tasks, level)[rank - 1], rel=2e-4)


@pytest.mark.parametrize("count", [59, 200, 1000])
def test_with_delta_it_is_a_little_above_the_exact_tolerance_limit(count):
    tasks = one_query(count)
    threshold = calibrate(tasks, delta=0.05).calibration.threshold
    rank = np.searchsorted(exact_scores(tasks, 0.95), threshold)
    exact = stats.binom.ppf(0.95, count, 0.95) + 1
    assert exact <= rank <= exact + 0.015 * count


@pytest.mark.parametrize(("delta", "needed"), [(None, 19), (0.05, 59), (np.float64(0.01), 90)])
def test_too_few_tasks_are_refused_with_the_number_needed(delta, needed):
    with pytest.raises(ValueError, match=f"at least {needed} tasks, and these are {needed - 1}\\."):
        calibrate(one_query(needed - 1), delta=delta)
    assert calibrate(one_query(needed), delta=delta).calibration.num_tasks == needed


def test_groups_are_what_is_counted():
    with pytest.raises(ValueError, match="at least 19 groups, and these are 4"):
        calibrate(one_query(100), groups=np.arange(100) % 4)
    # All of 19 groups must be covered, where 4 of 100 tasks could be missed.
    tasks = one_query(100)
    found = calibrate(tasks, groups=np.arange(100) % 19).calibration
    assert found.threshold == pytest.approx(exact_scores(tasks, 0.95)[-1], rel=2e-4)


@pytest.mark.parametrize(("kind", "context"), [("numbers", "first"), ("labels", "random")])
def test_a_wrong_model_covers_uneven_tasks_where_pooled_rows_do_not(kind, context):
    rows = coverage.wrong_model(kind, context, coverage.Preset(30, 4000))
    found = {(row["method"], row["metric"]): row["value"] for row in rows}
    assert 0.95 < found["on average", "coverage"] < 0.97
    assert found["with delta", "below_level"] <= 2 / 30
    assert found["uncalibrated", "coverage"] < 0.85
    assert found["pooled rows, on average", "coverage"] < 0.93
    assert found["pooled rows, with delta", "below_level"] > 0.8


@pytest.mark.parametrize("kind", WRONG)
def test_predict_gives_the_sets_that_were_calibrated(kind):
    rng = np.random.default_rng(0)
    model = calibrate(uneven.drifting(rng, 40, kind), WRONG[kind], level=coverage.LEVEL)
    new = pacjax.split_tasks(KEY, uneven.drifting(rng, 30, kind), SHOTS, ordered=True)
    wanted = coverage.scores_of(KEY, kind, new) > model.calibration.threshold
    prediction = pacjax.predict_tasks(KEY, WRONG[kind], UNTRAINED, new)
    assert 0 < wanted.mean() < 0.1
    np.testing.assert_array_equal(model.miss(prediction, new.query.y), wanted)
    context, query, _ = new[0]
    missed = model.predict(KEY, context, query.x).miss(query.y)
    np.testing.assert_array_equal(missed, wanted[: len(missed)])


@pytest.mark.parametrize("shape", ["count", "clipped"])
def test_intervals_with_point_masses_are_the_models_own_at_1_and_shrink_gradually(shape):
    means = np.linspace(0.2, 20, 400)[:, None]
    if shape == "count":
        prediction = Count(means, np.sqrt(2 * means))
    else:
        ones = np.ones_like(means)
        prediction = Transformed(means, 4 * ones, means, 4 * ones, 2 * ones, 18 * ones, 0 * ones)
    sets = nested_sets(prediction, 0.9)
    np.testing.assert_allclose(sets(1.0), prediction.interval(0.9), rtol=1e-6)

    def covered(threshold):
        lower, upper = sets(threshold)
        return np.mean(prediction.cdf(upper) - prediction.below(lower))

    steps = np.diff([covered(threshold) for threshold in np.linspace(0.8, 1.2, 41)])
    assert 0 < steps.min() <= steps.max() < 0.01


def test_a_label_that_no_set_can_hold_is_refused():
    tasks = pacjax.TaskSet.from_arrays(
        np.random.default_rng(0).random((30, 7, 1)), np.tile([0] * 6 + [99], (30, 1))
    )
    with pytest.raises(ValueError, match=r"50\.0% of a task's rows have a label unseen"):
        calibrate(tasks, WRONG["labels"])


@pytest.fixture(scope="module")
def trained():
    return pacjax.fit(KEY, GP, toy_tasks(sizes=[8] * 30), optax.adam(0.01), 0, tune=False)[0].shared


@pytest.fixture(scope="module")
def model(trained):
    return calibrate(toy_tasks(seed=1, sizes=[8] * 30), GP, trained, level=0.9, delta=0.1)


def test_training_tasks_are_refused_and_then_calibration_tasks_by_certify(trained, model):
    with pytest.raises(ValueError, match="Calibrate on tasks kept out of fit"):
        calibrate(toy_tasks(sizes=[8] * 30), GP, trained)

    def certify(seed):
        tasks = toy_tasks(seed=seed, sizes=[8] * 30)
        return pacjax.certify(KEY, GP, model.shared, tasks, SHOTS, loss=model.miss, ordered=True)

    for seed in (0, 1):
        with pytest.raises(ValueError, match="30 of these 30 tasks"):
            certify(seed)
    assert "falls outside its calibrated 90% interval" in str(certify(2))


def test_the_calibration_tasks_are_refused_with_the_uncalibrated_parameters_too(trained, model):
    def certify(seed, **keywords):
        tasks = toy_tasks(seed=seed, sizes=[8] * 30)
        return pacjax.certify(KEY, GP, trained, tasks, SHOTS, loss=model.miss, **keywords)

    with pytest.raises(ValueError, match=r"behind this loss .* 30 of these 30 tasks"):
        certify(1)
    assert certify(1, assume_unseen=True).num_tasks == certify(2).num_tasks == 30


def test_predict_takes_the_path_that_was_calibrated():
    def narrower(shared, ids, contexts, x):
        return pacjax.Regression(np.zeros((*x.shape[:2], 1)), np.full((*x.shape[:2], 1), 1e-3))

    learner = RIGHT._replace(host_path=HostPath(RIGHT.adapt, RIGHT.predict, narrower, 100))
    tasks = one_query(19)
    (x, y, _), model = tasks[0].data, calibrate(tasks, learner)
    lower, upper = model.predict(KEY, pacjax.Data(x[:SHOTS], y[:SHOTS]), x[SHOTS:])
    largest = abs(tasks.data.y[SHOTS :: SHOTS + 1]).max()
    np.testing.assert_allclose([-lower[0], upper[0]], largest, rtol=2e-4)


def test_targets_at_a_limit_that_float32_rounds_are_covered():
    def clipped(_, x):
        zero = 0 * x[:, :1]
        return Transformed(zero, 1 + zero, zero, 1 + zero, zero - 0.7, zero + 0.7, zero)

    rng = np.random.default_rng(0)
    x, y = rng.random((30, 7, 1)), np.clip(rng.normal(size=(30, 7)), -0.7, 0.7)
    model = calibrate(pacjax.TaskSet.from_arrays(x, y), RIGHT._replace(predict=clipped))
    sets = model.predict(KEY, pacjax.Data(x[0, :SHOTS], y[0, :SHOTS]), x[0, :3])
    assert sets.miss(np.array([-0.7, 0.7, 0.70001])).tolist() == [False, False, True]


def test_predict_warns_of_a_context_outside_the_range_that_was_calibrated():
    tasks = uneven.steady(np.random.default_rng(0), np.tile([6, 10], 10))
    model, (x, y, _) = pacjax.calibrate(KEY, RIGHT, UNTRAINED, tasks), tasks[1].data
    with warnings.catch_warnings(action="error"):
        model.predict(KEY, pacjax.Data(x[:4], y[:4]), x)
    for size in (0, 6):
        with pytest.warns(UserWarning, match=f"has {size} rows, .* calibrated for 3 to 5"):
            model.predict(KEY, pacjax.Data(x[:size], y[:size]), x)
    stored = json.loads(json.dumps(dataclasses.asdict(model.calibration)))
    assert Calibration.from_dict(stored) == model.calibration


def test_predict_warns_of_another_context_size(model):
    x, y, _ = toy_tasks(seed=2)[0].data
    with warnings.catch_warnings(action="error"):
        model.predict(KEY, pacjax.Data(x, y, np.arange(8) < SHOTS), x)
    with pytest.warns(UserWarning, match="has 8 rows, but the model was calibrated for 5"):
        model.predict(KEY, pacjax.Data(x, y), x)


def test_a_saved_model_keeps_its_guarantee(model, tmp_path):
    pacjax.save(tmp_path / "model", model)
    loaded = pacjax.load_calibrated(tmp_path / "model")
    x, y, _ = toy_tasks(seed=2)[0].data
    found = [one.predict(KEY, pacjax.Data(x[:SHOTS], y[:SHOTS]), x) for one in (model, loaded)]
    jax.tree.map(np.testing.assert_array_equal, *found)
    assert loaded.calibration == model.calibration
    for tasks in (toy_tasks(seed=seed, sizes=[8] * 30) for seed in (0, 1)):
        with pytest.raises(ValueError, match="30 of these 30 tasks"):
            pacjax.certify(KEY, GP, loaded.shared, tasks, SHOTS, loss=loaded.miss)
    assert str(loaded).startswith(
        "With 90% confidence, the chance that the interval holds the true value, on a new task "
        "after adapting to its first 5 rows, is at least 90%."
    )


def test_a_guarantee_on_average_claims_no_confidence():
    claim = str(calibrate(one_query(19))).splitlines()[0]
    assert claim.startswith("On average over calibrations,")
    assert "This one calibration may cover less" in claim


def test_several_outputs_are_covered_one_at_a_time():
    rng = np.random.default_rng(0)
    tasks = pacjax.TaskSet.from_arrays(rng.random((40, 7, 1)), rng.normal(size=(40, 7, 3)))
    standard = RIGHT._replace(
        predict=lambda _, x: pacjax.Regression(*(c + 0 * x[:, [0, 0, 0], None] for c in (0, 1)))
    )
    found, (x, y, _) = calibrate(tasks, standard), tasks[0].data
    assert found.predict(KEY, pacjax.Data(x[:SHOTS], y[:SHOTS]), x).lower.shape == (7, 3)
    assert "each of a row's 3 outputs is averaged" in str(found)
