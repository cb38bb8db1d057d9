"""Ragged task sets, and draws from them."""

import jax
import numpy as np
import pytest
import scipy.stats

import pacjax
from pacjax.data.sampling import sample_indices
from tests.support import KEY, SIZES, pairs, toy_tasks


def numbered(*sizes):
    """Tasks whose targets are 1000 * task + row."""
    return pacjax.stack_tasks([(np.zeros(m), 1e3 * i + np.arange(m)) for i, m in enumerate(sizes)])


def test_tasks_are_stored_flat_and_come_back_as_they_were():
    tasks = toy_tasks()
    assert tasks.data.x.shape == (sum(SIZES), 2)
    for task, (x, y) in zip(tasks[::-3], pairs()[::-3], strict=True):
        np.testing.assert_array_equal(task.data.x, x)
        np.testing.assert_array_equal(task.data.y, y)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (([[0, 0], [0, np.nan]], [0, 0]), "Task 1: x is nan in row 1, column 1"),
        (([[0, 0], [0, 0]], [np.inf, 0]), "Task 1: y is inf in row 0"),
        (([[0, 0]], [1e300]), "Rescale it"),
        (([[0, 0]], [0, 0]), "same number of rows"),
        (([[0, 0, 0]], [0]), "same columns"),
        (([[0, "a"]], [0]), "not numeric"),
        ((np.zeros((0, 2)), []), "Task 1 has no rows"),
    ],
)
def test_a_bad_task_is_named(task, message):
    with pytest.raises(ValueError, match=message):
        pacjax.stack_tasks([pairs()[0], task])


@pytest.mark.parametrize("starts", [[1.7e9], [1_700_000_000], [1.6e9, 1.7e9]])
def test_an_offset_that_float32_cannot_hold_is_refused(starts):
    with pytest.raises(ValueError, match="Subtract a typical value"):
        pacjax.stack_tasks([(start + np.arange(5), np.arange(5.0)) for start in starts])


def test_the_summary_pools_all_rows():
    tasks = toy_tasks()
    summary = jax.jit(pacjax.data.summarize)(tasks)
    np.testing.assert_allclose(summary.x_std, tasks.data.x.std(axis=0), rtol=1e-5)
    np.testing.assert_allclose(summary.y_mean, tasks.data.y.mean(), rtol=1e-4)
    np.testing.assert_allclose(summary.harmonic_size, scipy.stats.hmean(SIZES), rtol=1e-5)


def test_drawn_indices_are_distinct_and_equally_likely():
    draw = jax.jit(jax.vmap(lambda key: sample_indices(key, 11, 4)))
    drawn = np.sort(draw(jax.random.split(KEY, 5000)))
    assert (np.diff(drawn) > 0).all()
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / 5000, np.full(11, 4 / 11), atol=0.025)


def test_a_huge_task_is_subsampled_and_pads_no_other():
    task = jax.jit(pacjax.sample_batch)(KEY, numbered(*[3] * 200, 900)).task
    y, mask = np.asarray(task.data.y), np.asarray(task.data.mask)
    assert y.shape == (201, 32)
    np.testing.assert_array_equal(y[7][mask[7]], [7000, 7001, 7002])
    assert (np.diff(y[200]) > 0).all()
    assert y[200, 0] >= 200_000
    assert np.ptp(y[200]) > 800
    assert task.full_size[200] == 900


@pytest.mark.parametrize("ordered", [False, True])
def test_a_split_uses_each_row_once_and_leaves_out_small_tasks(ordered):
    first, second = pacjax.split_tasks(KEY, numbered(50, 3, 4), 3, ordered=ordered)
    assert sorted([*first.data.y, *first.query.y]) == list(range(50))
    assert (len(second.data.y), len(second.query.y)) == (3, 1)
    assert (list(first.data.y) == [0, 1, 2]) == ordered
