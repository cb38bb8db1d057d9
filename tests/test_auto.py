"""The default for numbers: what it achieves, and that it is an ordinary learner."""

import collections
import functools

import jax
import numpy as np
import optax
import pytest

import pacjax
from pacjax.auto import fitting, members
from pacjax.auto.explaining import without_last_value
from pacjax.auto.problem import Problem
from pacjax.data.thinning import thinned
from tests.support import KEY, assert_trees_close, assert_trees_equal, pairs

SIZES = (12, 1, 9, 12, 5, 12, 10, 12, 7, 12) * 3


def same(x, y):
    return x, y


Fitted = collections.namedtuple("Fitted", "learner state outlook")


def fit(tasks, ordered=False, **settings):
    problem = Problem.of(tasks, None, kind="regression", ordered=ordered, **settings)
    learner, shared, summary, outlook = fitting.fit(KEY, problem, tasks)
    return Fitted(learner, fitting._state(KEY, learner, shared, summary), outlook)


@functools.cache
def fitted(change=same, ordered=False):
    return fit(pacjax.stack_tasks([change(*task) for task in pairs(sizes=SIZES)]), ordered)


def new_tasks(change=same):
    return pacjax.stack_tasks([change(*task) for task in pairs(seed=1, sizes=[12] * 200)])


def scores(change=same, forecaster=False, shots=6, **keywords):
    learner, state, _ = fitted(change, forecaster)
    return pacjax.evaluate(KEY, learner, state.shared, new_tasks(change), shots, **keywords)


def test_it_comes_close_to_knowing_the_generator_and_says_what_to_expect():
    metrics, outlook = scores(shots=5), fitted().outlook
    assert metrics.rmse.mean < 1.1 * 0.1 * np.sqrt(1 + 1 / 5)
    assert 0.92 < metrics.coverage.mean < 0.98
    assert outlook.errors[outlook.sizes.index(5)] == pytest.approx(metrics.rmse.mean, rel=0.15)
    assert (outlook.family, outlook.warning) == ("normal", None)


AWKWARD = {
    "large": (lambda x, y: (x * 1e-6, 1e6 + 1e3 * y), 150),
    "huge": (lambda x, y: (x * 1e25, 1e25 * y), 1.5e24),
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


def test_a_forecast_leaves_tasks_at_rest_where_they_are():
    learner, state, _ = fitted(settling, True)
    assert learner.config["arguments"]["ordered"]
    plain, forecast = (
        pacjax.evaluate(KEY, learner, shared, new_tasks(settling), 6, ordered=True)
        for shared in (without_last_value(state.shared), state.shared)
    )
    # About half of the tasks are at rest, and only their error can be removed.
    at_rest, before = (np.quantile(found.rmse.per_task, 0.25) for found in (forecast, plain))
    assert at_rest < min(before / 2, 0.02)


def counts(x, y):
    return np.column_stack([np.arange(len(y)), x[:, 1]]), np.floor(np.exp(y / 2))[:, None]


@pytest.mark.parametrize(("change", "ordered"), [(same, False), (counts, True)])
def test_compiled_code_and_a_saved_model_predict_what_numpy_does(change, ordered, tmp_path):
    learner, state, _ = fitted(change, ordered)
    pacjax.save(tmp_path / "model", learner, state)
    loaded, shared = pacjax.load(tmp_path / "model")
    assert loaded == learner
    assert_trees_equal(shared[:2], state.shared[:2])
    tasks = pacjax.split_tasks(KEY, new_tasks(change)[:8], 4, ordered=True)
    tasks = pacjax.TaskSet(tasks.data.keep(tasks.data.positions < tasks.data.owners), tasks.query)
    compiled = pacjax.predict_tasks(KEY, learner._replace(host_path=None), shared, tasks)
    assert compiled.mean.shape == tasks.query.y.shape
    assert_trees_close(pacjax.predict_tasks(KEY, learner, shared, tasks), compiled, 5e-3, 2e-3)


def test_a_learner_whose_predict_was_replaced_does_not_take_the_shortcut():
    learner, state, _ = fitted()
    flat = learner._replace(
        predict=lambda posterior, x: pacjax.Regression(x[:, :1], 1 + 0 * x[:, :1])
    )
    tasks = pacjax.split_tasks(KEY, new_tasks()[:8], 4)
    found = pacjax.predict_tasks(KEY, flat, state.shared, tasks)
    np.testing.assert_allclose(found.mean, tasks.query.x[:, 0], rtol=1e-6)


def test_neither_fitting_nor_scoring_compiles_anything(caplog):
    scores()
    with jax.log_compiles():
        tasks = pacjax.stack_tasks([(x[:, :1], y) for x, y in pairs(sizes=[7] * 11)])
        learner, state = pacjax.fit_auto(KEY, tasks, num_steps=2)
        pacjax.evaluate(KEY, learner, state.shared, tasks, 3)
    assert "Compiling" not in caplog.text


def test_the_key_alone_decides_the_result():
    assert_trees_equal(fit(pacjax.stack_tasks(pairs(sizes=SIZES))).state, fitted().state)


def test_fit_goes_on_from_the_state_and_certify_knows_the_training_tasks():
    (learner, state, _), tasks = fitted(), pacjax.stack_tasks(pairs(sizes=SIZES))
    again, _ = pacjax.fit(KEY, learner, tasks, optax.adam(lambda step: 1e-3), 0, start=state)
    assert_trees_equal(again.shared, state.shared)
    with pytest.raises(ValueError, match="trained or validated"):
        pacjax.certify(KEY, learner, state.shared, tasks, 2, loss=pacjax.losses.tolerance(1))


def test_a_huge_task_does_not_pass_its_deviation_off_as_the_shared_mean():
    x, y = pairs(seed=3, sizes=[20_000])[0]
    tasks = pacjax.stack_tasks([*pairs(sizes=SIZES), (x, y + 1.5)])
    new = pacjax.split_tasks(KEY, new_tasks(), 0)
    before, after = (
        pacjax.predict_tasks(KEY, learner, state.shared, new).mean.mean()
        for learner, state, _ in (fitted(), fit(tasks, num_steps=16))
    )
    own = np.mean(y + 1.5 - 2 * np.sin(1.5 * x[:, 0]) - x[:, 1])
    assert abs(after - before) < 0.2 * own


def test_a_member_that_fails_is_dropped_with_a_note(monkeypatch, caplog):
    def failing(work, plan, trained, score=members._scored):
        if plan.flexible and plan.robust:
            raise np.linalg.LinAlgError("not positive definite")
        if not plan.flexible:
            trained.state.vector[:] = np.nan
        return score(work, plan, trained)

    monkeypatch.setattr(members, "_scored", failing)
    learner, state, outlook = fit(pacjax.stack_tasks(pairs(sizes=SIZES)))
    assert list(outlook.weights) == ["flexible raw"]
    assert "linear raw member failed numerically (" in caplog.text
    assert "robust flexible raw member failed numerically (not positive definite)" in caplog.text
    assert pacjax.evaluate(KEY, learner, state.shared, new_tasks(), 6).rmse.mean < 0.15


@pytest.mark.parametrize(
    ("sizes", "change", "warning"),
    [
        (
            [20] * 30,
            lambda x, y: (x, np.sin(1e4 * y) + 30 * y[0]),
            "better than the context's mean",
        ),
        ([8] * 4, same, "Too few tasks to tell"),
        ([5], same, "Too few tasks to tell"),
        ([1] * 30, lambda x, y: (x, np.sin(1e4 * y)), "better than ignoring the features"),
        ([1] * 30, same, "Most tasks have a single row"),
    ],
)
def test_it_warns_if_it_is_not_shown_to_beat_the_context_mean(sizes, change, warning, caplog):
    pacjax.fit_auto(KEY, pacjax.stack_tasks([change(*task) for task in pairs(sizes=sizes)]))
    assert warning in caplog.text


@pytest.mark.parametrize("size", [1500, 4000])
def test_a_long_context_is_cut_to_its_latest_rows_or_to_a_fair_sample(size):
    place = np.arange(6000)
    real = (place % 3 > 0) & (place < 1.5 * size)
    for latest in (True, False):
        kept = jax.jit(thinned, static_argnames="latest")(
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


def test_adapting_to_a_huge_context_factorises_2000_rows():
    learner, state, _ = fitted()
    data = pacjax.Data(np.zeros((100_000, 2)), np.zeros(100_000))
    posterior = jax.eval_shape(learner.adapt, KEY, state.shared, data)
    assert max(leaf.size for leaf in jax.tree.leaves(posterior)) == 2000**2


def test_rows_of_another_shape_are_refused():
    learner, state, _ = fitted()
    with pytest.raises(ValueError, match="trained on 2 columns"):
        pacjax.evaluate(KEY, learner, state.shared, new_tasks(lambda x, y: (x[:, :1], y)), 3)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ((np.ones((2, 1)), np.ones((2, 3))), {}, "once for each target"),
        ((np.ones((2, 2001)), np.ones(2)), {}, "2,000 columns"),
        ((np.ones((1, 1)), np.ones(1)), {"ordered": True}, "two rows or more"),
        ((np.ones((2, 1)), [1, 2.5]), {"family": "count"}, "2.5 in row 1.*whole numbers"),
        ((np.ones((2, 1)), [1, 2]), {"family": "gamma"}, "choose from auto, normal"),
        ((np.ones((2, 1)), [0, 1]), {"family": "count", "kind": "classification"}, "for numbers"),
    ],
)
def test_what_it_cannot_fit_is_refused(task, settings, message):
    with pytest.raises(ValueError, match=message):
        pacjax.fit_auto(KEY, pacjax.stack_tasks([task]), **settings)
