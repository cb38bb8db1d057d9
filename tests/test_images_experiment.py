"""The experiment on few-shot images: its readers, its protocol and its smallest preset."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks.docs_tables import ROOT
from experiments.images import data, grid
from experiments.images.presets import PRESETS


def test_the_quick_preset_beats_guessing_and_certifies_omniglot(real_data, tmp_path):
    out = tmp_path / "out.json"
    command = "-m", "experiments.images", "--preset", "quick", "--data", real_data, "--out", out
    subprocess.run([sys.executable, *command], cwd=ROOT, check=True)
    rows = {(r["method"], r["metric"]): r for r in json.loads(out.read_text())["rows"]}
    accuracy = {method: r["value"] for (method, metric), r in rows.items() if metric == "accuracy"}
    assert len(accuracy) == 6
    assert min(accuracy.values()) > 0.35
    assert accuracy["pacmaml"] > accuracy["untrained"]
    assert 1 - accuracy["class_means"] < rows["class_means", "certificate"]["value"] < 0.9
    # The 100 test classes are 25 characters, each in four rotations.
    assert rows["class_means", "certificate_disjoint"]["tasks"] == 5


def test_cifar_fs_has_its_published_split(real_data):
    pools = data.cifar_fs(real_data)
    assert [len(pool.names) for pool in pools] == [64, 16, 20]
    assert len({name for pool in pools for name in pool.names}) == 100
    assert pools.test.x.shape[1:] == (32, 32, 3)


def test_mini_imagenet_reads_the_images_that_its_real_lists_name(real_data, tmp_path):
    lists, images = tmp_path / "mini_imagenet_splits", tmp_path / "mini_imagenet" / "images"
    lists.mkdir()
    images.mkdir(parents=True)
    for split in data.SPLITS:
        header, *lines = (real_data / lists.name / f"{split}.csv").read_text().splitlines()
        (lists / f"{split}.csv").write_text("\n".join([header, *lines[::600]]))
        for line in lines[::600]:
            Image.new("RGB", (50, 30)).save(images / line.split(",")[0])
    shapes = [(len(pool.names), *pool.x.shape[1:]) for pool in data.mini_imagenet(tmp_path)]
    assert shapes == [(count, 84, 84, 3) for count in (64, 16, 20)]
    setting, budget = PRESETS["paper"].grids[0].plan("mini_imagenet", "pacmaml", 40)
    assert (setting, budget.trials, budget.steps) == ((1e-3, 0.01, 10), 1, 60_000)


def test_the_search_climbs_past_diverging_runs_and_repeats_none():
    def score(setting):
        distance = abs(math.log(setting.outer_rate / 1e-3)) + abs(
            math.log(setting.inner_rate / 0.9)
        )
        return math.nan if setting.outer_rate > 2e-3 else 1 / (1 + distance)

    tried = grid.search(score, grid.Setting(1e-3, 0.1), 9)
    assert len({tuple(np.round(np.log(setting), 6)) for setting in tried}) == 9
    assert max(tried, key=tried.get) == pytest.approx((1e-3, 0.9, 1))


def test_the_standard_error_counts_seeds_and_tasks():
    values = np.array([[0.0, 0.2], [0.6, 0.8]])
    assert grid.estimate(values)["spread"] == pytest.approx(math.hypot(0.3, 0.1))
