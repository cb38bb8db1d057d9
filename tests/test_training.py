"""The step inside a user's own transformations, early stopping and divergence."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec

import pacjax
from tests.learners import ADAM, CASES, train
from tests.linear import LINEAR, SGD
from tests.support import KEY, assert_trees_close, assert_trees_equal, pairs, toy_tasks

NAME = "pacoh-gp-map"
LEARNER = CASES[NAME].learner
INIT, STEP = pacjax.trainer(LEARNER, ADAM, tasks_per_step=6)


def test_your_own_jit_traces_the_step_once_and_follows_fit():
    traces = []

    @jax.jit
    def step(state, tasks):
        traces.append(None)
        return STEP(state, tasks)

    state, objectives = jax.jit(INIT)(KEY, toy_tasks()), []
    for _ in range(5):
        state, info = step(state, toy_tasks())
        objectives.append(info.objective)
    assert len(traces) == 1
    np.testing.assert_allclose(objectives, train(NAME, num_steps=5)[1].objective, rtol=1e-3)


def test_your_own_scan_under_your_own_vmap_follows_fit():
    def run(key):
        return jax.lax.scan(lambda state, _: STEP(state, tasks), INIT(key, tasks), length=5)[1]

    tasks, keys = toy_tasks(), jax.random.split(KEY)
    wanted = [train(NAME, key, num_steps=5)[1].objective for key in keys]
    np.testing.assert_allclose(jax.jit(jax.vmap(run))(keys).objective, wanted, rtol=1e-3)


def test_early_stopping_returns_the_best_state():
    state, history = train(NAME, num_steps=20_000, validation=toy_tasks(seed=1), patience=300)
    best = history.validation_steps[history.validation_loss.argmin()]
    assert state.step == best
    assert history.validation_steps[-1] == best + 300 < 20_000
    assert_trees_equal(state.shared.params, train(NAME, num_steps=int(best))[0].shared.params)


def test_divergence_names_its_step_and_keeps_the_last_finite_state():
    optimizer = optax.adam(lambda step: jnp.where(step < 130, 1e-2, np.inf))
    with pytest.raises(pacjax.DivergenceError, match=r"step 131.*Lower the learning rate") as error:
        pacjax.fit(KEY, LEARNER, toy_tasks(), optimizer, 500)
    assert_trees_equal(
        error.value.state.shared,
        pacjax.fit(KEY, LEARNER, toy_tasks(), optimizer, 130, tune=False)[0].shared,
    )
    assert len(error.value.history.objective) == 130


def test_the_progress_bar_goes_to_stderr(capsys):
    train(NAME, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "300/300" in err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tasks_per_step": 11}, "only 10 training tasks"),
        ({"num_steps": 1e3}, "whole number"),
        ({"tasks": [([0.0], [0.0])]}, "stack_tasks"),
    ],
)
def test_a_mistake_is_named(keywords, message):
    arguments = {"tasks": toy_tasks(), "optimizer": ADAM, "num_steps": 1, **keywords}
    with pytest.raises((ValueError, TypeError), match=message):
        pacjax.fit(KEY, LEARNER, **arguments)


@pytest.mark.parametrize("tasks_per_step", [1, 3])
def test_a_step_does_not_copy_the_state_of_tasks_outside_its_batch(tasks_per_step):
    tasks = toy_tasks(sizes=[4] * 200)
    learner = pacjax.mlap(pacjax.base.mean_field(pacjax.networks.MLP((24, 24))))
    init, step = pacjax.trainer(learner, ADAM, tasks_per_step=tasks_per_step)
    state = jax.eval_shape(lambda key: init(key, tasks), KEY)
    program = jax.jit(step, donate_argnums=0).lower(state, tasks).compile()
    one_kernel_of_all_tasks = 200 * 24 * 24 * 4
    assert program.memory_analysis().temp_size_in_bytes < one_kernel_of_all_tasks


def test_init_and_step_take_a_list_or_a_batch_for_a_task_set():
    init, step = pacjax.trainer(LINEAR, SGD)
    listed, tasks = pairs(sizes=[3, 5, 4]), toy_tasks(sizes=[3, 5, 4])
    state, batch = init(KEY, tasks), pacjax.sample_batch(KEY, tasks).pad_to_multiple(2)
    for found in init(KEY, listed), jax.jit(init)(KEY, listed), init(KEY, batch):
        assert_trees_close(found, state)
    assert_trees_close(jax.jit(step)(state, listed), jax.jit(step)(state, tasks))
    with pytest.raises(ValueError, match="Call init outside jit"):
        jax.jit(init)(KEY, batch)
    with pytest.raises(ValueError, match=r"Stream\(iterator, sample=tasks\)"):
        init(KEY, iter([listed]))
    assert init(KEY, pacjax.Stream(iter([listed]), 50, tasks)).summary.num_tasks == 50


def test_a_loop_over_a_function_follows_fit():
    def draw(key):
        x = jax.random.normal(key, (4, 2))
        return x, x.sum(axis=1)

    init, step = pacjax.trainer(LINEAR, SGD, tasks_per_step=3)
    found, _ = jax.lax.scan(lambda state, _: step(state, draw), init(KEY, draw), length=5)
    wanted, _ = pacjax.fit(KEY, LINEAR, draw, SGD, 5, tasks_per_step=3)
    assert_trees_close(found.shared.params, wanted.shared.params)


def test_a_forgotten_axis_name_is_refused_and_separate_runs_are_not():
    state = pacjax.trainer(LINEAR, SGD).init(KEY, toy_tasks())
    batch, split = pacjax.sample_batch(KEY, toy_tasks(), 4), PartitionSpec("data")

    def mapped(check_vma=False, own=False, **named):
        def step(state, batch):
            state = jax.lax.pcast(state, "data", to="varying") if own else state
            return pacjax.trainer(LINEAR, SGD, **named).step(state, batch)[1].objective[None]

        specs = {"in_specs": (PartitionSpec(), split), "out_specs": split, "check_vma": check_vma}
        step = jax.shard_map(step, mesh=Mesh(jax.devices(), "data"), **specs)
        return jax.eval_shape(step, state, batch).shape

    for check_vma in True, False:
        with pytest.raises(ValueError, match=r"the axis 'data'.* as axis_name"):
            mapped(check_vma)
    assert mapped(axis_name=()) == mapped(True, own=True) == (4,)


@pytest.mark.parametrize("bound", [pacjax.bounds.nested_kl, pacjax.bounds.nested_catoni])
def test_an_unbounded_loss_in_a_bound_for_a_bounded_one_is_no_divergence(bound):
    def objective(particle, terms, weights, summary):
        seen = {"task_kl": 1.0, "task_size": 9, "hyper_kl": 1.0, "weights": weights}
        return bound(pacjax.bounds.Observed(empirical_risk=terms["risk"], **seen), delta=0.1).value

    with pytest.raises(ValueError, match=r"The risk is .* for a loss in \[0, 1\]"):
        pacjax.fit(KEY, LINEAR._replace(objective=objective), toy_tasks(), SGD, 5)


@pytest.mark.parametrize("max_rows", [None, 3])
def test_certify_refuses_a_state_once_its_step_met_tasks_that_init_did_not(max_rows, tmp_path):
    init, step = pacjax.trainer(LINEAR, SGD)
    own, other, new = (pairs(seed=seed, sizes=[5, 8, 6]) for seed in range(3))
    step, loss = jax.jit(step), pacjax.losses.tolerance(1.0)

    def after(state, *steps):
        for tasks in steps:
            state, _ = step(
                state, pacjax.sample_batch(KEY, pacjax.stack_tasks(tasks), max_rows=max_rows)
            )
        return state

    def certify(learner, shared, **keywords):
        return pacjax.certify(
            KEY, learner, shared, pacjax.stack_tasks(new), 2, loss=loss, **keywords
        )

    start = init(KEY, own)
    known = after(start, own, own[::-1])
    np.testing.assert_array_equal(known.shared.seen, start.shared.seen)
    assert certify(LINEAR, known.shared).num_tasks == 3

    mixed = after(known, [*own[:2], other[2]], own)
    pacjax.save(tmp_path / "model", LINEAR, mixed)
    wrapped = pacjax.gaussian_hyper_posterior(LINEAR, mixed.shared, loss=loss)
    further, _ = pacjax.fit(KEY, LINEAR, pacjax.stack_tasks(own), SGD, 0, start=mixed.shared)
    for model in [
        (LINEAR, mixed.shared),
        (LINEAR, further.shared),
        pacjax.load(tmp_path / "model", LINEAR),
        (wrapped, wrapped.init(KEY, None)[0]),
    ]:
        with pytest.raises(ValueError, match="other tasks than init did"):
            certify(*model)
    assert certify(LINEAR, mixed.shared, assume_unseen=True).num_tasks == 3
