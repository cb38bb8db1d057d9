"""Models that the default of pacjax 0.1 saved. That release computed every expected value."""

import json

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import safetensors

import pacjax
from pacjax import legacy
from pacjax.storage import model_file
from tests.support import DATA, KEY, assert_trees_equal, toy_tasks
from tests.tables import clinics

TABLE = DATA / "table.csv"
LEARNERS = {
    "regressor": legacy.mixed_model(),
    "forecaster": legacy.mixed_forecaster(),
    "classifier": legacy.mixed_classifier(),
}
LEARNED = "params/", "frozen/", "table/names"
# One input and sixty take other branches than the six of the tables' models.
WIDTHS = {"forecaster": 1, "classifier": 60}


def rows(kind, size, start=0):
    """Made without a generator, whose stream may change."""
    place = np.arange(start, start + size)
    x = np.sin(np.outer(place, 0.7 + np.sqrt(np.arange(WIDTHS[kind]))))
    y = np.sin(2 * x[:, 0]) + 0.3 * np.cos(place * 1.3) + np.cos(start)
    return x, np.digitize(y, [-0.5, 0.5]) if kind == "classifier" else y


def outputs(kind, learner, shared, shots):
    posterior = learner.adapt(KEY, shared, pacjax.Data(*rows(kind, shots)))
    x = rows(kind, 3, start=9000)[0]
    prediction = learner.predict(posterior, x)
    if kind == "forecaster":
        return {"mean": prediction.mean, "std": prediction.std}
    sample = learner.sample(KEY, posterior, x)
    return {"probs": prediction.probs, "sample": sample.probs, "kl": learner.kl(posterior)}


def version_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return int(file.metadata()["format_version"])


@pytest.mark.parametrize("shots", [0, 7, 2100])
@pytest.mark.parametrize("kind", WIDTHS)
def test_a_model_of_arrays_predicts_as_it_did(kind, shots):
    learner, shared = pacjax.load(DATA / f"legacy-{kind}-v1.safetensors")
    assert learner == LEARNERS[kind]
    wanted = json.loads((DATA / "legacy-v1.json").read_text())[kind][str(shots)]
    found = outputs(kind, learner, shared, shots)
    assert found.keys() == wanted.keys()
    # In float32, a factor of 2,000 rows moves a mean by 2e-4 with the number of BLAS threads.
    slack = 5e-4 if shots > 1000 else 1e-4
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, rtol=2e-3, atol=slack, err_msg=name)


@pytest.mark.parametrize("kind", WIDTHS)
def test_a_model_of_arrays_is_saved_again(kind, tmp_path):
    learner, shared = pacjax.load(DATA / f"legacy-{kind}-v1.safetensors")
    tasks = pacjax.stack_tasks([rows(kind, 20, start) for start in (2, 4)])
    state, _ = pacjax.fit(KEY, learner, tasks, optax.sgd(0.1), 0, start=shared, tune=False)
    pacjax.save(tmp_path / "model", learner, state)
    assert version_of(tmp_path / "model") == model_file.FORMAT_VERSION
    assert_trees_equal(pacjax.load(tmp_path / "model")[1][:2], shared[:2])


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_model_of_a_table_is_saved_again_and_predicts_as_it_did(kind, tmp_path):
    old = DATA / f"table-{kind}-v1.safetensors"
    pacjax.tables.load(old).save(tmp_path / "model")
    assert version_of(tmp_path / "model") == model_file.FORMAT_VERSION
    learned = (
        {name: a for name, a in model_file.read(path).arrays.items() if name.startswith(LEARNED)}
        for path in (tmp_path / "model", old)
    )
    assert_trees_equal(*learned)
    pacjax.tables.load(tmp_path / "model").predict(TABLE, TABLE, out=tmp_path / "out.csv")
    found, wanted = map(pd.read_csv, (tmp_path / "out.csv", old.with_suffix(".csv")))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-3)


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_model_of_a_table_is_evaluated_and_certified_as_it_was(kind):
    model = pacjax.tables.load(DATA / f"table-{kind}-v1.safetensors")
    new = clinics(seed=1, prefix="new", num_rows=6)
    new["day"] = pd.Timestamp("2025-03-01") + pd.to_timedelta(new["visit"], "D")
    wanted = json.loads((DATA / "legacy-v1.json").read_text())["tables"][kind]
    metrics = model.evaluate(new, 3, order_by="day").to_dict()
    certificate = model.certify(new, 3, tolerance=0.5, order_by="day", method="kl")
    found = [*jax.tree.leaves(metrics["log_likelihood"]), certificate.bound]
    np.testing.assert_allclose(found, wanted, rtol=2e-3)


@pytest.mark.parametrize("kind", LEARNERS)
def test_training_is_refused_with_the_cure(kind):
    tasks = toy_tasks("classification" if kind == "classifier" else "regression")
    with pytest.raises(ValueError, match=r"cannot be trained.*pacjax\.fit_auto"):
        pacjax.fit(KEY, LEARNERS[kind], tasks, optax.sgd(0.1), 1)
