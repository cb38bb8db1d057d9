"""A first use of the libraries whose own tests take too long, or need newer test helpers."""

import numpy as np
import optuna
import pytest
from PIL import Image

import pacjax.optuna
import pacjax.sklearn
from pacjax.environments import read_image


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
def test_an_image_is_turned_upright(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 3
    pixels = np.array([[0, 50], [100, 200]], np.uint8)
    Image.fromarray(pixels).save(tmp_path / name, exif=exif, lossless=True)
    assert read_image(tmp_path / name, 2, grey=True).ravel().tolist() == [200, 100, 50, 0]


def test_the_sampler_starts_near_the_best_of_earlier_studies():
    def searched(sampler, trials):
        study = optuna.create_study(sampler=sampler)
        study.optimize(lambda trial: (trial.suggest_float("x", 0, 1) - 0.8) ** 2, trials)
        return study

    earlier = [searched(optuna.samplers.RandomSampler(seed), 20) for seed in range(3)]
    assert searched(pacjax.optuna.MetaSampler(earlier, seed=0), 4).best_value < 0.02


def test_the_regressor_fits_a_line():
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.arange(60) // 6, rng.normal(size=60)])
    y = 2 * rows[:, 1] + rng.normal(0, 0.1, 60)
    assert pacjax.sklearn.TaskRegressor().fit(rows, y).score(rows, y) > 0.9
