"""Defaults that a release saved give the answers that it recorded."""

import functools
import json
import shutil

import numpy as np
import optax
import pytest

import pacjax
from pacjax.storage.model_file import FORMAT_VERSION
from tests import stored_defaults as stored
from tests.support import DATA, KEY

FOLDERS = [DATA / f"defaults-v{version}" for version in range(2, FORMAT_VERSION + 1)]
for_folders = functools.partial(pytest.mark.parametrize, "folder", ids=lambda folder: folder.name)
# The families of later formats have no file in the earlier ones.
SAVED = [(f, n) for f in FOLDERS for n in stored.CASES if (f / f"{n}.safetensors.gz").exists()]


def recorded(folder, name, file="answers.json"):
    return json.loads((folder / file).read_text())[name]


@pytest.mark.parametrize(("folder", "name"), SAVED, ids=lambda part: getattr(part, "name", part))
def test_a_model_of_arrays(folder, name, tmp_path):
    found = stored.answers(name, *pacjax.load(stored.unpacked(folder, name, tmp_path)))
    np.testing.assert_allclose(found, recorded(folder, name), rtol=1e-4, atol=1e-6)


@for_folders(FOLDERS)
@pytest.mark.parametrize("name", ["count", "classes"])
def test_a_posterior(folder, name, tmp_path):
    found = stored.posterior_answers(
        name, *pacjax.load_posterior(stored.unpacked(folder, name, tmp_path))
    )
    for part, wanted in zip(found, recorded(folder, f"{name} posterior"), strict=True):
        np.testing.assert_allclose(part, wanted, rtol=5e-3, atol=1e-4)


@for_folders(FOLDERS)
def test_a_calibrated_model_of_a_table_also_once_it_is_saved_again(folder, tmp_path):
    pacjax.tables.load(stored.unpacked(folder, "calibrated", tmp_path)).save(tmp_path / "model")
    model = pacjax.tables.load(tmp_path / "model")
    assert model.calibration.level == 0.9
    np.testing.assert_allclose(stored.table_answers(model), recorded(folder, "calibrated"), 1e-4)


@for_folders(FOLDERS[1:])
def test_a_model_with_a_calendar(folder, tmp_path):
    model = pacjax.tables.load(stored.unpacked(folder, "calendar", tmp_path))
    np.testing.assert_allclose(stored.series_answers(model), recorded(folder, "calendar"), 1e-4)


@for_folders(FOLDERS[1:])
def test_a_model_with_trials_parents_and_codes(folder, tmp_path):
    model = pacjax.tables.load(stored.unpacked(folder, "herds", tmp_path))
    np.testing.assert_allclose(stored.herd_answers(model), recorded(folder, "herds"), 1e-4)


def test_a_default_within_another_learner(tmp_path):
    # Saved as `rescaled(learner, factor=1.5)` around the learner of the other file.
    plain, wide = (
        pacjax.load(stored.unpacked(FOLDERS[0], n, tmp_path)) for n in ("student", "rescaled")
    )
    plain, wide = (np.array(stored.answers("student", *model)) for model in (plain, wide))
    np.testing.assert_allclose(wide[:, :2], plain[:, :2] * [[1], [1.5]], rtol=1e-3, atol=1e-4)


def test_a_hyper_posterior_around_a_default(tmp_path):
    # Around "clipped", with a posterior. Each of its means and variances is another number.
    path = stored.unpacked(FOLDERS[0], "hyper-posterior", tmp_path)
    default = pacjax.load(stored.unpacked(FOLDERS[0], "clipped", tmp_path))[0]
    (learner, posterior), shared = pacjax.load_posterior(path), pacjax.load(path)[1]
    at_mean = shared.frozen["hyper_prior"].at(shared.params.mean)
    found = {
        "mean": stored.answers("clipped", default, at_mean),
        "draw": stored.described(learner.predict(posterior, stored.task("clipped", 50)[0][5:])),
    }
    for name, values in found.items():
        wanted = recorded(FOLDERS[0], f"hyper-posterior {name}", "trained.json")
        np.testing.assert_allclose(values, wanted, rtol=1e-4, atol=1e-5)


def test_a_checkpoint_of_a_default_resumes(tmp_path):
    learner, start = pacjax.load(stored.unpacked(FOLDERS[0], "clipped", tmp_path))
    tasks = pacjax.stack_tasks([stored.task("clipped", number) for number in range(20, 24)])
    folder = shutil.copytree(FOLDERS[0] / "run", tmp_path / "run")
    state, _ = pacjax.fit(
        KEY, learner, tasks, optax.adam(0.02), 3, start=start, checkpoint_dir=folder
    )
    found = stored.answers("clipped", learner, state.shared)
    np.testing.assert_allclose(found, recorded(FOLDERS[0], "run", "trained.json"), 1e-4, 1e-5)
    assert optax.tree.min(optax.tree.get(state.optimizer_state, "nu")) >= 0
