"""Scoring many tasks, on one device and on several."""

import jax
import numpy as np
import pytest

import pacjax
from pacjax.data import summarize
from tests.learners import CASES
from tests.meshes import mesh_of
from tests.support import KEY, assert_trees_close, toy_tasks

LEARNER = CASES["maml"].learner


@pytest.fixture(scope="module")
def shared():
    return jax.jit(LEARNER.init)(KEY, summarize(toy_tasks()))[0]


@pytest.mark.parametrize("axes", [{"tasks": 4}, {"particles": 2, "tasks": 2}])
def test_a_mesh_changes_no_score(shared, axes):
    # MAML, because a gradient of its inner loop could be summed over devices.
    mesh = mesh_of(**axes)
    alone, spread = (
        pacjax.evaluate(KEY, LEARNER, shared, toy_tasks(), shots=3, mesh=m) for m in (None, mesh)
    )
    assert alone.num_tasks == spread.num_tasks == 9
    assert_trees_close(spread.rmse.per_task, alone.rmse.per_task)
    assert_trees_close(spread.log_likelihood.per_task, alone.log_likelihood.per_task)


def test_ten_thousand_ragged_tasks_need_few_compilations(shared, caplog):
    sizes = np.clip(np.random.default_rng(0).lognormal(2, 1, 10_000), 2, 1000).astype(int)
    episodes = pacjax.split_tasks(KEY, toy_tasks(sizes=sizes), None)
    with jax.log_compiles():
        prediction = pacjax.predict_tasks(KEY, LEARNER, shared, episodes)
    assert 1 <= caplog.text.count("Compiling") <= 4
    index = int(sizes.argmax())
    task, (start, end) = episodes[index], episodes.query.offsets[index : index + 2]
    alone = LEARNER.predict(LEARNER.adapt(KEY, shared, task.data), task.query.x)
    assert_trees_close(prediction.mean[start:end], alone.mean)


def test_devices_in_place_of_a_mesh_are_refused(shared):
    episodes = pacjax.split_tasks(KEY, toy_tasks(), 2)
    with pytest.raises(TypeError, match="`mesh` is a list"):
        pacjax.predict_tasks(KEY, LEARNER, shared, episodes, mesh=jax.devices())
