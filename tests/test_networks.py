"""The shipped networks, the user's own, their losses, and the settings that are refused."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.signal

import pacjax
from pacjax import base
from pacjax.data import summarize
from pacjax.networks import MLP, Conv4, Network, as_network, conv
from pacjax.networks.masks import select
from tests.learners import ADAM, CASES, NETWORK, POINT
from tests.support import KEY, assert_trees_close, pairs, toy_tasks

RNG = np.random.default_rng(0)


def init(learner, tasks=None):
    """Traced only, which is when a network is checked."""
    return jax.eval_shape(lambda: learner.init(KEY, summarize(tasks or toy_tasks()))[0])


@pytest.fixture
def nnx():
    # Some pairs of releases cannot import it, such as flax 0.12.12 with jax 0.12.2.
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


@pytest.fixture
def nnx_class(nnx):
    class WithBatchNorm(nnx.Module):
        def __init__(self, rngs):
            self.first, self.head = nnx.Linear(2, 8, rngs=rngs), nnx.Linear(8, 1, rngs=rngs)
            self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.head(self.dropout(nnx.tanh(self.norm(self.first(x)))))

    return WithBatchNorm


def init_pair(key, x):
    return [jax.random.normal(key, (x.shape[1], 8)), jnp.zeros(8), jnp.zeros(())]


def apply_pair(params, x):
    return jnp.tanh(x @ params[0]) @ params[1] + params[2]


@pytest.mark.parametrize("kind", ["nnx", "pair"])
def test_a_users_network_and_loss_learn_and_load(kind, request, tmp_path):
    network = request.getfixturevalue("nnx_class") if kind == "nnx" else (init_pair, apply_pair)
    loss = base.custom_loss(lambda outputs, y: optax.huber_loss(outputs, y).sum(axis=-1))
    learner = pacjax.maml(base.point(network, loss), inner_steps=1, inner_rate=0.1)
    state, history = pacjax.fit(KEY, learner, toy_tasks(), ADAM, 500, tune=False)
    assert history.objective[-50:].mean() < 0.2 * history.objective[0]

    pacjax.save(tmp_path / "model", learner, state)
    with pytest.raises(ValueError, match="part of your own"):
        pacjax.load(tmp_path / "model")
    _, shared = pacjax.load(tmp_path / "model", learner)
    metrics = pacjax.evaluate(KEY, learner, shared, toy_tasks(seed=1, sizes=[20] * 20), shots=4)
    # The loss knows of no noise, yet the intervals have about the right width.
    assert 0.8 < metrics.coverage.mean < 0.995


def test_an_nnx_module_starts_at_its_own_weights_and_is_left_as_it_was(nnx, nnx_class):
    module = nnx_class(nnx.Rngs(0))
    params = as_network(module).init(KEY, np.zeros((1, 2)), 1)
    np.testing.assert_array_equal(params["head"]["kernel"], module.head.kernel[...])
    assert not module.norm.use_running_average


class LinenBatchNorm(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(nn.BatchNorm(use_running_average=False)(x))


@pytest.mark.parametrize(
    "network", [LinenBatchNorm(), (init_pair, lambda p, x: apply_pair(p, x - x.mean(axis=0)))]
)
def test_statistics_of_the_batch_are_refused(network):
    with pytest.raises(ValueError, match="LayerNorm or GroupNorm"):
        init(pacjax.maml(base.point(network)))


@pytest.mark.parametrize("convolve", [conv.convolve, conv._convolve_native])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_convolution_is_scipys(convolve, channels):
    x, kernel = RNG.normal(size=(2, 5, 6, channels)), RNG.normal(size=(3, 3, channels, 4))
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    wanted = [scipy.signal.correlate(padded, kernel[None, ..., i], "valid") for i in range(4)]
    assert_trees_close(jax.jit(convolve)(x, kernel), np.concatenate(wanted, axis=-1))


def test_conv4_equals_the_same_network_of_flax_layers():
    network, x = Conv4(filters=4, outputs=3, groups=2), RNG.normal(size=(2, 18, 35, 1))
    shapes = jax.eval_shape(network.init, KEY, x)
    variables = jax.tree.map(lambda leaf: RNG.normal(size=leaf.shape), shapes)

    def of_flax_layers(params, x):
        for block in (params[f"block_{i}"] for i in range(4)):
            x = nn.Conv(4, (3, 3), use_bias=False).apply({"params": {"kernel": block["kernel"]}}, x)
            affine = {"scale": jnp.exp(block["log_scale"]), "bias": block["bias"]}
            x = nn.GroupNorm(2, epsilon=1e-5).apply({"params": affine}, x)
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2))
        return nn.Dense(3).apply({"params": params["head"]}, x.reshape(len(x), -1))

    wanted = jax.jit(of_flax_layers)(variables["params"], x)
    assert_trees_close(jax.jit(network.apply)(variables, x), wanted, atol=1e-4)


def test_conv4_meta_learns_images_whose_labels_change_between_tasks(tmp_path):
    stripes = np.tile([1.0, 1.0, -1.0, -1.0], (16, 4))

    def task():
        kind = np.tile([0, 1], 3)
        x = np.stack([stripes, stripes.T])[kind, ..., None] + RNG.normal(size=(6, 16, 16, 1))
        y = kind ^ RNG.integers(2)
        return pacjax.Task(pacjax.Data(x[:2], y[:2]), pacjax.Data(x[2:], y[2:]))

    point = base.point(Conv4(filters=4, groups=1), base.cross_entropy(), adapted="head")
    learner = pacjax.maml(point, inner_steps=1, inner_rate=0.5)
    tasks = pacjax.stack_tasks([task() for _ in range(40)])
    state, history = pacjax.fit(KEY, learner, tasks, ADAM, 100, tasks_per_step=2, tune=False)
    assert history.objective[0] > 0.5 > 0.1 > history.objective[-10:].mean()
    pacjax.save(tmp_path / "model", learner, state)
    assert pacjax.load(tmp_path / "model")[0].config == learner.config


def test_computing_a_fixed_body_once_changes_no_gradient():
    (x, y), *_ = pairs(sizes=[6])
    plain = Network(*as_network(NETWORK)[:2])

    def gradient(network):
        learner = pacjax.maml(base.point(network, adapted="head"))
        shared, _ = learner.init(KEY, summarize(toy_tasks()))

        def loss(params):
            particle = pacjax.Shared(params, shared.frozen)
            return learner.task_terms(KEY, particle, None, pacjax.Task(pacjax.Data(x, y)))[
                "query_loss"
            ]

        return jax.grad(loss)(jax.tree.map(lambda a: a[0], shared.params))

    once, every_step = jax.jit(lambda: (gradient(NETWORK), gradient(plain)))()
    assert np.any(once["weights"]["layer_0"]["kernel"])
    assert_trees_close(once, every_step)


@pytest.mark.parametrize(
    ("mask", "wanted"),
    [
        ("head", [3, 4]),
        (("bias", "body/layer_1"), [1, 3]),
        (lambda weights: {"body": True, "head": False}, [1, 2]),
    ],
)
def test_a_mask_chooses_by_name_or_by_function(mask, wanted):
    body = {"layer_1": {"kernel": 1}, "layer_10": {"kernel": 2}}
    assert jax.tree.leaves(select({"body": body, "head": {"bias": 3, "kernel": 4}}, mask)) == wanted


def test_an_optax_inner_optimizer_is_saved_by_name(tmp_path):
    momentum = functools.partial(optax.sgd, momentum=0.9)
    learner = pacjax.reptile(base.point(NETWORK, adapted=("head",)), inner_optimizer=momentum)
    pacjax.save(
        tmp_path / "model", learner, pacjax.fit(KEY, learner, toy_tasks(), ADAM, 0, tune=False)[0]
    )
    found = pacjax.load(tmp_path / "model")[0].config["arguments"]["inner_optimizer"]
    assert found == {"function": "optax.sgd", "arguments": {"momentum": 0.9}}


def zeros(learner, kind="regression"):
    shapes = init(learner, toy_tasks(kind))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_context_label_that_is_no_class_is_refused(label):
    learner = CASES["maml-classifier"].learner
    data = pacjax.Data(np.zeros((2, 2)), np.array([0, label]))
    with pytest.raises(ValueError, match=f"y is {label} in row 1.*0 to 2"):
        learner.adapt(KEY, zeros(learner, "classification"), data)


def trace_step(point):
    init, step = pacjax.trainer(pacjax.maml(point), ADAM)
    jax.eval_shape(lambda: step(init(KEY, toy_tasks()), toy_tasks()))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: pacjax.maml(POINT, inner_optimizer=ADAM), TypeError, "function of the learning"),
        (lambda: pacjax.reptile(base.gp()), TypeError, r"base.point\(\)"),
        (lambda: pacjax.pacmaml(POINT), TypeError, "first_order"),
        (lambda: pacjax.bmaml(POINT, leader_steps=0), ValueError, "leader_steps=0"),
        (lambda: pacjax.implicit_maml(POINT, strength=0), ValueError, "strength=0"),
        (lambda: pacjax.mlap(base.mean_field(), "catoni"), TypeError, "guan_lu_catoni"),
        (lambda: base.point("mlp"), TypeError, "not a network"),
        (lambda: base.point(MLP), TypeError, "not a network"),
        (lambda: base.point(NETWORK, optax.l2_loss), TypeError, "custom_loss"),
        (lambda: trace_step(base.point(adapted="top")), ValueError, "names 'top'.*head/kernel"),
        (lambda: trace_step(base.point(adapted=())), ValueError, "chooses no weights"),
        (lambda: trace_step(base.point(Conv4())), ValueError, "height, width, channels"),
        (lambda: trace_step(base.point(MLP(outputs=2))), ValueError, "last layer"),
        (
            lambda: trace_step(base.point(NETWORK, base.custom_loss(optax.l2_loss))),
            ValueError,
            "one value for each row",
        ),
    ],
)
def test_a_mistake_is_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
