"""Columns that only name a row or a task, and tasks that are named in two ways."""

import numpy as np
import pandas as pd
import pytest

from pacjax.tables.columns.inferring import infer_schema
from pacjax.tables.files.reading import read_table
from pacjax.tables.model.episodes import of_tasks

NAMES = ["site", "response"]
RANDOM = np.random.default_rng(0)
SITES = np.repeat(range(300), 5)
ROWS = np.arange(len(SITES))
ITEMS = np.concatenate([RANDOM.choice(100, 5, replace=False) for _ in range(300)])


def features(columns, **keywords):
    frame = pd.DataFrame({"site": SITES, "response": np.sin(ROWS)} | columns)
    return [c.name for c in infer_schema(read_table(frame, NAMES), *NAMES, **keywords).features]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("n", RANDOM.permutation(ROWS), "row id"),
        ("n", np.cumsum(RANDOM.integers(1, 999, len(ROWS))), "row id"),
        ("n", RANDOM.permutation(300)[SITES] * 1000 + ROWS % 5, "row id"),
        ("visit_id", RANDOM.integers(10**9, size=len(ROWS)), "row id"),
        ("Unnamed: 0", ROWS % 5, "row id"),
        ("code", [f"r{i}" for i in ROWS], "row id or free text"),
        ("name", [f"person {i}" for i in SITES], "only names its task"),
        ("name", [f"person {i % 270}" for i in SITES], "only names its task"),
        ("name", [f"person {i // 5}" if i % 5 == 0 else "" for i in ROWS], "only names its task"),
        ("patientID", SITES * 7, "only names its task"),
    ],
)
def test_an_identifier_is_left_out_unless_it_is_asked_for(caplog, name, values, reason):
    assert features({"x": np.cos(ROWS), name: values}) == ["x"]
    assert f"{reason}, and is left out. To use it, name it among the `features`." in caplog.text
    if name != "code":
        assert features({name: values}, features=[name]) == [name]
    with pytest.raises(ValueError, match=f"no feature columns. Column '{name}'"):
        features({name: values})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("item", [f"item {i}" for i in ITEMS]),
        ("item_id", [f"item {i}" for i in ITEMS]),
        ("age", ITEMS),
        ("air_quality_index", ITEMS),
        ("day", ROWS),
        ("price", RANDOM.integers(10**4, 10**7, len(ROWS))),
        ("population", RANDOM.integers(10**4, 10**9, 300)[SITES] + ROWS % 5 * 90),
        ("beds", RANDOM.permutation(300)[SITES]),
        ("region", [f"region {i % 60}" for i in SITES]),
        ("class", [f"class {i // 3}" for i in ROWS]),
    ],
)
def test_categories_that_recur_and_measurements_stay(caplog, name, values):
    assert features({name: values}) == [name]
    assert caplog.messages == []


def test_a_table_sorted_by_a_measurement_keeps_it():
    prices = np.sort(RANDOM.choice(10**7, len(ROWS), replace=False))
    assert features({"site": RANDOM.permutation(SITES), "price": prices}) == ["price"]


def test_a_role_asks_for_a_column_too():
    assert features({"n": ROWS}, order_by="n") == ["n"]
    assert features({"name": [f"p{i}" for i in SITES]}, categorical=["name"]) == ["name"]


def test_real_identifiers_are_told_from_real_features(real_data, caplog):
    infer_schema(read_table(real_data / "london_exam/exam.csv", ["school"]), "school", "normexam")
    infer_schema(read_table(real_data / "radon/radon.csv", ["county"]), "county", "log.radon")
    for file in (real_data / "grouped").glob("*.csv"):
        infer_schema(read_table(file, ["task"]), "task", "target", exclude=["role"])
    left_out = [message for message in caplog.messages if "is left out" in message]
    assert [message.split("'")[1] for message in left_out] == ["county.name"]


@pytest.mark.parametrize(("name", "twin"), [("308", "308.0"), ("n001", "N001")])
def test_a_context_with_only_some_rows_spelt_like_the_query_is_refused(name, twin):
    context = read_table(pd.DataFrame({"site": [name, twin, "007", "7"]}), NAMES)
    with pytest.raises(ValueError, match=f"task '{name}' and the context has '{twin}'"):
        of_tasks(context, "site", np.array([name], object), "query")
    assert len(of_tasks(context, "site", np.array(["7"], object), "query")) == 1
