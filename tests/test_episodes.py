"""Pools of labelled examples, and the episodes drawn from them."""

import collections

import jax
import numpy as np
import optax
import pytest
from scipy import stats

import pacjax
from pacjax import Pool, base
from pacjax.data.sampling import sample_distinct
from pacjax.data.streams import draw_sample
from tests.support import KEY, assert_trees_equal

SHAPE = {"ways": 3, "shots": 1, "queries": 2}
SIZES = [3, 4, 9, 5, 3, 6, 4, 7]
LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(8), SIZES))
# Each example's input is its own position, so that an episode shows where its rows came from.
POOL = Pool(np.arange(len(LABELS), dtype=np.uint8), LABELS, list("abcdefgh"))
PAIRED = Pool(POOL.x, POOL.y, POOL.names, groups=list("ppqqrrsz"))


def places(tasks):
    return np.hstack([part.x.reshape(len(tasks), -1) for part in tasks.parts])


def assert_uniform(outcomes, possible):
    counts = list(collections.Counter(map(tuple, outcomes)).values())
    assert len(counts) == possible
    assert stats.chisquare(counts).pvalue > 1e-3


def test_every_ordered_choice_of_distinct_indices_is_equally_likely():
    drawn = np.asarray(jax.jit(sample_distinct, static_argnums=2)(KEY, np.tile([3, 5], 4000), 3)).T
    assert all(len(set(row)) == 3 for row in drawn)
    assert (drawn[::2].max(), drawn[1::2].max()) == (2, 4)
    assert_uniform(drawn[::2], 3 * 2)
    assert_uniform(drawn[1::2], 5 * 4 * 3)


@pytest.mark.parametrize("source", ["set", "sampler"])
def test_episodes_are_balanced_and_uniform_and_repeat_no_example(source):
    if source == "set":
        tasks = pacjax.sample_episodes(KEY, POOL, 4000, **SHAPE)
        rows, parts = places(tasks), tasks.parts
    else:
        sampler = pacjax.episode_sampler(POOL, **SHAPE)
        parts = jax.jit(jax.vmap(sampler))(jax.random.split(KEY, 4000))[:2]
        rows = np.hstack([part.x[..., 0] for part in parts])
    assert rows.dtype == np.uint8
    assert (np.hstack([part.y.reshape(4000, -1) for part in parts]) == [0, 1, 2] * 3).all()
    assert all(len(set(row)) == 9 for row in rows)
    classes = LABELS[rows].reshape(4000, 3, 3)
    assert (classes == classes[:, :1]).all()
    assert_uniform(classes[:, 0], 8 * 7 * 6)
    assert_uniform(rows[classes[:, 0, 0] == 3][:, [0, 3]], 5 * 4)


def test_the_key_decides_the_episodes():
    keys = KEY, KEY, jax.random.key(1)
    first, again, other = (pacjax.sample_episodes(key, POOL, 4000, **SHAPE) for key in keys)
    assert_trees_equal(first, again)
    assert (places(first) != places(other)).mean() > 0.9


def test_disjoint_episodes_use_no_group_twice_and_any_class_once():
    shape, used = {"ways": 2, "shots": 3, "queries": 0, "disjoint": True}, set()
    for key in jax.random.split(KEY, 20):
        tasks = pacjax.sample_episodes(key, PAIRED, **shape)
        classes = LABELS[places(tasks)[:, :2]].ravel()
        assert (len(tasks), tasks.query, len(set(PAIRED.groups[classes]))) == (2, None, 4)
        used |= set(classes)
    assert len(used) == 8
    with pytest.raises(ValueError, match=r"need 6 unrelated classes.* 5 groups"):
        pacjax.sample_episodes(KEY, PAIRED, 3, **shape)


def test_a_split_keeps_classes_and_groups_whole():
    first, second = pacjax.split_classes(KEY, PAIRED, [3, 2])
    assert sorted(first.names + second.names) == list("abcdefgh")
    assert len(first) + len(second) == len(POOL)
    for part, count in ((first, 3), (second, 2)):
        origins = LABELS[part.x[:, 0]]
        assert [part.names[y] for y in part.y] == [POOL.names[y] for y in origins]
        assert len(set(PAIRED.groups[origins])) == count
    assert len({pacjax.split_classes(k, POOL, [4])[0].names for k in jax.random.split(KEY, 5)}) > 1


def test_labels_of_any_kind_become_sorted_classes():
    assert Pool.from_labels(np.zeros(3), [10, 9, 10]).names == ("9", "10")
    chosen = Pool.from_labels([1, 2, 3, 4], iter("cabc")).select(["c", "a"])
    assert (chosen.x.ravel().tolist(), chosen.y.tolist()) == ([1, 2, 4], [0, 1, 0])


def test_fit_learns_from_a_sampler_whose_pool_is_an_argument():
    # Only the first of 8 columns tells the classes apart, which a learner must find out.
    generator, y = np.random.default_rng(0), np.arange(400) // 10
    x = generator.normal(size=(400, 8))
    x[:, 0] = y + 0.1 * x[:, 0]
    training, new = pacjax.split_classes(KEY, Pool(x, y), [30, 10])
    sampler = pacjax.episode_sampler(training, **SHAPE)
    assert max(leaf.size for leaf in jax.tree.leaves(sampler)) == training.x.size
    network = pacjax.networks.MLP((16,))
    learner = pacjax.maml(base.point(network, base.class_means(3)), inner_steps=0)
    optimizer, tasks = optax.adam(0.02), pacjax.sample_episodes(KEY, new, 50, **SHAPE)
    states = (pacjax.fit(KEY, learner, sampler, optimizer, n, tasks_per_step=4) for n in (0, 200))
    before, after = (pacjax.evaluate(KEY, learner, s.shared, tasks).accuracy for s, _ in states)
    assert before.mean < 0.6
    assert after.mean > 0.9


def test_augmentation_reaches_all_rows_and_large_tasks_give_a_small_sample():
    pool = Pool(np.zeros((9, 2**17), np.uint8), np.arange(9) % 3)
    sample = draw_sample(KEY, pacjax.episode_sampler(pool, **SHAPE, augment=lambda key, x: x + 1))
    assert len(sample) == 8
    assert all((part.x == 1).all() for part in sample.parts)


HUGE = Pool(np.broadcast_to(np.uint8(0), (9, 2**20)), np.arange(9) % 3)
REFUSALS = {
    "'a' has 3, 'e' has 3. Lower": lambda: pacjax.episode_sampler(POOL, ways=2, shots=2, queries=2),
    "'2' has 0": lambda: pacjax.episode_sampler(
        Pool([1] * 3, [0, 1, 3]), ways=2, shots=1, queries=0
    ),
    "only 8 classes": lambda: pacjax.episode_sampler(POOL, ways=9, shots=1, queries=1),
    "shots=0": lambda: pacjax.episode_sampler(POOL, ways=2, shots=0, queries=1),
    "num_tasks=0": lambda: pacjax.sample_episodes(KEY, POOL, 0, **SHAPE),
    "how many episodes": lambda: pacjax.sample_episodes(KEY, POOL, **SHAPE),
    "8.8 GiB, and the limit is 8": lambda: pacjax.sample_episodes(KEY, HUGE, 1000, **SHAPE),
    "add up to 9, but the pool has 8": lambda: pacjax.split_classes(KEY, POOL, [5, 4]),
    "no class 'z'": lambda: POOL.select(["a", "z"]),
    "called 'a'": lambda: POOL.select(["a", "a"]),
    "no examples": lambda: POOL.select([]),
    "Example 1 has no label": lambda: Pool.from_labels([1, 2], ["a", float("nan")]),
    "differ in shape": lambda: Pool([[1], [1, 2]], [0, 1]),
    "encode texts": lambda: Pool(["a text"], [0]),
    "x is nan in row 1": lambda: Pool([0, np.nan], [0, 1]),
    "from_labels": lambda: Pool([0, 1], [-1, 1]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_drawn_is_refused_by_name(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
