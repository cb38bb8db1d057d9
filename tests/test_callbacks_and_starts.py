"""What a caller can do between chunks and between runs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pacjax
from pacjax.training.chunks import Pace
from tests.linear import LINEAR, SGD, WITH_STATE, linear
from tests.meshes import mesh_of
from tests.support import KEY, assert_trees_close, assert_trees_equal, find_seen, toy_tasks

TASKS, OTHERS = toy_tasks(), toy_tasks(seed=1)


def fit(num_steps, learner=WITH_STATE, tasks=TASKS, optimizer=SGD, **keywords):
    return pacjax.fit(KEY, learner, tasks, optimizer, num_steps, tasks_per_step=6, **keywords)


def test_a_callback_hears_of_every_hundred_steps_and_the_end():
    reports = []
    state, history = fit(250, callback=reports.append)
    assert_trees_equal((state, history), fit(250))
    assert [report.step for report in reports] == [100, 200, 250]
    assert_trees_equal(reports[0].shared, fit(100)[0].shared)
    for report, steps in zip(reports, np.split(np.arange(250), [100, 200]), strict=True):
        wanted = {"objective": history.objective, **history.terms}
        assert_trees_close(report.scalars, {k: v[steps].mean() for k, v in wanted.items()})


def test_a_callback_can_stop_the_run_on_the_validation_loss():
    losses = []

    def watch(progress):
        losses.append(progress.scalars["validation_loss"])
        return len(losses) == 2

    _, history = fit(1000, validation=OTHERS, callback=watch)
    assert len(history.objective) == 200
    assert losses == history.validation_loss.tolist()


def test_a_state_goes_on_as_if_the_run_had_not_ended():
    assert_trees_equal(fit(70, start=fit(50)[0])[0], fit(120)[0])


def test_shared_parameters_start_a_run_on_other_tasks_with_other_settings():
    start = fit(50, LINEAR)[0].shared
    state, _ = fit(0, linear(shrinkage=0.5), OTHERS, optax.adam(0.1), start=start)
    assert_trees_equal(state.shared.params, start.params)
    assert_trees_equal(state.shared.frozen, {**start.frozen, "shrinkage": 0.5})
    assert all(len(find_seen(tasks, state.shared.seen)) == 10 for tasks in (TASKS, OTHERS))


def test_a_start_that_does_not_fit_is_refused():
    state, _ = fit(1)
    with pytest.raises(ValueError, match="Pass the whole state"):
        fit(1, start=state.shared)
    with pytest.raises(ValueError, match="these are others"):
        fit(1, tasks=OTHERS, start=state)
    with pytest.raises(ValueError, match="its optimizer_state/"):
        fit(1, optimizer=optax.adam(0.1), start=state)
    narrow = state.shared._replace(params={"weights": np.zeros((3, 1), np.float32)})
    with pytest.raises(
        ValueError, match=r"weights is float32\[3, 1\], and they need float32\[3, 2"
    ):
        fit(1, LINEAR, start=narrow)


@pytest.mark.parametrize("size", [1e30, np.inf], ids=["the objective", "the parameters"])
def test_divergence_is_traced_to_its_step_however_the_run_is_cut(size):
    optimizer = optax.sgd(lambda count: jnp.where(count == 99, size, 0.01))
    sound, _ = fit(99, LINEAR, optimizer=optimizer)
    for num_steps, callback in ((500, None), (500, lambda _: None), (101, None)):
        with pytest.raises(pacjax.DivergenceError) as caught:
            fit(num_steps, LINEAR, optimizer=optimizer, callback=callback)
        assert caught.value.step == 100
        assert_trees_equal(caught.value.state, sound)
        assert len(caught.value.history.objective) == 99


@pytest.mark.parametrize(
    ("fixed", "per_step"), [(1e-3, 1e-3), (1e-3, 0.4), (0.2, 1e-3), (3.0, 0.01)]
)
def test_chunks_settle_at_a_length_that_is_short_but_worth_a_call(fixed, per_step):
    pace = Pace()
    pace.observe(1, 20.0)
    for _ in range(10):
        pace.observe(pace.steps, fixed + pace.steps * per_step)
    assert 3 * fixed < pace.steps * per_step < 6 * max(fixed, per_step, 1)


def test_a_second_run_on_a_mesh_compiles_nothing(caplog):
    mesh = mesh_of(tasks=4)
    fit(3, mesh=mesh)
    with jax.log_compiles():
        fit(150, tasks=OTHERS, mesh=mesh)
    assert "Compiling" not in caplog.text
