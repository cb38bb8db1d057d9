"""Each shortcut taken for speed gives what the plain computation gives."""

import re
import threading

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pacjax
from benchmarks import speed, workloads
from pacjax.base import kernels
from pacjax.base.variational import Diagonal
from pacjax.evaluation.shapes import size_groups
from pacjax.inference import minimize
from pacjax.meta.offsets import offset_posterior
from pacjax.networks import MLP, Conv4, noise
from pacjax.training.overlap import Overlap
from pacjax.xla import can_overlap, map_leading, one_at_a_time
from tests.support import KEY, assert_trees_close, toy_tasks

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("length", [1, 3])
def test_mapping_equals_vmap(length):
    def function(tree, b):
        return {"product": tree["a"] @ b, "constant": 2.0, "nothing": None}

    arguments = {"a": normal(length, 2, 4)}, normal(length, 4)
    found, wanted = map_leading(function, *arguments), jax.vmap(function)(*arguments)
    assert jax.tree.map(jnp.shape, found) == jax.tree.map(jnp.shape, wanted)
    assert_trees_close(found, wanted)


def test_calls_that_overlap_keep_their_order_and_the_callers_precision(float64):
    calls = [(np.full(1 + i % 2, i + 1e-12),) for i in range(11)]
    found = Overlap()(jax.jit(jnp.negative), calls)
    np.testing.assert_equal([np.asarray(one) for one in found], [-one for (one,) in calls])


def test_programs_that_could_wait_for_each_other_do_not_overlap():
    def can(function):
        return can_overlap(jax.jit(function).lower(np.ones((4, 9, 9))).compile())

    mesh = jax.sharding.Mesh(jax.devices()[:2], "x")
    specs = {"mesh": mesh, "in_specs": jax.P("x"), "out_specs": jax.P()}
    assert can(jnp.sin)
    assert can(one_at_a_time(jnp.linalg.cholesky))
    assert not can(jnp.linalg.cholesky)
    assert not can(lambda x: jax.pure_callback(np.sin, x, x))
    assert not can(jax.shard_map(lambda x: jax.lax.psum(x, "x"), **specs))


def test_mirrored_draws_are_normal_numbers_and_their_opposites():
    half = jax.random.normal(KEY, (3, 7))
    pairs = noise.mirrored(KEY, {"a": np.zeros((2, 3)), "b": np.zeros(())}, 5)
    assert_trees_close(pairs, np.concatenate([half, -half[:2]]))


def test_what_was_compiled_ahead_is_not_compiled_again(caplog):
    # Its own objects, so that no other test has compiled them.
    learner = pacjax.pacoh(pacjax.base.linear_head(MLP((3,))))
    with caplog.at_level("DEBUG", "jax._src.dispatch"):
        pacjax.fit(KEY, learner, toy_tasks(), optax.sgd(0.01), 2)
    compiled = [r for r in caplog.records if "Finished XLA compilation" in r.getMessage()]
    ours = [r for r in compiled if re.search("begin|chunk|episodes", r.getMessage())]
    assert len(ours) == 3
    assert threading.get_ident() not in [r.thread for r in ours]


@pytest.mark.parametrize("columns", [2, 7])
def test_distances_of_few_and_many_columns(columns):
    kernel, x = kernels.squared_exponential(variance=1.0), normal(4, columns)
    wanted = np.exp(-np.square(x[:, None] - x).mean(-1) / 2)
    assert_trees_close(jax.jit(kernel.gram)({"log_variance": 0.0}, x, x), wanted)


@pytest.mark.parametrize("num_steps", [1, 3])
def test_unrolled_steps_have_the_closed_form_and_its_derivative(num_steps):
    curvature, start = np.array([1.0, 3.0], np.float32), normal(2)

    def end(start):
        def loss(key, w):
            return jnp.sum(curvature * w**2) / 2

        return minimize(KEY, loss, start, optax.sgd(0.1), num_steps, unroll=True)

    shrink = (1 - 0.1 * curvature) ** num_steps
    assert "scan" not in str(jax.make_jaxpr(end)(start))
    assert_trees_close(jax.jit(end)(start), shrink * start)
    assert_trees_close(jax.jit(jax.jacrev(end))(start), np.diag(shrink))


def test_conv4_equals_flax_layers_in_the_published_order():
    network, x = Conv4(filters=4, outputs=2, groups=2), normal(2, 18, 17, 1) + 1
    shapes = jax.eval_shape(network.init, KEY, x)["params"]
    params = jax.tree.map(lambda a: 0.5 * normal(*a.shape), shapes)

    def plain(params, x):
        for block in (params[f"block_{i}"] for i in range(4)):
            x = nn.Conv(4, (3, 3), use_bias=False).apply({"params": {"kernel": block["kernel"]}}, x)
            affine = {"scale": jnp.exp(block["log_scale"]), "bias": block["bias"]}
            x = nn.GroupNorm(2, epsilon=1e-5, use_fast_variance=False).apply({"params": affine}, x)
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return x.reshape(len(x), -1)

    found, wanted = (
        jax.jit(jax.value_and_grad(lambda p, body=body: jnp.sin(body(p, x)).sum()))(params)
        for body in (network.body, plain)
    )
    assert np.abs(wanted[1]["block_0"]["kernel"]).max() > 0.01
    assert_trees_close(found, wanted, rtol=1e-3, atol=1e-4)


def test_updating_all_tasks_in_place_equals_gathering_them():
    learner, optimizer = pacjax.mlap(pacjax.base.mean_field(MLP(()))), optax.sgd(0.01, 0.9)
    tasks = toy_tasks()
    first, _ = pacjax.fit(KEY, learner, tasks, optimizer, 2, tune=False)
    found, _ = pacjax.fit(KEY, learner, tasks, optimizer, 1, start=first, tune=False)
    wanted, _ = jax.jit(pacjax.trainer(learner, optimizer).step)(first, tasks)
    assert_trees_close(found, wanted)


def test_an_offset_gives_the_plain_posterior_and_kl_with_their_derivatives():
    task = pacjax.Task(pacjax.Data(np.zeros((2, 1)), np.zeros(2)))
    prior, offset = (Diagonal({"w": normal(3, 2)}, {"w": normal(3, 2)}) for _ in range(2))

    def plain(prior, offset, noise, task):
        posterior = optax.tree.add(prior, offset)
        return posterior, posterior.kl(prior, noise)

    def results(function):
        def loss(*arguments):
            posterior, kl = function(*arguments, task)
            return jnp.sqrt(kl) * optax.tree.norm(posterior)

        second = jax.grad(lambda *a: optax.tree.norm(jax.grad(loss)(*a)), (0, 1))
        return jax.jit(lambda *a: (jax.value_and_grad(loss, (0, 1, 2))(*a), second(*a)))(
            prior, offset, 0.3
        )

    assert_trees_close(results(offset_posterior), results(plain), rtol=1e-4)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_whole_mlp_has_the_gradient_of_its_body_and_head(columns):
    network, x = MLP((4,), outputs=2), normal(5, columns)
    shapes = jax.eval_shape(network.init, KEY, x)["params"]
    params = jax.tree.map(lambda a: normal(*a.shape), shapes)
    found, wanted = (
        jax.jit(jax.value_and_grad(lambda p, x, f=f: jnp.sin(f(p, x)).sum(), (0, 1)))(params, x)
        for f in (
            lambda p, x: network.apply({"params": p}, x),
            lambda p, x: network.body(p, x) @ p["head"]["kernel"] + p["head"]["bias"],
        )
    )
    assert_trees_close(found, wanted)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32])
def test_an_mlp_has_the_same_gradient_on_whole_numbers_as_on_floats(dtype):
    network, x = MLP((4,), outputs=2), np.eye(5, 3)
    shapes = jax.eval_shape(network.init, KEY, x)["params"]
    params = jax.tree.map(lambda a: normal(*a.shape), shapes)
    gradient = jax.jit(jax.grad(lambda p, x: jnp.sin(network.apply({"params": p}, x)).sum()))
    assert_trees_close(gradient(params, x.astype(dtype)), gradient(params, x))


def test_the_benchmark_times_a_step_without_the_set_up(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(speed.time, "perf_counter", lambda: clock[0])

    def run(num_steps):
        clock[0] += 0.3 + 0.002 * num_steps

    contender = speed.Contender(run)
    contender.take_turn(1.0)
    assert contender.figures()["step_ms"] == pytest.approx(2)


def test_the_benchmark_tells_a_wrong_gradient():
    gradient = {"a": np.array([3.0]), "b": np.array([4.0])}
    point = workloads.Point(None, gradient, gradient, None, None, None, None)
    assert point.error(gradient) == 0
    assert point.error(gradient | {"a": np.array([2.0])}) == pytest.approx(0.2)


def test_small_tasks_share_a_compiled_shape_only_while_padding_them_is_cheap():
    def count(small, large):
        sizes = np.array([*small, large])
        return len(list(size_groups(sizes, sizes)))

    assert count([1, 5, 20] * 100, 50) == 1
    assert count([5] * 100_000, 50) == 2
    assert count([5] * 10, 5000) == 2
