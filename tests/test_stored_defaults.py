"""Defaults that a release saved give the answers that it recorded."""

import json

import numpy as np
import pytest

import pacjax
from tests import stored_defaults as stored
from tests.support import DATA

FOLDERS = [DATA / f"defaults-v{version}" for version in (2,)]
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def recorded(folder, name):
    return json.loads((folder / "answers.json").read_text())[name]


@pytest.mark.parametrize("name", stored.CASES)
def test_a_model_of_arrays(folder, name, tmp_path):
    found = stored.answers(name, *pacjax.load(stored.unpacked(folder, name, tmp_path)))
    np.testing.assert_allclose(found, recorded(folder, name), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["count", "classes"])
def test_a_posterior(folder, name, tmp_path):
    found = stored.posterior_answers(
        name, *pacjax.load_posterior(stored.unpacked(folder, name, tmp_path))
    )
    for part, wanted in zip(found, recorded(folder, f"{name} posterior"), strict=True):
        np.testing.assert_allclose(part, wanted, rtol=5e-3, atol=1e-4)


def test_a_calibrated_model_of_a_table_also_once_it_is_saved_again(folder, tmp_path):
    pacjax.tables.load(stored.unpacked(folder, "calibrated", tmp_path)).save(tmp_path / "model")
    model = pacjax.tables.load(tmp_path / "model")
    assert model.calibration.level == 0.9
    np.testing.assert_allclose(stored.table_answers(model), recorded(folder, "calibrated"), 1e-4)
