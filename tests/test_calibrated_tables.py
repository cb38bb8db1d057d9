"""Guarantees for tables: `calibrate`, and what `certify` says and refuses."""

import functools
import json

import numpy as np
import pandas as pd
import pytest

import pacjax
from tests.tables import run, succeed

SHOTS = 3
TARGETS = "level", "amount", "count", "score", "grade"


def patients(seed, count=40, num_rows=10):
    """With a number far from zero, a skewed amount, a count, a score, a share and a label."""
    rng, size = np.random.default_rng(seed), count * num_rows
    task, dose = np.arange(size) // num_rows, rng.uniform(0, 1, size)
    signal = dose + rng.normal(0, 0.5, count)[task]
    noisy = signal + rng.normal(0, 0.5, size)
    columns = {
        "patient": [f"p{seed}-{i}" for i in task],
        "hospital": [f"h{seed}-{i // 2}" for i in task],
        "day": np.arange(size) % num_rows,
        "dose": dose,
        "level": 1000 + noisy,
        "amount": np.exp(1.5 * noisy),
        "count": rng.poisson(np.exp(signal)),
        "score": np.clip(noisy, 0.1, 1.1),
        "share": 1 / (1 + np.exp(-2 * noisy)),
        "grade": np.array(["low", "mid|way", "high"])[np.digitize(noisy, [0, 1])],
    }
    return pd.DataFrame(columns)


TRAIN, HELD, NEW = patients(0), patients(1, 80), patients(2, 150)
SEEN, LATER = NEW[NEW["day"] < SHOTS], NEW[NEW["day"] >= SHOTS]


@functools.cache
def fitted(target):
    return pacjax.tables.fit(TRAIN, task="patient", target=target, features=["dose"], num_steps=5)


@functools.cache
def calibrated(target):
    return fitted(target).calibrate(HELD, SHOTS, level=0.9, order_by="day")


def missed(rows, target):
    if target == "grade":
        sets = rows["label_set"].str.split(r"(?<!\\)\|", regex=True)
        labels = rows[target].str.replace("|", r"\|")
        return pd.Series([a not in b for a, b in zip(labels, sets, strict=True)], rows.index)
    return ~rows[target].between(rows["lower"], rows["upper"])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = {"train": TRAIN, "held": HELD, "new": NEW, "seen": SEEN, "later": LATER}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    fitted("level").save("model")


@pytest.mark.parametrize("target", TARGETS)
def test_the_written_sets_meet_the_conformal_condition_and_are_what_certify_scores(target):
    model, is_seen = calibrated(target), HELD["day"] < SHOTS
    own = missed(model.predict(HELD[~is_seen], HELD[is_seen]), target).mean()
    assert 0.06 < own <= (0.1 * 81 - 1) / 80
    new = missed(model.predict(LATER, SEEN), target).mean()
    found = model.certify(NEW, SHOTS, interval=True, order_by="day")
    assert found.empirical_risk == pytest.approx(new)
    assert 0.05 < new < 0.13
    assert found.predictor == ("label set" if target == "grade" else "interval")


@pytest.mark.parametrize(
    ("target", "low", "high"),
    [("amount", 0, np.inf), ("count", 0, np.inf), ("score", 0.1, 1.1), ("share", 0, 1)],
)
def test_even_wide_intervals_keep_to_the_targets_range(target, low, high):
    model = fitted(target).calibrate(HELD, SHOTS, level=0.96, delta=0.05)
    rows = model.predict(LATER, SEEN)
    assert model.calibration.threshold > 1
    assert low <= rows["lower"].min() <= (rows["upper"].max()) <= high
    if target == "count":
        assert (rows[["lower", "upper"]] % 1 == 0).all(axis=None)
    if target == "score":
        assert (rows["lower"].min(), rows["upper"].max()) == (low, high)
    if target == "amount":
        assert (rows["upper"] - rows["mean"] > 2 * (rows["mean"] - rows["lower"])).all()


def test_calibrating_changes_neither_the_first_model_nor_the_means():
    before, after = (model("level").predict(LATER, SEEN) for model in (fitted, calibrated))
    assert fitted("level").calibration is None
    pd.testing.assert_frame_equal(before[["mean", "std"]], after[["mean", "std"]])
    assert (before["upper"] > after["upper"]).all()


def test_the_commands_save_and_use_a_calibration(files):
    flags = f"--shots {SHOTS} --order-by day"
    printed = succeed(f"calibrate model held.csv {flags} --level 0.9 --out sure")
    assert "its first 3 rows by 'day', is at least 90%." in printed
    assert str(calibrated("level").calibration) in str(pacjax.tables.load("sure"))
    status, _, err = run(
        "predict sure --context seen.csv --query later.csv --out o.csv --plot o.png"
    )
    assert (status, "calibrated for" in err) == (0, False)
    wanted = calibrated("level").predict(LATER, SEEN)
    np.testing.assert_allclose(pd.read_csv("o.csv")["upper"], wanted["upper"])
    warning = run("predict sure --context new.csv --query later.csv --out o.csv").err
    assert "calibrated for contexts of 3 rows, and 150 of 150 tasks have another" in warning
    found = json.loads(succeed(f"calibrate model held.csv {flags} --delta 0.05 --out sure --json"))
    assert (found["level"], found["delta"], found["context"]) == (0.95, 0.05, "first")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("calibrate model train.csv --out x", "was trained or validated on"),
        ("calibrate model held.csv --out x --delta 0.01", "at least 90 tasks, and these are 80"),
        ("calibrate model held.csv --out x --delta 0.05 --group hospital", "59 groups, and these"),
        ("calibrate model held.csv --out x --level 95", "--level 95.0, but"),
        ("calibrate model held.csv --out model", "is also an input"),
        ("certify sure held.csv --interval", "that the model was calibrated on"),
        ("certify sure new.csv --interval --tolerance 1", "Pass only one"),
        ("certify model new.csv --tolerance ten%", "a percentage such as"),
        ("certify model new.csv --tolerance 1 --group day", "has several values, for 150 tasks"),
        ("certify model new.csv --tolerance 1 --group hospitl", "'hospital'"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(files, command, message):
    calibrated("level").save("sure")
    status, _, err = run(f"{command} --shots {SHOTS}")
    assert (status, message in err) == (2, True), err


def test_an_unused_time_column_gets_a_warning(files):
    command = f"certify model new.csv --shots {SHOTS} --tolerance 1"
    assert "for that, pass --order-by day" in run(command).err
    assert "--order-by" not in run(f"{command} --order-by day").err
    NEW.drop(columns="day").to_csv("new.csv", index=False)
    assert "--order-by" not in run(command).err


def test_a_group_column_makes_groups_the_independent_units(files):
    command = f"certify model new.csv --shots {SHOTS} --tolerance 5 --json"
    by_task, by_group = (json.loads(succeed(command + more)) for more in ("", " --group hospital"))
    assert by_task["bound"] == pytest.approx(1 - 0.05 ** (1 / 150))
    assert by_group["bound"] == pytest.approx(1 - 0.05 ** (1 / 75))
    assert (by_group["independent"], by_group["num_independent"]) == ("groups", 75)
    assert "a group is a value of 'hospital'" in by_group["statement"]


def test_groups_that_training_saw_are_refused():
    settings = {"task": "patient", "target": "level", "features": ["dose", "hospital"]}
    model = pacjax.tables.fit(TRAIN, **settings, num_steps=0)
    same = NEW.assign(hospital=NEW["hospital"].str.replace("h2", "h0"))
    with pytest.raises(ValueError, match="so these are no new groups"):
        model.certify(same, SHOTS, tolerance=1, group="hospital")


def test_a_relative_tolerance_and_the_plain_interval_score_what_predict_writes(files):
    rows = fitted("level").predict(LATER, SEEN)
    command = f"certify model new.csv --shots {SHOTS} --order-by day --json"
    relative = json.loads(succeed(f"{command} --tolerance 0.05%"))
    wrong = abs(rows["mean"] - rows["level"]) > 0.0005 * rows["level"]
    assert 0.2 < relative["empirical_risk"] == pytest.approx(wrong.mean())
    assert "off by more than 0.05% of the true value" in relative["statement"]
    interval = json.loads(succeed(f"{command} --interval"))
    assert 0.01 < interval["empirical_risk"] == pytest.approx(missed(rows, "level").mean())
    with pytest.raises(ValueError, match="label sets only once it is calibrated"):
        fitted("grade").certify(NEW, SHOTS, interval=True)


def test_groups_that_calibration_saw_are_refused_even_after_saving(files):
    succeed(f"calibrate model held.csv --shots {SHOTS} --level 0.9 --group hospital --out sure")
    command = f"certify sure new.csv --shots {SHOTS} --interval --group hospital"
    assert "'level' falls outside its calibrated 90% interval" in succeed(command)
    NEW.assign(hospital=NEW["hospital"].str.replace("h2", "H1")).to_csv("new.csv", index=False)
    status, _, err = run(command)
    assert (status, "40 of the 75 groups" in err, "--names-coincide" in err) == (2, True, True)
    assert "a new group" in succeed(f"{command} --names-coincide")


def test_statements_name_the_target():
    found = fitted("level").certify(NEW, SHOTS, tolerance=10)
    assert "the predicted 'level' is off by more than 10, on a new task" in str(found)
    assert found.predictor == "mean"
    assert "the predicted 'grade' is wrong" in str(fitted("grade").certify(NEW, SHOTS))
    assert "the target is 'level'" in str(calibrated("level").calibration)


@pytest.mark.parametrize("asked", [{"above": "7"}, {"above": [1, 2]}, {"quantiles": "0.1,0.9"}])
def test_a_request_that_is_no_number_is_refused(asked):
    with pytest.raises(ValueError, match="which is no number"):
        fitted("level").predict(LATER, **asked)


def test_one_task_is_explained_without_a_standard_error():
    line = str(fitted("level").explain(NEW[:10], SHOTS)).splitlines()[3]
    assert line.split()[0] == "dose"
    assert "nan" not in line


def test_the_cells_of_a_file_come_back_in_nullable_types(files):
    LATER.to_parquet("later.parquet")
    LATER.assign(grade="").to_csv("later.csv", index=False)
    typed, text = (fitted("level").predict(f"later.{kind}") for kind in ("parquet", "csv"))
    assert [*map(str, typed.dtypes[["patient", "day", "dose"]])] == ["string", "Int64", "Float64"]
    assert [*map(str, text.dtypes[["patient", "dose"]])] == ["string", "float64"]
    assert text["grade"][0] is pd.NA
    assert text["patient"].tolist() == LATER["patient"].tolist()
