"""What `fit` chooses on held-out tasks: the step, and the width for each size of context."""

import functools

import numpy as np
import optax
import pytest
import scipy.special

import pacjax
from experiments.learners import study
from pacjax import base
from pacjax.core.widths import WIDTHS, with_widths
from pacjax.networks import MLP
from pacjax.training.trials import Outcomes, fit_divisor, fit_widths
from tests.meshes import mesh_of
from tests.support import KEY, assert_trees_close, assert_trees_equal

ADAM = optax.adam(0.02)
# Its mean can learn a few tasks by heart, and its kernel is blind to their slopes.
LEARNER = pacjax.pacoh(base.gp(MLP((32,)), base.kernels.constant()), hyper_prior_std=100.0)


def lines(seed, count, rows=8):
    random = np.random.default_rng(seed)
    x, weights = random.normal(size=(count, rows, 4)), 1 + 0.3 * random.normal(size=(count, 1, 4))
    y = np.sum(weights * x, axis=-1) + random.normal(size=(count, 1))
    return pacjax.stack_tasks(list(zip(x, y + 0.3 * random.normal(size=y.shape), strict=True)))


TASKS, NEW = lines(0, 16), lines(1, 100, 16)


def fit(num_steps=3000, tasks=TASKS, **keywords):
    return pacjax.fit(KEY, LEARNER, tasks, ADAM, num_steps, tasks_per_step=2, **keywords)


tuned = functools.cache(fit)


def test_a_prior_that_would_overfit_stops_early_and_covers():
    (state, history), (plain, _) = tuned(), fit(tune=False)
    assert state.step < len(history.objective) < 3000
    ours, theirs = (pacjax.evaluate(KEY, LEARNER, s.shared, NEW, 5) for s in (state, plain))
    assert theirs.coverage.mean < 0.8 < 0.9 < ours.coverage.mean < 0.99
    assert ours.rmse.mean < 0.9 * theirs.rmse.mean
    # The copies change no step of the run on all tasks.
    assert_trees_close(state.shared.params, fit(int(state.step), tune=False)[0].shared.params)


def test_a_paused_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    wanted = tuned()
    fit(250, checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="tune is False here, and True there"):
        fit(checkpoint_dir=tmp_path, tune=False)
    monkeypatch.setattr("pacjax.training.loop.Record", None)
    assert_trees_equal(fit(checkpoint_dir=tmp_path), wanted)


def test_a_mesh_finds_the_same_widths():
    found, wanted = (fit(100, mesh=mesh)[0].shared for mesh in (mesh_of(tasks=4), None))
    assert_trees_close(found.frozen[WIDTHS], wanted.frozen[WIDTHS], 0.01, 0.01)


def test_widths_are_saved_and_reach_the_joint_function(tmp_path):
    state, data = tuned()[0], NEW[0].data
    pacjax.save(tmp_path / "model", LEARNER, state)
    assert_trees_equal(pacjax.load(tmp_path / "model")[1].frozen, state.shared.frozen)
    posterior = LEARNER.adapt(KEY, state.shared, data)
    ours, own = (
        pacjax.joint(LEARNER, posterior._replace(widths=w), data.x) for w in (np.full(1, 3.0), None)
    )
    assert_trees_close((ours.mean, ours.covariance), (own.mean, 9 * own.covariance))


def test_a_start_that_goes_on_to_overfit_its_tasks_gets_wider(tmp_path):
    pacjax.save(tmp_path / "model", LEARNER, tuned()[0])
    start = pacjax.load(tmp_path / "model")[1]
    assert_trees_equal(fit(0, start=start)[0].shared.frozen, start.frozen)
    further = fit(start=start)[0]
    stale = with_widths(further.shared, start.frozen[WIDTHS])
    ours, theirs = (pacjax.evaluate(KEY, LEARNER, s, NEW, 5) for s in (further.shared, stale))
    assert further.step == 3000
    assert theirs.coverage.mean < 0.88 < 0.92 < ours.coverage.mean
    assert ours.log_likelihood.mean > theirs.log_likelihood.mean
    # On tasks that it has not seen, the step is chosen too.
    assert len(fit(100, lines(2, 16), start=start)[1].validation_steps)


def test_long_contexts_get_widths_of_their_own():
    shots = fit(100, lines(3, 4, 120))[0].shared.frozen[WIDTHS].shots
    assert shots.tolist() == [0, 1, 3, 9, 27, 81, 90, 363]


def test_each_output_and_size_of_context_gets_the_width_of_its_errors():
    shots, tasks = np.repeat([1, 9], 4000), np.arange(8000) % 500
    wanted = np.array([[3.0, 0.5], [1.0, 2.0]])
    y = np.random.default_rng(0).normal(size=(8000, 2)) * wanted.repeat(4000, axis=0)
    standard = pacjax.Regression(np.zeros((8000, 2, 1)), np.ones((8000, 2, 1)))
    widths = fit_widths(Outcomes(tasks, shots, y, standard))[0]
    assert_trees_close([widths.at(1), widths.at(9)], list(wanted), 0.05)
    assert fit_widths(Outcomes(tasks, shots, y * np.nan, standard))[0] is None


def test_the_divisor_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(size=(3000, 3))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    found = fit_divisor(scipy.special.log_softmax(4 * logits, axis=1), y)[0]
    assert np.exp(found) == pytest.approx(4, rel=0.15)


def test_a_checkpoint_of_other_defaults_gives_its_learners_call(tmp_path):
    kernel = base.kernels.add(base.kernels.linear())
    earlier = pacjax.pacoh(base.gp(MLP((32,)), kernel))
    pacjax.fit(KEY, earlier, TASKS, ADAM, 1, checkpoint_dir=tmp_path, tune=False)
    with pytest.raises(ValueError, match="Its learner was") as caught:
        fit(checkpoint_dir=tmp_path)
    names = {"pacoh": pacjax.pacoh, "gp": base.gp, "MLP": MLP, **vars(base.kernels)}
    assert eval(str(caught.value).split("Its learner was ")[1][:-1], names).config == earlier.config


def test_the_experiments_linear_head_is_near_the_true_prior_on_twenty_tasks():
    cells = (study.Cell(name, "linear", 20, 40, 0.1) for name in (study.PRIOR, "pacoh-linear-head"))
    rows = study.with_ratios([row for cell in cells for row in study.run(cell)])[3:]
    assert all(0.9 < row["value"] < 1.3 and row["coverage"] > 0.88 for row in rows)


def test_a_run_that_ends_far_from_its_copy_still_covers():
    # With the copy's widths, this unsteady run covers 85% after one row.
    rows = study.run(study.Cell("first-order-maml", "saturating", 1000, 120))
    assert all(0.9 < row["coverage"] < 0.99 for row in rows)
