"""Tasks from a function of a key, and from an iterator."""

import itertools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pacjax
from pacjax.data.streams import pad_steps
from pacjax.training import prefetch
from tests.linear import LINEAR, SGD, WITH_STATE
from tests.meshes import mesh_of
from tests.support import KEY, assert_trees_close, assert_trees_equal, find_seen, pairs, toy_tasks

MESH = mesh_of(tasks=4)
SLOPES = np.array([2.0, -1.0], np.float32)


def one_task(key, slopes=SLOPES):
    x = jax.random.normal(key, (6, 2))
    return x, x @ slopes


def five_tasks(key):
    return pacjax.TaskSet.from_arrays(*jax.vmap(one_task)(jax.random.split(key, 5)))


def items(first=0):
    """Ragged tasks, and at times fewer of them."""
    for seed in itertools.count(first):
        yield pairs(seed=seed, sizes=[8, 1, 6, 4, 7, 3][: 6 - seed % 3])


SOURCES = {
    "one task": lambda: (one_task, {"tasks_per_step": 6}),
    "a task set": lambda: (five_tasks, {}),
    "an iterator": lambda: (items(), {"max_rows": 5}),
}


def fit(source, num_steps=130, optimizer=SGD, **keywords):
    tasks, own = SOURCES[source]() if isinstance(source, str) else (source, {})
    return pacjax.fit(KEY, LINEAR, tasks, optimizer, num_steps, **own, **keywords)


@pytest.mark.parametrize("source", ["one task", "a task set"])
def test_a_function_gives_fresh_tasks_to_learn_from(source):
    state, history = fit(source)
    np.testing.assert_allclose(state.shared.params["weights"], [SLOPES] * 3, atol=0.25)
    assert state.summary.num_tasks == 1000
    assert len(history.objective) == 130


@pytest.mark.parametrize("source", SOURCES)
def test_a_mesh_gives_the_run_of_one_device(source):
    assert_trees_close(fit(source, mesh=MESH), fit(source))


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("pause", [100, 113])
def test_a_resumed_stream_goes_on_where_it_was(source, pause, tmp_path, monkeypatch):
    wanted = fit(source)
    fit(source, pause, checkpoint_dir=tmp_path)
    monkeypatch.setattr("pacjax.training.loop.Record", None)
    assert_trees_equal(fit(source, checkpoint_dir=tmp_path), wanted)


def test_an_iterator_takes_the_steps_of_a_loop_by_hand(monkeypatch):
    # Blocks of a few steps, as large items get.
    monkeypatch.setattr(prefetch, "BLOCK_STEPS", 7)
    steps = [toy_tasks(seed=seed) for seed in range(20)]
    stream = pacjax.Stream(steps, num_tasks=10, sample=steps[0])
    init, step = pacjax.trainer(LINEAR, SGD)
    state, step = init(KEY, steps[0]), jax.jit(step)
    for tasks in steps:
        state, _ = step(state, tasks)
    assert_trees_close(fit(stream, 20)[0].shared.params, state.shared.params)


def test_a_partial_passes_its_arrays_as_arguments(caplog):
    def scaled(slopes, key):
        return one_task(key, slopes)

    first, second = (jax.tree_util.Partial(scaled, sign * SLOPES) for sign in (1, -1))
    fit(first, tasks_per_step=6)
    with jax.log_compiles():
        state, _ = fit(second, tasks_per_step=6)
    assert "Compiling" not in caplog.text
    np.testing.assert_allclose(state.shared.params["weights"], [-SLOPES] * 3, atol=0.25)


def test_the_next_block_is_read_while_the_loop_works():
    ahead, waits = threading.Event(), []

    def watched():
        for index, item in enumerate(items()):
            if index == 199:
                ahead.set()
            yield item

    fit(watched(), 200, max_rows=5, callback=lambda _: waits.append(ahead.wait(30)))
    assert waits == [True, True]


def test_the_model_remembers_the_tasks_of_an_iterator(monkeypatch):
    used, unused = (pacjax.stack_tasks(next(items(i))) for i in (129, 130))
    seen = fit("an iterator")[0].shared.seen
    assert len(find_seen(used, seen)) == len(used)
    assert len(find_seen(unused, seen)) == 0
    monkeypatch.setattr(prefetch, "MAX_REMEMBERED_TASKS", 300)
    with pytest.warns(UserWarning, match="remembers only"):
        fit("an iterator")


def test_a_large_task_gives_a_random_subsample_in_order():
    tasks = pacjax.stack_tasks([(np.arange(50.0), np.arange(50.0))])
    batch = pad_steps([0], [tasks] * 400, (400, 1), [5])
    rows = batch.task.data.y[:, 0]
    assert (np.diff(rows) > 0).all()
    assert (batch.task.full_size == 50).all()
    assert np.bincount(rows.astype(int).ravel(), minlength=50).min() > 15


def test_an_iterator_that_ends_early_keeps_its_steps():
    with pytest.warns(UserWarning, match="ended after 130 of 500 steps"):
        found = fit(itertools.islice(items(), 130), 500, max_rows=5)
    assert_trees_equal(found, fit("an iterator"))


def test_divergence_is_found_in_a_stream():
    optimizer = optax.sgd(lambda count: jnp.where(count == 99, 1e30, 0.01))
    with pytest.raises(pacjax.DivergenceError) as caught:
        fit("an iterator", optimizer=optimizer)
    assert caught.value.step == 100
    sound, _ = fit("an iterator", 99, optimizer)
    assert_trees_equal(caught.value.state.shared.params, sound.shared.params)


def test_a_checkpoint_of_another_stream_is_refused(tmp_path):
    fit("an iterator", 110, checkpoint_dir=tmp_path / "a")
    later_differs = itertools.chain(itertools.islice(items(), 105), items(500))
    with pytest.raises(ValueError, match="the stream's first 110 items"):
        fit(later_differs, max_rows=5, checkpoint_dir=tmp_path / "a")
    fit("one task", 5, checkpoint_dir=tmp_path / "b")
    with pytest.raises(ValueError, match=r"tasks\.mean \|y\|"):
        fit(lambda key: one_task(key, 2 * SLOPES), tasks_per_step=6, checkpoint_dir=tmp_path / "b")


def spoiled(item):
    return itertools.chain(itertools.islice(items(), 50), [item])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: iter([]), "The iterator is empty"),
        (lambda: spoiled(pairs()), "Item 50 of the stream has 10 tasks"),
        (lambda: spoiled([([[1.0]], [1.0])]), r"Item 50 of the stream has rows of x \(1,\)"),
        (lambda: spoiled([([[1.0, np.nan]], [1.0])]), "Item 50 .* Task 0: x is nan"),
        (lambda: spoiled(3), "Item 50 of the stream should be"),
        (lambda: one_task, "Say with tasks_per_step"),
        (lambda: lambda key: np.asarray(one_task(key)[0]), "JAX cannot trace it"),
        (lambda: lambda key: {"x": key}, "returned a dict"),
        (lambda: pacjax.Stream(3), "cannot read a int"),
    ],
)
def test_bad_streams_are_refused(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(source())


def test_a_stream_cannot_serve_a_learner_with_per_task_state():
    with pytest.raises(ValueError, match="a stream's tasks never return"):
        pacjax.fit(KEY, WITH_STATE, five_tasks, SGD, 10)
