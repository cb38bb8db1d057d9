"""The shared suite for devices: each kind of learner takes the same steps on any devices.

Plain SGD is used, because Adam would hide a gradient that is wrong by a factor.
"""

import functools

import jax
import numpy as np
import optax
import pytest

import pacjax
from tests.learners import CASES
from tests.meshes import DEVICES, mesh_of
from tests.support import KEY, assert_trees_equal
from tests.test_learners import grouped

SGD = optax.sgd(1e-3, momentum=0.5)
# Six of ten tasks a step, neither of which four devices divide.
TASKS_PER_STEP = 6
STEPS = 4
# Devices and checkpoints are added outside a learner, so one with each kind of machinery will do.
KINDS = (
    *("gohp-gp-svgd", "maml-classifier", "implicit-maml", "gohp-nn", "pacmaml-nn"),
    *("mlap-classifier", "linear-head", "neural-process", "default"),
)
# pmap takes the step that a mesh does: with particles, a custom derivative, or per-task state.
UNDER_PMAP = "gohp-gp-svgd", "implicit-maml", "mlap-classifier"


def fit(name, num_steps=STEPS, **keywords):
    case = CASES[name]
    keywords |= {"tasks_per_step": TASKS_PER_STEP, "tune": False}
    return pacjax.fit(KEY, case.learner, case.tasks, SGD, num_steps, **keywords)


@functools.cache
def on_one_device(name):
    return fit(name, 0)[0], *fit(name)


def assert_same_steps(name, state, objective):
    """Compares the distance moved, which a tolerance on the parameters themselves would drown."""
    start, wanted, history = on_one_device(name)
    np.testing.assert_allclose(objective, history.objective, rtol=1e-3)
    for part in (lambda s: s.shared.params, lambda s: s.local):
        if part(start) is not None:
            first, found, last = (
                np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(part(s))])
                for s in (start, state, wanted)
            )
            assert np.linalg.norm(found - last) < 0.01 * np.linalg.norm(last - first)


@pytest.mark.parametrize("name", grouped(KINDS), scope="class")
class TestLearners:
    def test_a_mesh_takes_the_steps_of_one_device(self, name):
        state, history = fit(name, mesh=mesh_of(tasks=4))
        assert_same_steps(name, state, history.objective)

    def test_a_resumed_run_has_the_bits_of_an_unbroken_one(self, name, tmp_path, monkeypatch):
        wanted = on_one_device(name)[1:]
        fit(name, 1, checkpoint_dir=tmp_path)
        # Starting afresh would give the same bits, so the second call is left no way but to resume.
        monkeypatch.setattr("pacjax.training.loop.Record", None)
        assert_trees_equal(fit(name, checkpoint_dir=tmp_path), wanted)

    def test_the_step_lowers_for_accelerators(self, name):
        case = CASES[name]
        _, step = pacjax.trainer(case.learner, SGD, tasks_per_step=TASKS_PER_STEP)
        export = jax.export.export(jax.jit(step), platforms=["tpu", "cuda"])
        module = export(on_one_device(name)[0], case.tasks).mlir_module()
        assert "xf32>" in module
        assert "f64>" not in module
        assert "callback" not in module


@pytest.mark.parametrize("name", grouped(UNDER_PMAP))
def test_pmap_takes_the_steps_of_one_device(name):
    case, start = CASES[name], on_one_device(name)[0]
    _, step = pacjax.trainer(case.learner, SGD, tasks_per_step=TASKS_PER_STEP, axis_name="tasks")
    mapped = jax.pmap(step, "tasks", in_axes=(0, None), devices=DEVICES)
    state, objective = jax.tree.map(lambda a: np.stack([a] * 4), start), []
    for _ in range(STEPS):
        state, info = jax.device_get(mapped(state, case.tasks))
        objective.append(info.objective[0])
    first, last = (jax.tree.map(lambda a, i=i: a[i], state) for i in (0, 3))
    assert_trees_equal(first, last)
    assert_same_steps(name, last, objective)
