"""The pixel-swap environment, and the MNIST experiment that is built on it."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import pacjax
from benchmarks.docs_tables import ROOT
from experiments.mnist import tasks
from pacjax.environments import pixel_swaps
from tests.support import KEY


def numbered(count, start=0, side=28):
    """Images whose two channels hold each pixel's position and the image's number."""
    numbers, positions = np.indices((count, side * side), np.int16)
    x = np.stack([positions, start + numbers], axis=-1).reshape(count, side, side, 2)
    return pacjax.Pool(x, (start + np.arange(count)) % 3)


def orders(data):
    return data.x[..., 0].reshape(len(data.y), -1)


def test_a_task_applies_one_permutation_to_distinct_images_and_to_its_query():
    drawn = pixel_swaps(KEY, numbered(9), 4, 6, query=numbered(5, start=9))
    assert drawn.num_classes == 3
    assert drawn.data.x.dtype == np.int16
    for data, query, _ in drawn:
        order, numbers = orders(data)[0], data.x[:, 0, 0, 1]
        assert sorted(order) == list(range(784))
        assert (orders(data) == order).all()
        assert (orders(query) == order).all()
        assert len(set(numbers)) == 6
        assert (data.y == numbers % 3).all()
        assert query.x[:, 0, 0, 1].tolist() == list(range(9, 14))
    assert len({orders(task.data)[0].tobytes() for task in drawn}) == 4


@pytest.mark.parametrize("num_swaps", [0, 100, 300])
def test_swaps_move_as_many_pixels_as_random_transpositions_do(num_swaps):
    moved = orders(pixel_swaps(KEY, numbered(1), 200, num_swaps=num_swaps).data) != np.arange(784)
    assert moved.mean() == pytest.approx(
        (1 - 1 / 784) * (1 - (1 - 2 / 784) ** num_swaps), abs=0.004
    )


def test_more_tasks_or_rows_extend_the_same_draw():
    few, many = pixel_swaps(KEY, numbered(9), 2, 3), pixel_swaps(KEY, numbered(9), 5)
    np.testing.assert_array_equal(few[1].data.x, many[1].data.x[:3])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"num_rows": 10}, "there are 9 images"),
        ({"num_swaps": -1}, "num_swaps=-1"),
        ({"num_tasks": 10**7}, "the limit is 8"),
        ({"query": numbered(3, side=5)}, "same height"),
        ({"query": pacjax.Pool.from_labels(numbered(2).x, ["a", "b"])}, "same `names`"),
    ],
)
def test_impossible_requests_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        pixel_swaps(KEY, numbered(9), **keywords)


def test_the_experiments_five_sets_share_no_image(real_data):
    images = tasks.read_images(real_data)
    assert [len(pool.y) for pool in images] == [50_000, 2000, 4000, 4000, 10_000]
    assert len({image.tobytes() for pool in images for image in pool.x}) == 70_000

    def contents(rows):
        """What a permutation leaves of each image."""
        return {
            image.tobytes() for image in np.sort(rows.x.reshape(len(rows.y), -1), kind="stable")
        }

    for validation, pool, query in (False, "new", "test"), (True, "validation", "validation_query"):
        drawn = tasks.new_tasks(images, 100, 1, validation)
        assert contents(drawn.data) <= contents(getattr(images, pool))
        assert contents(drawn.query) == contents(getattr(images, query))


def test_training_draws_only_the_first_rows_of_the_tasks_asked_for():
    y = np.arange(40).reshape(4, 10)
    x = np.broadcast_to(y[..., None, None, None], (4, 10, 2, 2, 1))
    observed = tasks.Observed(
        *jax.device_put((x, y, np.array([[3, 2, 1, 0]]))), num_tasks=2, size=3
    )
    task = jax.jit(lambda: observed.draw(KEY, np.indices((2, 64))[0], warp=True))().task
    assert [set(labels) for labels in task.data.y.tolist()] == [{0, 1, 2}, {10, 11, 12}]
    assert (task.data.x[..., 0, 0, 0] == task.data.y).all()
    assert observed.sample().data.y.tolist() == [0, 1, 2, 10, 11, 12]


def test_the_quick_preset_certifies_what_it_learned(real_data, tmp_path):
    out = tmp_path / "out.json"
    command = "-m", "experiments.mnist", "--preset", "quick", "--data", real_data, "--out", out
    subprocess.run([sys.executable, *command], cwd=ROOT, check=True)
    rows = {(row["method"], row["metric"]): row for row in json.loads(out.read_text())["rows"]}
    bound, error = (
        np.array(rows["Catoni", m]["draws"]) for m in ("certificate", "stochastic_error")
    )
    assert (error < bound).all()
    assert bound.max() < 0.5
    assert max(rows[method, "error"]["value"] for method in ("Catoni", "MAML")) < 0.25
    assert out.with_suffix(".png").exists()
