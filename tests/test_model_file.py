"""Saved models: old ones open, and bad ones are named."""

import os
import pickle
import re

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import pacjax
from pacjax.core.config import rebuild
from pacjax.storage import migrations, model_file
from tests.learners import CASES, trained
from tests.manifest import STOCK
from tests.support import DATA, KEY, pairs, toy_tasks

SAVED = DATA / "arrays-v1.safetensors"
VERSIONS = range(1, model_file.FORMAT_VERSION + 1)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    "name", ["arrays", "table-regressor", "table-forecaster", "table-classifier"]
)
def test_there_is_a_fixture_of_every_version(name, version):
    with safetensors.safe_open(DATA / f"{name}-v{version}.safetensors", "numpy") as file:
        assert file.metadata()["format_version"] == str(version)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_opens_whole_and_predicts_as_it_did(version):
    path = DATA / f"arrays-v{version}.safetensors"
    learner, shared = pacjax.load(path)
    assert len(jax.tree.leaves(shared)) == len(safetensors.numpy.load_file(path))
    x, y = pairs(seed=3, sizes=[6])[0]
    prediction = learner.predict(learner.adapt(KEY, shared, pacjax.Data(x[:4], y[:4])), x[4:])
    wanted = np.loadtxt(path.with_suffix(".csv"), delimiter=",")
    np.testing.assert_allclose([prediction.mean, prediction.std], wanted, rtol=1e-3)
    with pytest.raises(ValueError, match="trained or validated on 10 of these 10"):
        pacjax.certify(KEY, learner, shared, toy_tasks(), 2, loss=pacjax.losses.tolerance(1))


@pytest.mark.parametrize("version", VERSIONS[1:])
@pytest.mark.parametrize("kind", ["regressor", "forecaster", "classifier"])
def test_a_saved_default_predicts_as_it_did(kind, version, tmp_path):
    path, table = DATA / f"table-{kind}-v{version}.safetensors", DATA / "table.csv"
    pacjax.tables.load(path).predict(table, table, out=tmp_path / "out.csv")
    found, wanted = map(pd.read_csv, (tmp_path / "out.csv", path.with_suffix(".csv")))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        *((lambda content, end=end: content[:end], "truncated") for end in (0, 30, 900, -9)),
        (lambda content: b"task,x,y\nA,1,2\n", "is not a pacjax model"),
        (lambda content: content.replace(b'"F32"', b'"I32"'), "is damaged"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "is damaged"),
        (lambda content: content.replace(b'version":"1"', b'version":"9"'), "Upgrade"),
        (lambda content: content.replace(b'version":"1"', b'version":"0"'), "not a pacjax model"),
        (lambda content: safetensors.numpy.save({"w": np.ones(1)}), "but not a pacjax model"),
    ],
)
def test_a_bad_file_is_named(spoil, message, tmp_path):
    (tmp_path / "model").write_bytes(spoil(SAVED.read_bytes()))
    with pytest.raises(ValueError, match=message):
        pacjax.load(tmp_path / "model")


@pytest.mark.parametrize("name", ["table-regressor", "table-classifier", "arrays"])
@pytest.mark.parametrize("claimed", [1, 2])
def test_a_file_whose_version_was_lowered_is_refused(name, claimed, tmp_path):
    model_file.write(tmp_path / "model", model_file.read(DATA / f"{name}-v2.safetensors"))
    with pytest.raises(ValueError, match="is damaged"):
        model_file.read(with_version(tmp_path / "model", claimed, tmp_path))


@pytest.mark.parametrize(
    ("name", "claimed"),
    [
        ("table-regressor-v2", 1),
        ("search-v2", 1),
        ("image-classifier-v2", 1),
        ("table-regressor-v1", 2),
        ("arrays-v2", 3),
    ],
)
def test_an_older_file_whose_version_was_edited_is_refused(name, claimed, tmp_path):
    with pytest.raises(ValueError, match="is damaged"):
        model_file.read(with_version(DATA / f"{name}.safetensors", claimed, tmp_path))


def with_version(path, version, folder):
    edited = re.sub(rb'version":"\d"', b'version":"%d"' % version, path.read_bytes(), count=1)
    (folder / "edited").write_bytes(edited)
    return folder / "edited"


def test_a_file_that_may_not_be_read_is_not_called_missing(monkeypatch):
    def forbidden(path, mode):
        raise PermissionError(13, "Permission denied", str(path))

    # The tests may run as root, whom no mode stops.
    monkeypatch.setattr(model_file, "open", forbidden, raising=False)
    with pytest.raises(PermissionError, match="Permission denied"):
        pacjax.load(SAVED)


@pytest.mark.parametrize(("version", "wanted"), [(1, [1, 2]), (2, [2])])
def test_a_file_takes_the_steps_from_its_own_version_on(version, wanted, monkeypatch):
    def step(number):
        return lambda contents: contents._replace(header=[*contents.header, number])

    monkeypatch.setattr(migrations, "STEPS", (step(1), step(2)))
    header = model_file.read(DATA / f"arrays-v{version}.safetensors").header
    assert header == ["learner", "rows", *wanted]


def test_a_file_can_call_nothing_but_our_factories(tmp_path):
    contents = model_file.read(SAVED)
    contents.header["learner"] = {"call": "print", "arguments": {}}
    model_file.write(tmp_path / "model", contents)
    with pytest.raises(ValueError, match="has no `print`"):
        pacjax.load(tmp_path / "model")


def test_a_setting_of_a_later_release_is_not_dropped_silently(tmp_path):
    contents = model_file.read(SAVED)
    contents.header["learner"]["arguments"]["novelty"] = 1
    model_file.write(tmp_path / "model", contents)
    with pytest.raises(ValueError, match=r"`pacoh` has no `novelty`. Upgrade"):
        pacjax.load(tmp_path / "model")


def test_a_model_of_a_table_is_not_given_out_as_a_learner_of_raw_arrays():
    with pytest.raises(ValueError, match=r"Open it with pacjax\.tables\.load"):
        pacjax.load(DATA / "table-regressor-v1.safetensors")


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (tmp_path / "model").touch(0o600)
    model_file.write(tmp_path / "model", model_file.read(SAVED))
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


def test_equal_models_are_equal_bytes(tmp_path):
    for name in "abc":
        model_file.write(tmp_path / name, model_file.read(SAVED))
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1


def test_another_learner_is_refused_with_the_difference():
    with pytest.raises(ValueError, match=r"learner.call is 'maml'.*saved with 'pacoh'"):
        pacjax.load(SAVED, CASES["maml"].learner)


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    state = trained("pacoh-gp-map")
    (tmp_path / "model").write_bytes(SAVED.read_bytes())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model"):
        pacjax.save(tmp_path / "model", CASES["pacoh-gp-map"].learner, state)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [SAVED.read_bytes()]


@pytest.mark.parametrize("name", ["arrays-v1", "table-regressor-v2"])
@pytest.mark.parametrize(
    "claim",
    [{"x_shape": [10**12]}, {"x_shape": [10**7]}, {"x_shape": [-1]}, {"y_shape": [10**6] * 2}],
)
def test_a_header_that_claims_huge_rows_is_refused(name, claim, tmp_path):
    contents = model_file.read(DATA / f"{name}.safetensors")
    contents.header["rows"] |= claim
    model_file.write(tmp_path / "model", contents)
    with pytest.raises(ValueError, match=r"claims ._shape .* does not describe its arrays"):
        (pacjax.load if "arrays" in name else pacjax.tables.load)(tmp_path / "model")


@pytest.mark.parametrize("name", STOCK)
def test_every_stock_learner_survives_pickle(name):
    learner = STOCK[name][0]
    assert pickle.loads(pickle.dumps(learner)).config == learner.config


def test_pickle_keeps_a_field_that_was_replaced():
    learner = pacjax.maml(pacjax.base.point())._replace(objective=np.sum)
    assert pickle.loads(pickle.dumps(learner)).objective is np.sum


def test_a_learner_that_would_drop_the_saved_scaling_is_refused():
    config = model_file.read(SAVED).header["learner"]
    config["arguments"]["base"]["arguments"]["standardize"] = False
    with pytest.raises(ValueError, match="standardises its inputs"):
        pacjax.load(SAVED, rebuild(config, model_file.exported_parts()))
