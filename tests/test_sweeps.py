"""A sweep's runs are those of `fit`, and its choice rests on tasks that they did not train on."""

import functools

import jax
import numpy as np
import optax
import pytest

import pacjax
from pacjax.training.sweep_plans import plan_draws
from tests.linear import LINEAR, SGD, WITH_STATE, linear
from tests.meshes import mesh_of
from tests.support import KEY, assert_trees_close, find_seen, toy_tasks

DRAWS = [toy_tasks(), toy_tasks(seed=1, sizes=[3, 7] * 5)]
VALIDATION = pacjax.split_tasks(KEY, toy_tasks(seed=2), 2)
GRID = {"shrinkage": [0.01, 0.3, 3.0], "learning_rate": [0.01, 0.03]}


def sweep(learner=WITH_STATE, tasks=DRAWS, grid=GRID, **keywords):
    return pacjax.sweep(
        KEY, learner, tasks, optax.sgd, 120, grid=grid, tasks_per_step=6, **keywords
    )


@functools.cache
def swept():
    return sweep(num_seeds=3, validation=VALIDATION)


@pytest.mark.parametrize("run", [(0, 0, 0), (3, 1, 2)])
def test_each_run_is_that_of_fit(run):
    setting, draw, seed = run
    values = swept().settings[setting]
    learner = linear(with_state=True, shrinkage=values["shrinkage"])
    optimizer, key = optax.sgd(values["learning_rate"]), jax.random.split(KEY, 3)[seed]
    wanted, history = pacjax.fit(key, learner, DRAWS[draw], optimizer, 120, tasks_per_step=6)
    found = swept().state(*run)
    assert_trees_close((*found.shared[:2], found.local), (*wanted.shared[:2], wanted.local))
    assert_trees_close(swept().objective[run], history.objective[20:].mean())
    score = pacjax.evaluate(KEY, learner, wanted.shared, VALIDATION).log_likelihood.mean
    assert_trees_close(swept().loss[run], -score)


def test_the_step_compiles_once_and_other_values_need_no_more(caplog):
    learner = linear()
    with jax.log_compiles():
        sweep(learner)
        sweep(learner, grid={"shrinkage": [1, 2, 3], "learning_rate": [0.002, 0.004]})
    assert caplog.text.count("Compiling jit(chunk)") == 1


def test_a_mesh_that_does_not_divide_the_runs_changes_nothing():
    grid = {"learning_rate": [0.01, 0.02, 0.03]}
    mesh = mesh_of(tasks=2, particles=2)
    alone, spread = (sweep(grid=grid, validation=VALIDATION, mesh=m) for m in (None, mesh))
    assert spread.loss.shape == (3, 2, 1)
    assert_trees_close((spread.states, spread.loss), (alone.states, alone.loss))


@pytest.mark.parametrize(("slope", "best"), [(3.0, 0.0), (0.0, 10.0)])
def test_cross_validation_shrinks_only_when_there_is_nothing_to_learn(slope, best):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 4, 12))
    y = slope * x[..., 0] + rng.normal(size=(12, 4))
    tasks = pacjax.stack_tasks(zip(x, y, strict=True))
    grid = {"shrinkage": [0.0, 10.0]}
    result = pacjax.sweep(KEY, LINEAR, tasks, SGD, 200, grid=grid, folds=3, shots=2)
    assert result.best == {"shrinkage": best}
    assert float(result.state().shared.frozen["shrinkage"]) == best


def test_every_task_is_left_out_once_and_never_trained_on_in_that_fold():
    draws = plan_draws(KEY, DRAWS, None, 3)
    assert draws.members.shape == (6, 6)
    prints = pacjax.data.fingerprints.fingerprints
    left_out = [find_seen(draws.pool, prints(tasks)) for tasks in draws.held_out]
    assert sorted(np.concatenate(left_out)) == list(range(20))
    for members, held in zip(draws.members, left_out, strict=True):
        assert not set(members) & set(held)
        assert len(set(np.concatenate([members, held]) // 10)) == 1


def test_all_tasks_that_had_a_say_count_as_seen():
    seen = swept().state().shared.seen
    for tasks in (*DRAWS, VALIDATION):
        assert len(find_seen(tasks, seen)) == len(tasks)


def test_a_run_that_diverges_disturbs_no_other():
    grid = GRID | {"learning_rate": [0.01, 1e4]}
    with pytest.warns(UserWarning, match="18 of 36 runs diverged"):
        result = sweep(grid=grid, num_seeds=3, validation=VALIDATION)
    np.testing.assert_array_equal(result.loss[::2], swept().loss[::2])
    assert np.isinf(result.loss[1::2]).all()
    assert result.best["learning_rate"] == 0.01
    assert "6 diverged  shrinkage=0.3, learning_rate=10000" in str(result)
    with pytest.raises(FloatingPointError, match="This run diverged"):
        result.state(1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"grid": {"num_particles": [1, 2]}}, r"cannot be swept.*\['shrinkage'\]"),
        ({"grid": {"learning_rate": [0.1]}}, "pass a function that builds it"),
        ({"grid": {"rate": [0.1]}, "optimizer": optax.sgd}, "cannot be called so"),
        ({"grid": {"shrinkage": 0.1}}, "a list of numbers"),
        ({"grid": {"shrinkage": []}}, "a list of numbers"),
        ({"tasks": [DRAWS[0], DRAWS[1][:5]]}, "the same number"),
        ({"folds": 11}, "only 10 tasks"),
        ({"folds": 2, "validation": VALIDATION}, "Pass one"),
        ({"validation": [VALIDATION] * 3}, "3 validation sets for 2"),
    ],
)
def test_bad_sweeps_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        pacjax.sweep(KEY, LINEAR, num_steps=1, **{"tasks": DRAWS, "optimizer": SGD} | keywords)


def test_a_run_goes_on_with_its_own_tasks_and_no_others():
    state, optimizer = swept().state(0, draw=1), optax.sgd(0.01)
    assert pacjax.fit(KEY, WITH_STATE, DRAWS[1], optimizer, 0, start=state)[0].step == state.step
    with pytest.raises(ValueError, match="these are others"):
        pacjax.fit(KEY, WITH_STATE, DRAWS[0], optimizer, 0, start=state)
