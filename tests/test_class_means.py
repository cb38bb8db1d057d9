import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

import pacjax
from pacjax import Data, Task, base
from pacjax.data import summarize
from pacjax.networks import MLP, Conv4
from tests.support import KEY

NETWORK = MLP((8,))


def episode(rng, ways, rows=12):
    """Two columns tell the classes apart, and four louder ones are noise."""
    y = np.arange(rows) % ways
    signal = rng.normal(size=(ways, 2))[y] + 0.1 * rng.normal(size=(rows, 2))
    return np.hstack([signal, 2 * rng.normal(size=(rows, 4))]).astype(np.float32), y


def episodes(seed, ways, count, rows=12):
    rng = np.random.default_rng(seed)
    return pacjax.stack_tasks([episode(rng, ways, rows) for _ in range(count)])


TASKS = episodes(0, ways=3, count=200)


def build(name, num_classes):
    head = base.class_means(num_classes)
    if name in ("maml", "bmaml"):
        point = base.point(NETWORK, head, adapted="head" if name == "maml" else None)
        if name == "maml":
            return pacjax.maml(point, inner_steps=1)
        return pacjax.bmaml(point, num_particles=2, inner_steps=1, inner_rate=0.01)
    gibbs = base.first_order(NETWORK, head, adapted="head", inner_steps=2)
    if name == "pacoh":
        return pacjax.pacoh(gibbs, hyper_prior_std=100.0)
    return pacjax.pacmaml(gibbs, support_size=6, hyper_prior_std=100.0)


@functools.cache
def nearest_mean(normalize=False):
    head = base.class_means(4, scale=0.3, normalize=normalize)
    learner = pacjax.maml(base.point(MLP(()), head, standardize=False), inner_steps=0)
    return learner, learner.init(KEY, summarize(TASKS))[0]


@pytest.mark.parametrize("normalize", [False, True])
def test_no_steps_give_the_softmax_of_distances_to_the_classes_present(normalize):
    learner, shared = nearest_mean(normalize)
    x = np.random.default_rng(0).normal(3, 1, size=(9, 6)).astype(np.float32)
    # Class 1 occurs on padding alone.
    y, mask = np.array([0, 2, 2, 3, 0, 1]), np.arange(6) < 5
    found = learner.predict(learner.adapt(KEY, shared, Data(x[:6], y, mask)), x[6:])
    if normalize:
        x = x / np.linalg.norm(x, axis=1, keepdims=True)
    means = [x[:6][y == label].mean(axis=0) for label in (0, 2, 3)]
    wanted = log_softmax(-0.3 * cdist(x[6:], means, "sqeuclidean"), axis=1)
    np.testing.assert_allclose(found.log_probs[:, [0, 2, 3]], wanted, atol=1e-5)
    assert np.isfinite(found.log_probs).all()
    assert (found.probs[:, 1] == 0).all()


def test_an_empty_support_gives_equal_probabilities():
    learner, shared = nearest_mean()
    nothing = Data(np.ones((6, 6), np.float32), np.zeros(6, int), np.zeros(6, bool))
    prediction = learner.predict(learner.adapt(KEY, shared, nothing), nothing.x[:3])
    np.testing.assert_allclose(prediction.probs, 0.25, rtol=1e-6)


def test_the_meta_gradient_passes_through_the_means_and_skips_absent_classes(float64):
    learner = build("maml", 3)
    shared = jax.jit(learner.init)(KEY, summarize(TASKS))[0]
    flat, unflatten = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], shared.params))
    x, y = episode(np.random.default_rng(1), ways=3)
    support = Data(x[:6], y[:6], y[:6] != 2)

    @jax.jit
    @jax.value_and_grad
    def loss(flat, scored):
        particle = shared._replace(params=unflatten(flat))
        task = Task(support, Data(x[6:], y[6:], scored))
        return learner.task_terms(KEY, particle, None, task)["query_loss"]

    everything = np.ones(6, bool)
    value, gradient = loss(flat, everything)
    np.testing.assert_allclose(value, loss(flat, y[6:] != 2)[0])
    step = 1e-6 * np.random.default_rng(2).normal(size=flat.shape)
    change = loss(flat + step, everything)[0] - loss(flat - step, everything)[0]
    np.testing.assert_allclose(gradient @ step, change / 2, rtol=1e-5)


@pytest.mark.parametrize("name", ["maml", "bmaml", "pacoh", "pacmaml"])
def test_features_learned_on_three_classes_serve_five_after_loading(name, tmp_path):
    state, _ = pacjax.fit(
        KEY, build(name, 3), TASKS, optax.adam(2e-2), 300, tasks_per_step=8, tune=False
    )
    pacjax.save(tmp_path / "model", build(name, 3), state)
    loaded, shared = pacjax.load(tmp_path / "model")
    assert loaded.config == build(name, 3).config
    wider, new = build(name, 5), episodes(1, ways=5, count=40, rows=20)
    untrained = jax.jit(wider.init)(KEY, summarize(TASKS))[0]
    split = pacjax.split_tasks(KEY, new, 10, ordered=True)
    before, after = (
        np.mean(pacjax.predict_tasks(KEY, wider, one, split).label == split.query.y)
        for one in (untrained, shared)
    )
    assert after > before + 0.3


def test_what_cannot_work_is_refused():
    for learner in (base.bnn, base.mean_field):
        with pytest.raises(ValueError, match="cannot start its head from class means"):
            learner(NETWORK, base.class_means(3))
    with pytest.raises(ValueError, match="inner_steps=0"):
        pacjax.maml(base.point(), inner_steps=0)
    with pytest.raises(ValueError, match="there is a label 2"):
        build("maml", 2).init(KEY, summarize(TASKS))
    point = base.point(NETWORK, base.class_means(3))
    with pytest.raises(ValueError, match="needs a support set"):
        point.loss_on({"weights": {"body": {}, "head": {}}}, TASKS[0].data)
    learner, shared = nearest_mean()
    with pytest.raises(ValueError, match="y is 4 in row 5"):
        learner.adapt(KEY, shared, Data(jnp.ones((6, 6)), np.array([0, 1, 2, 3, 0, 4])))


def test_tasks_with_more_classes_than_the_head_are_refused():
    learner, shared = nearest_mean()
    with pytest.raises(ValueError, match="position 0 has the label 4, but the classes are 0 to 3"):
        pacjax.evaluate(KEY, learner, shared, episodes(1, ways=5, count=2), 5, ordered=True)


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    wide, narrow = (
        pacjax.maml(base.point(MLP(()), base.class_means(n)), inner_steps=0) for n in (3, 2)
    )
    state = jax.jit(pacjax.trainer(wide, optax.sgd(0.1)).init)(KEY, TASKS)
    with pytest.raises(ValueError, match="the learner that was trained"):
        pacjax.save(tmp_path / "model", narrow, state)
    assert not list(tmp_path.iterdir())


def test_images_of_the_wrong_shape_are_named():
    learner = pacjax.maml(base.point(Conv4(4), base.class_means(2)), inner_steps=0)
    images = Data(np.zeros((2, 16, 16, 1), np.uint8), np.arange(2))
    shared = jax.eval_shape(learner.init, KEY, summarize(pacjax.stack_tasks([images])))[0]
    posterior = jax.eval_shape(lambda shared: learner.adapt(KEY, shared, images), shared)
    for x, message in [(images.x[0], r"x\[None\]"), (images.x.repeat(3, -1), r"1 channel\.")]:
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(learner.predict, posterior, x)


@pytest.mark.parametrize("kind", [list, np.array, functools.partial(np.array, dtype=object)])
def test_texts_and_names_of_classes_are_refused_with_the_cure(kind):
    learner = pacjax.maml(base.point(MLP(()), base.class_means(2)), inner_steps=0)
    rows, words = Data(np.eye(2, dtype=np.float32), np.arange(2)), kind(["late", "broken"])
    shared, _ = learner.init(KEY, summarize(pacjax.stack_tasks([rows])))
    with pytest.raises(TypeError, match=r"^y is not an array of numbers.* from 0"):
        learner.adapt(KEY, shared, rows._replace(y=words))
    with pytest.raises(TypeError, match=r"^x is not an array of numbers.* encode texts"):
        learner.predict(learner.adapt(KEY, shared, rows), words)
