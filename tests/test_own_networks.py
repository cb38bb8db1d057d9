"""Users' networks with dropout and fixed state, and what a saved model knows of their code."""

import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pacjax
from pacjax import base
from pacjax.data import summarize
from pacjax.data.inputs import Supplied
from pacjax.networks import as_network
from pacjax.storage import model_file
from tests.support import DATA, KEY, assert_trees_close, assert_trees_equal, pairs, toy_tasks

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

TASKS, SGD = toy_tasks(), optax.sgd(0.1)
X, Y = pairs(seed=3, sizes=[6])[0]


class Nnx(nnx.Module):
    def __init__(self, shift=0.0, activation=jnp.tanh):
        rngs = nnx.Rngs(0)
        self.norm, self.head = nnx.BatchNorm(2, rngs=rngs), nnx.Linear(2, 1, rngs=rngs)
        self.norm.mean[...] += shift
        self.activation = activation

    def __call__(self, x):
        return self.head(self.activation(self.norm(x)))


class Linen(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train)(x)
        return nn.Dense(1, name="head")(nn.Dropout(0.5, deterministic=not train)(x))


def with_shift(kind, shift):
    if kind == "nnx":
        return Nnx(shift)
    variables = Linen().init(KEY, X, False)
    variables["batch_stats"]["BatchNorm_0"]["mean"] += shift
    return as_network(Linen(), variables=variables, dropout=True)


def maml(network):
    return pacjax.maml(base.point(network), inner_steps=1)


def mean_of(learner, shared):
    return learner.predict(learner.adapt(KEY, shared, pacjax.Data(X[:4], Y[:4])), X[4:]).mean


@pytest.mark.parametrize(
    ("kind", "build"),
    [
        ("nnx", maml),
        (
            "linen",
            lambda net: pacjax.pacoh(base.gp(None, base.kernels.add(base.kernels.deep(net)))),
        ),
    ],
)
def test_batch_statistics_stay_fixed_and_are_saved(kind, build, tmp_path):
    learner, fresh = build(with_shift(kind, 0.75)), build(with_shift(kind, 0.0))
    state, _ = pacjax.fit(KEY, learner, TASKS, optax.adamw(0.01, weight_decay=1), 5)
    assert_trees_equal(
        jax.tree.leaves(state.shared.frozen["network"]), [np.full(2, 0.75), np.ones(2)]
    )
    pacjax.save(tmp_path / "model", learner, state)
    found = mean_of(*pacjax.load(tmp_path / "model", fresh))
    assert_trees_close(found, mean_of(learner, state.shared))
    zeros = optax.tree.zeros_like(state.shared.frozen["network"])
    without = state.shared._replace(frozen=state.shared.frozen | {"network": zeros})
    assert not np.allclose(found, mean_of(learner, without), atol=1e-3)


def test_a_network_whose_code_has_changed_is_refused(tmp_path):
    learner, changed = maml(Nnx()), maml(Nnx(activation=jax.nn.soft_sign))
    state, _ = pacjax.fit(KEY, learner, TASKS, SGD, 0)
    pacjax.save(tmp_path / "model", learner, state)
    with pytest.raises(ValueError, match=r"has changed.*check=False"):
        pacjax.load(tmp_path / "model", changed)
    assert_trees_equal(
        pacjax.load(tmp_path / "model", changed, check=False)[1][:2], state.shared[:2]
    )
    with jax.enable_x64(True):
        pacjax.load(tmp_path / "model", learner)


def test_files_of_version_1_take_the_statistics_from_the_learner(tmp_path):
    # Written by pacjax 0.1 after 10 steps of this run, as is the prediction.
    learner = maml(Nnx(0.75))
    found = mean_of(*pacjax.load(DATA / "own-network-v1.safetensors", learner))
    assert_trees_close(found, np.loadtxt(DATA / "own-network-v1.csv"))
    shutil.copytree(DATA / "own-network-checkpoint-v1", tmp_path, dirs_exist_ok=True)
    state, _ = pacjax.fit(KEY, learner, TASKS, optax.sgd(0.0), 11, checkpoint_dir=tmp_path)
    assert_trees_close(mean_of(learner, state.shared), found)


class NnxDropout(nnx.Module):
    def __init__(self, rngs):
        self.gain, self.dropout = nnx.Param(jnp.ones(())), nnx.Dropout(0.25, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.gain * x)


class LinenDropout(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic):
        x = nn.BatchNorm(use_running_average=deterministic, epsilon=0)(x)
        return nn.Dropout(0.25)(x, deterministic)


class NnxWithMode(NnxDropout):
    def __init__(self, rngs):
        super().__init__(rngs)
        self.norm = nnx.BatchNorm(1, epsilon=0, rngs=rngs)

    def __call__(self, x, train=False, rngs=None):
        x = self.norm(x, use_running_average=not train)
        return self.dropout(x, deterministic=rngs is None, rngs=rngs)


class LinenWithField(nn.Module):
    deterministic: bool | None = None

    @nn.compact
    def __call__(self, x, deterministic=None):
        deterministic = nn.merge_param("deterministic", self.deterministic, deterministic)
        return nn.Dropout(0.25)(self.param("gain", nn.initializers.ones, ()) * x, deterministic)


def apply_dropout(gain, x, key):
    return gain * x * (1 if key is None else jax.random.bernoulli(key, 0.75, x.shape) / 0.75)


@pytest.mark.filterwarnings("error:`dropout=True` has no effect")
@pytest.mark.parametrize(
    "network",
    [
        NnxDropout,
        NnxWithMode,
        LinenDropout(),
        LinenWithField(deterministic=True),
        (lambda *_: jnp.ones(()), apply_dropout),
    ],
)
def test_dropout_acts_in_training_alone_and_follows_the_key(network):
    point = base.point(as_network(network, dropout=True), standardize=False)
    seen = {}

    def outputs(name, particle, data):
        seen[name] = point.predict(particle.params, point.start(particle.params), data.x).mean[:, 0]

    learner = pacjax.recipe(
        point,
        task_terms=lambda key, particle, _, task: outputs("training", particle, task.data),
        objective=None,
        adapt=lambda key, particle, data: point.start(particle.params),
    )
    ones = pacjax.Data(np.ones((2000, 1)), np.zeros(2000))
    shared, _ = learner.init(KEY, summarize(pacjax.stack_tasks([ones])))
    particle = shared._replace(params=jax.tree.map(lambda a: a[0], shared.params))

    @jax.jit
    def training(key, mask):
        learner.task_terms(key, particle, None, pacjax.Task(ones._replace(mask=mask)))
        return seen["training"]

    rows = np.arange(2000)
    found = training(KEY, rows >= 0)
    assert_trees_close(np.unique(found), np.array([0, 1 / 0.75]))
    assert abs(np.mean(found == 0) - 0.25) < 0.04
    assert abs(np.mean(found != training(jax.random.key(1), rows >= 0)) - 0.375) < 0.04
    assert_trees_equal(training(KEY, rows % 2 == 1)[1::2], found[:1000])
    assert_trees_close(learner.predict(learner.adapt(KEY, shared, ones), ones.x).mean, 1.0)


def test_dropout_that_never_gets_its_mode_is_pointed_out():
    class Renamed(nn.Module):
        @nn.compact
        def __call__(self, x, is_training=False):
            return nn.Dropout(0.5, deterministic=not is_training)(nn.Dense(1)(x))

    with pytest.warns(UserWarning, match="has no effect.*name its mode `train`"):
        as_network(Renamed(), dropout=True).init(KEY, X, 1)


def test_statistics_that_training_mode_would_move_are_refused():
    class Centred(nnx.Module):
        def __init__(self):
            self.mean = nnx.BatchStat(jnp.zeros(2))

        def __call__(self, x, train):
            if train:
                self.mean[...] = x.mean(axis=0)
            return x - self.mean[...]

    network = as_network(Centred(), dropout=True)
    x = Supplied(X, jax.random.split(KEY, len(X)), network.needs.state)
    with pytest.raises(ValueError, match="changes its own state"):
        network.apply({}, x)


def test_version_1_keeps_what_a_learner_itself_froze_under_the_name_network(tmp_path, monkeypatch):
    inner = maml(Nnx())

    def init(key, summary):
        shared, local = inner.init(key, summary)
        drawn = optax.tree.random_like(key, shared.frozen["network"], jax.random.uniform)
        return shared._replace(frozen=shared.frozen | {"network": drawn}), local

    learner = inner._replace(init=init)
    state, _ = pacjax.fit(jax.random.key(1), learner, TASKS, SGD, 0)
    state = state._replace(shared=state.shared._replace(seen=None))
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "FORMAT_VERSION", 1)
        patch.setattr(model_file, "has_own_code", lambda _: False)
        pacjax.save(tmp_path / "model", learner, state)
    assert_trees_equal(pacjax.load(tmp_path / "model", learner)[1], state.shared)


class Tokens(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Embed(5, 1)(x).sum(axis=1)


@pytest.mark.parametrize(
    "learner",
    [
        pacjax.pacoh(base.gp(Tokens(), base.kernels.constant(), standardize=False)),
        pacjax.pacoh(base.bnn(Tokens(), standardize=False)),
        pacjax.pacoh(base.first_order(Tokens(), standardize=False)),
        pacjax.mlap(base.mean_field(Tokens(), standardize=False)),
        pacjax.maml(base.point(Tokens(), standardize=False)),
    ],
)
def test_every_base_learner_can_leave_token_ids_alone(learner):
    # An embedding refuses anything but whole numbers, so tracing is the check.
    data = pacjax.Data(np.array([[0, 4], [2, 3]]), np.zeros(2))

    def predict():
        shared, _ = learner.init(KEY, summarize(pacjax.stack_tasks([data])))
        return learner.predict(learner.adapt(KEY, shared, data), data.x).mean

    assert jax.eval_shape(predict).shape == (2,)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize(
    "learner",
    [
        pacjax.pacoh(base.gp(standardize=False)),
        pacjax.pacoh(base.gp(None, base.kernels.linear(), standardize=False)),
        pacjax.pacoh(base.gp(None, base.kernels.exponential(), standardize=False)),
        pacjax.mlap(base.mean_field(standardize=False)),
    ],
)
def test_inputs_that_are_left_alone_still_need_the_width_of_training(learner, width):
    def adapt():
        shared, _ = learner.init(KEY, summarize(TASKS))
        return learner.adapt(KEY, shared, pacjax.Data(np.ones((4, width)), np.zeros(4)))

    with pytest.raises(ValueError, match=f"width {width}, but the learner was trained on 2"):
        jax.eval_shape(adapt)


@pytest.mark.parametrize(
    ("network", "keywords", "message"),
    [
        (pacjax.networks.MLP(), {"dropout": True}, "a module of your own"),
        (NnxDropout, {"variables": {}}, "for a Linen module"),
        (Linen(), {"variables": {"head": {}}}, "all that module.init returns"),
    ],
)
def test_a_mistake_is_named(network, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        as_network(network, **keywords)
