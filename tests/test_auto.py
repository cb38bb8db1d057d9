"""The default: its algebra against dense formulas, and what it achieves."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from pacjax.auto.frame import measure_frame
from pacjax.auto.pooling import pool

import pacjax
from pacjax.auto import deviation, mean, parts
from pacjax.data import Scaling, summarize
from tests.support import KEY, assert_trees_close, pairs

SIZES = (12, 1, 9, 12, 5, 12, 10, 12, 7, 12) * 3


def same(x, y):
    return x, y


@functools.cache
def fitted(change=same, ordered=False):
    """All of these have the same shapes, and share one compilation."""
    tasks = pacjax.stack_tasks([change(*task) for task in pairs(sizes=SIZES)])
    return *pacjax.fit_auto(KEY, tasks, ordered=ordered, num_steps=100), tasks


def scores(change=same, forecaster=False, **keywords):
    learner, state, _ = fitted(change, forecaster)
    new = pacjax.stack_tasks([change(*task) for task in pairs(seed=1, sizes=[12] * 200)])
    return pacjax.evaluate(KEY, learner, state.shared, new, 6, **keywords)


def joint_normal(shared, x, owners):
    """The prior of all rows' standard targets, with the shared weights integrated out densely."""
    params = jax.tree.map(lambda a: a[0], shared.params)
    pooled, scaling = shared.frozen["pooled"], shared.frozen["scaling"]

    @jax.jit
    def pieces(x):
        x, frame, task = scaling.inputs(x), pooled.frame, params["task"]
        rows = deviation.features(task, frame, x, pooled.pilot.patterns(frame, x))
        own = deviation.covariance(task, rows, rows), rows.noise
        weights = mean.prior_weights(params["mean"], frame)
        return frame.line(x), mean.basis(params["mean"], frame, x), weights, *own

    line, basis, weights, own, noise = map(np.float64, pieces(x))
    covariance = basis @ basis.T + own * (owners[:, None] == owners) + np.diag(noise**2)
    unit = float(pooled.frame.unit)
    return line + unit * basis @ weights, unit**2 * covariance


def test_the_objective_is_the_evidence_of_all_rows_together():
    learner, state, tasks = fitted()
    shared, scaling = state.shared, state.shared.frozen["scaling"]

    @jax.jit
    def objective():
        particle = pacjax.Shared(jax.tree.map(lambda a: a[0], shared.params), shared.frozen)
        batch = pacjax.sample_batch(KEY, tasks).pad_to_multiple(4)
        terms = jax.vmap(functools.partial(learner.task_terms, KEY, particle, None))(batch.task)
        return learner.objective(particle, terms, batch.weights, state.summary)

    y = (tasks.data.y - np.float64(scaling.y_mean)) / np.float64(scaling.y_std)
    normal = scipy.stats.multivariate_normal(*joint_normal(shared, tasks.data.x, tasks.data.owners))
    constant = len(y) * np.log(np.sqrt(2 * np.pi) * shared.frozen["pooled"].frame.unit)
    penalty = sum(np.sum(np.square(leaf)) for leaf in jax.tree.leaves(shared.params)) / 2
    assert objective() == pytest.approx(penalty - normal.logpdf(y) - constant, abs=1)


def test_a_prediction_conditions_on_all_training_rows_and_the_context():
    learner, (_, _, shared, *_), tasks = fitted()
    x, y = pairs(seed=2, sizes=[7])[0]
    garbage = pacjax.Data(np.r_[[[np.nan, 9]], x[:4]], np.r_[np.nan, y[:4]], np.arange(5) > 0)
    found = learner.predict(learner.adapt(KEY, shared, garbage), x[4:])
    centre, covariance = joint_normal(
        shared, np.r_[tasks.data.x, x], np.r_[tasks.data.owners, [-1] * 7]
    )
    _, _, shift, unit = jax.device_get(shared.frozen["scaling"])
    gain = scipy.linalg.solve(covariance[:-3, :-3], covariance[:-3, -3:]).T
    wanted = centre[-3:] + gain @ ((np.r_[tasks.data.y, y[:4]] - shift) / unit - centre[:-3])
    std = np.sqrt(np.diag(covariance[-3:, -3:] - gain @ covariance[:-3, -3:]))
    np.testing.assert_allclose(found.mean, shift + unit * wanted, atol=2e-3)
    np.testing.assert_allclose(found.std, unit * std * shared.frozen["pooled"].widening, rtol=5e-3)


def test_it_comes_close_to_knowing_the_generator_and_its_intervals_cover():
    metrics = scores()
    assert metrics.rmse.mean < 1.15 * 0.1 * np.sqrt(1 + 1 / 6)
    assert 0.92 < metrics.coverage.mean < 0.98


AWKWARD = {
    "large": (lambda x, y: (x * 1e-6, 1e6 + 1e3 * y), 150),
    "small": (lambda x, y: (x + 100, 1e-6 * y), 1.5e-7),
    "exactly linear": (lambda x, y: (x, x[:, 0] - x[:, 1]), 1e-3),
    "no noise": (lambda x, y: (x, np.sin(2 * x[:, 0])), 0.01),
    "constant target": (lambda x, y: (x, 0 * y + 3), 1e-3),
    "constant inputs": (lambda x, y: (0 * x + 1, 0 * y + y[0]), 0.02),
    "equal columns": (lambda x, y: (x[:, [0, 0]], y - x[:, 1]), 0.15),
    "nearly equal columns": (lambda x, y: (x @ [[1, 1], [0, 0.01]], y), 0.15),
}


@pytest.mark.parametrize(("change", "limit"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_data_is_fitted(change, limit):
    assert scores(change).rmse.mean < limit


def test_intervals_stay_narrow_when_tasks_lie_far_apart():
    metrics = scores(lambda x, y: (x, y + 50 * np.sin(1e3 * y[0])))
    assert metrics.rmse.mean < 0.15
    assert 0.92 < metrics.coverage.mean < 0.995


def settling(x, y):
    """Tasks either stay at a high level or jump about, which no one normal prior can express."""
    inputs = np.column_stack([np.arange(len(y)), x[:, 1]])
    return inputs, np.full(len(y), 2 + y[0]) if y[0] > 0 else x[:, 0]


def test_training_on_the_forecast_improves_it_and_the_model_is_saved(tmp_path):
    plain, forecast = (scores(settling, flag, ordered=True) for flag in (False, True))
    assert forecast.rmse.mean < plain.rmse.mean
    assert forecast.log_likelihood.mean > plain.log_likelihood.mean + 1
    # About half of the tasks are at rest, and only their error can be removed.
    at_rest, before = (np.quantile(found.rmse.per_task, 0.25) for found in (forecast, plain))
    assert at_rest < 0.5 * before
    learner, state, _ = fitted(settling, True)
    pacjax.save(tmp_path / "model", learner, state)
    loaded, shared = pacjax.load(tmp_path / "model")
    assert loaded == learner
    assert_trees_close(shared, state.shared, 0, 0)


def test_a_huge_task_does_not_pass_its_deviation_off_as_the_shared_mean():
    learner, state, _ = fitted()
    x, y = pairs(seed=3, sizes=[20_000])[0]
    rows = pacjax.stack_tasks([*pairs(sizes=SIZES), (x, y + 1.5)]).all_rows()
    new = pacjax.split_tasks(KEY, pacjax.stack_tasks(pairs(seed=1, sizes=[12] * 200)), 6)
    # Without a context, but in the shapes that the other tests have compiled.
    kept = new.data.keep(new.data.owners == 0)
    before, after = (
        pacjax.predict_tasks(KEY, learner, shared, pacjax.TaskSet(kept, new.query)).mean.mean()
        for shared in (state.shared, pool(state.shared, rows))
    )
    own = np.mean(y + 1.5 - 2 * np.sin(1.5 * x[:, 0]) - x[:, 1])
    assert 0 < after - before < 0.2 * own


@pytest.mark.parametrize("size", [1500, 4000])
def test_a_long_context_is_cut_to_its_latest_rows_or_to_a_fair_sample(size):
    place = np.arange(6000)
    real = (place % 3 > 0) & (place < 1.5 * size)
    for latest in (True, False):
        kept = jax.jit(parts.thinned, static_argnames="latest")(
            KEY, pacjax.Data(place, place, real), latest=latest
        )
        rows = np.asarray(kept.y)[kept.mask]
        assert len(np.unique(rows)) == len(rows) == min(size, 2000)
        assert real[rows].all()
        if latest:
            np.testing.assert_array_equal(rows, place[real][-2000:])
        else:
            # Every second real row would be of one of these two kinds.
            assert np.mean(rows % 3 == 1) == pytest.approx(0.5, abs=0.05)
            assert rows.mean() == pytest.approx(0.75 * size, rel=0.02)


@pytest.mark.parametrize("ordered", [False, True])
def test_adapting_to_a_huge_context_factorises_2000_rows(ordered):
    learner, state, _ = fitted(settling, ordered)
    data = pacjax.Data(np.zeros((100_000, 2)), np.zeros(100_000))
    posterior = jax.eval_shape(learner.adapt, KEY, state.shared, data)
    assert max(leaf.size for leaf in jax.tree.leaves(posterior)) == 2000**2


def test_a_second_fit_compiles_nothing(caplog):
    fitted()
    with jax.log_compiles():
        fitted(lambda x, y: (x, -y))
    assert "Compiling" not in caplog.text


def test_the_frame_whitens_and_fits_least_squares():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(500, 3)).cumsum(axis=1), rng.random(500) < 0.02])
    y = x @ [1, -2, 3, 4] + rng.normal(size=500)
    summary = summarize(pacjax.stack_tasks([(x, y)]))
    scaling = jax.device_get(Scaling.from_summary(summary, inputs=True, targets=True))
    frame = measure_frame(rng, scaling, x, y)
    standard, design = np.asarray(scaling.inputs(x)), np.column_stack([x, np.ones(500)])
    np.testing.assert_allclose(np.corrcoef((standard @ frame.whitening).T), np.eye(4), atol=1e-4)
    line = scaling.y_mean + scaling.y_std * frame.line(standard)
    np.testing.assert_allclose(line, design @ np.linalg.lstsq(design, y)[0], atol=1e-3)
    assert frame.emphasis[3] < frame.emphasis[0] / 2


def test_the_fast_distances_are_the_plain_ones():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 8))
    wanted = ((a[:, None] - b) ** 2).sum(axis=-1)
    np.testing.assert_allclose(parts.squared_distances(a, b), wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("task", "ordered", "message"),
    [
        ((np.ones((2, 1)), np.ones((2, 3))), False, "once for each target"),
        ((np.ones((2, 2001)), np.ones(2)), False, "2,000 columns"),
        ((np.ones((1, 1)), np.ones(1)), True, "two rows or more"),
    ],
)
def test_what_it_cannot_fit_is_refused(task, ordered, message):
    with pytest.raises(ValueError, match=message):
        pacjax.fit_auto(KEY, pacjax.stack_tasks([task]), ordered=ordered)
