"""One step, the same on any devices. `test_learners_on_devices` checks it on real learners."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, PartitionSpec

import pacjax
from pacjax.data import summarize
from pacjax.data.devices import standard_mesh
from pacjax.data.sampling import most_in_range, sample_indices
from pacjax.training.chunks import compile_chunk
from pacjax.training.feeds import ShardFeed
from tests.linear import SGD, WITH_STATE
from tests.meshes import DEVICES, mesh_of
from tests.support import KEY, assert_trees_close, toy_tasks

TASKS = toy_tasks()
MESH = mesh_of(tasks=4)


def fit(tasks=TASKS, optimizer=SGD, **keywords):
    return pacjax.fit(KEY, WITH_STATE, tasks, optimizer, 20, **keywords)


@functools.cache
def on_one_device():
    return fit(tasks_per_step=6)


@pytest.mark.parametrize(
    "axes", [{"tasks": 4}, {"tasks": 1}, {"particles": 2, "tasks": 2}, {"particles": 4}], ids=str
)
def test_any_mesh_gives_the_run_of_one_device(axes):
    mesh = mesh_of(**axes)
    assert_trees_close(fit(tasks_per_step=6, mesh=mesh), on_one_device())


@pytest.mark.parametrize(
    ("tasks", "keywords"),
    [
        (TASKS[:3], {}),
        (pacjax.split_tasks(KEY, toy_tasks(sizes=[9, 300, *[5] * 35]), 2), {"tasks_per_step": 5}),
        (TASKS, {"max_rows": 3, "validation": toy_tasks(seed=1)}),
    ],
    ids=["fewer tasks than devices", "queries and a huge task", "validation"],
)
def test_awkward_task_sets_give_the_run_of_one_device(tasks, keywords):
    assert_trees_close(fit(tasks, mesh=MESH, **keywords), fit(tasks, **keywords))


def test_an_optimiser_may_couple_the_particles_and_keep_a_key():
    noise = optax.add_noise(0.01, 0.5, jax.random.key(1))
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), noise, SGD)
    mesh = Mesh(np.reshape(DEVICES, (2, 2)), ("tasks", "particles"))
    alone, spread = (fit(optimizer=optimizer, mesh=m)[0] for m in (None, mesh))
    assert_trees_close((spread.shared, spread.local), (alone.shared, alone.local))


def test_a_step_on_a_mesh_follows_the_gradient_of_the_whole_objective():
    quiet = WITH_STATE._replace(task_terms=lambda _, *rest: WITH_STATE.task_terms(KEY, *rest))
    optimizer = optax.sgd(1.0)
    before, after = (pacjax.fit(KEY, quiet, TASKS, optimizer, n, mesh=MESH)[0] for n in (0, 1))
    batch = pacjax.sample_batch(KEY, TASKS)

    def objective(params, local):
        particle = pacjax.Shared(params, before.shared.frozen)
        terms = jax.vmap(quiet.task_terms, (None, None, 0, 0))(KEY, particle, local, batch.task)
        return quiet.objective(particle, terms, batch.weights, before.summary)

    each = jax.jit(jax.vmap(jax.grad(objective, (0, 1)), (0, None)))
    shared, local = each(before.shared.params, before.local)
    wanted = quiet.precondition.update(shared, (), None)[0]["weights"], local.mean(axis=0)
    moved = before.shared.params["weights"] - after.shared.params["weights"], -after.local
    assert_trees_close(moved, wanted)


@pytest.mark.parametrize("how", ["pmap", "vmap", "shard_map", "shard_map without check_vma"])
def test_the_step_is_right_inside_your_own_map(how):
    init, alone = pacjax.trainer(WITH_STATE, SGD)
    _, step = pacjax.trainer(WITH_STATE, SGD, axis_name="tasks")
    state, batch = jax.jit(init)(KEY, TASKS), pacjax.sample_batch(KEY, TASKS, 7)
    padded = batch.pad_to_multiple(4)
    if how.startswith("shard_map"):
        mapped = jax.shard_map(
            step,
            mesh=Mesh(DEVICES, ("tasks",)),
            in_specs=(PartitionSpec(), PartitionSpec("tasks")),
            out_specs=PartitionSpec(),
            check_vma=how == "shard_map",
        )
        found = jax.jit(mapped)(state, padded)
    else:
        transform = functools.partial(jax.pmap, devices=DEVICES) if how == "pmap" else jax.vmap
        mapped = transform(step, axis_name="tasks", in_axes=(None, 0))
        split = jax.tree.map(lambda a: a.reshape(4, 2, *a.shape[1:]), padded)
        copies = (jax.jit(mapped) if how == "vmap" else mapped)(state, split)
        found = jax.tree.map(lambda a: np.asarray(a)[2], copies)
    assert_trees_close(found, jax.jit(alone)(state, batch))


def test_rows_and_per_task_state_never_leave_their_device():
    def wide_init(key, summary):
        return WITH_STATE.init(key, summary)[0], jnp.zeros((summary.num_tasks, 500))

    def wide_terms(key, particle, local, task):
        return WITH_STATE.task_terms(key, particle, local.mean(), task)

    learner = WITH_STATE._replace(init=wide_init, task_terms=wide_terms)
    tasks, mesh = toy_tasks(sizes=[100] * 40), standard_mesh(MESH)
    feed = ShardFeed(tasks, 8, None, mesh)
    state = feed.place(pacjax.fit(KEY, learner, tasks, SGD, 0)[0])
    inputs = feed.inputs(0)[0]
    assert state.local.addressable_shards[0].data.shape == (10, 500)
    assert inputs.split.tasks.data.x.addressable_shards[0].data.shape == (1, 1000, 2)
    program = compile_chunk(learner, SGD, feed.draw, mesh).lower(state, inputs, 1).compile()
    kinds = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"
    sent = " ".join(re.findall(rf"= (.*) (?:{kinds})(?:-start)?\(", program.as_text()))
    sizes = [np.prod(list(map(int, s.split(",")))) for s in re.findall(r"\[([\d,]+)\]", sent)]
    assert 0 < max(sizes) < 100


def test_a_device_always_has_room_for_its_part_of_a_draw():
    keys = jax.random.split(KEY, 500)
    draw = jax.jit(jax.vmap(sample_indices, (0, None, None)), static_argnums=2)
    for count in (1, 6, 10):
        for size in (10, 11, 19, 37, 100):
            drawn = np.asarray(draw(keys, size, count))
            for width in (1, 2, 3, size // 4, size // 2, size):
                inside = ((drawn >= size - width).sum(axis=1)).max()
                assert inside <= most_in_range(size, count, width)


def test_the_host_and_a_compiled_program_summarise_alike():
    tasks = pacjax.split_tasks(KEY, TASKS, 2)
    x = np.concatenate([part.x for part in tasks.parts])
    assert_trees_close(summarize(tasks), jax.jit(summarize)(tasks))
    assert_trees_close((summarize(tasks).x_mean, summarize(tasks).x_std), (x.mean(0), x.std(0)))


def test_divergence_on_a_mesh_keeps_the_last_finite_state():
    optimizer, errors = optax.sgd(30.0), []
    for mesh in (None, MESH):
        with pytest.raises(pacjax.DivergenceError) as caught:
            fit(optimizer=optimizer, mesh=mesh)
        errors.append(caught.value)
    assert errors[0].step == errors[1].step > 1
    assert_trees_close(errors[1].state, errors[0].state, rtol=1e-2)
