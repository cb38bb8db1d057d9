"""The comparison with other tools: its cuts, scores and summary, with no R and no peer."""

import json
import sys

import numpy as np
import pandas as pd
import pytest

from experiments.comparison import __main__ as comparison
from experiments.comparison import awkward, cutting, summary
from experiments.comparison.cases import Table, tables

RNG = np.random.default_rng(0)


def scores(about, query, context=None, **prediction):
    return Table("t", about, "", None, context, pd.DataFrame(query)).score(pd.DataFrame(prediction))


def test_scores_are_those_of_the_page():
    numbers = scores({}, {"target": [0, 5]}, mean=[3, 1], lower=[-1, 0], upper=[1, 4])
    wanted = {"error": 12.5**0.5, "bias": -0.2, "interval_score": (6 + 40) / 2, "coverage": 0.5}
    assert numbers == pytest.approx(wanted)
    labels = scores({"kind": "label"}, {"target": ["no", "yes"]}, mean=[0.2, 0.2])
    assert labels == pytest.approx({"error": -np.log(0.4), "bias": -0.6})
    sized = scores({"keywords": {"exposure": "n"}}, {"target": [1, 1], "n": [1, 9]}, mean=[2, 4])
    assert sized["error"] == pytest.approx(5**0.5)
    series = {"task": list("aabb"), "target": [1, 1, 10, 10]}
    panel = scores({"horizon": 2}, series, pd.DataFrame(series), mean=[2, 0, 13, 13])
    assert panel == pytest.approx({"error": (1 + 0.3) / 2, "bias": 0.15})
    with pytest.raises(FloatingPointError):
        scores({}, {"target": [0, 5]}, mean=[3, np.nan])


def test_a_new_tasks_context_is_its_earliest_rows_and_its_parent_is_new():
    source = pd.DataFrame({"id": np.arange(200) // 10, "day": RNG.permutation(200), "y": 1.0})
    source["town"] = source["id"] // 4
    entry = {"task": "id", "target": "y", "features": "day town", "time": "day"}
    rows, about = cutting.cut_table(source, entry, RNG)
    days = rows.pivot_table("day", "task", "role", ["min", "max", "count"])
    assert days["count"].sum().to_dict() == {"context": 40, "query": 40, "train": 120}
    assert (days["min", "query"] > days["max", "context"]).sum() == 8
    assert about["shots"] == 5

    rows, _ = cutting.cut_table(source, entry | {"keywords": {"within": "town"}}, RNG)
    towns = rows.groupby("role")["town"].agg(set)
    assert towns["train"].isdisjoint(towns["context"])
    assert rows.groupby("role")["task"].nunique().tolist() == [8, 4, 12]


def test_no_method_sees_a_panel_after_its_origin():
    dates = pd.date_range("2024-01-01", periods=30)
    source = pd.DataFrame({"task": np.repeat(range(7), 30), "date": np.tile(dates, 7), "target": 1})
    steps = {"short": 2, "long": 8, "history": 20, "horizon": 5}
    rows, about = cutting.cut_panel(source[:-1], {"series": 9, "steps": steps}, RNG)
    parts = (rows[rows["role"] == role] for role in ("train", "context", "query"))
    short, long = Table("t", about, "", *parts).cases().values()
    assert [len(part) for part in (*short[1:], long.context)] == [4 * 20, 2 * 2, 2 * 5, 2 * 8]
    assert short.train["date"].max() == short.context["date"].max() == dates[24]
    assert short.query["date"].min() == dates[25]
    assert "target" not in short.query


def test_the_best_single_peer_is_one_model_for_all_cases():
    def of(**errors):
        return {name.replace("_", " "): {"error": e, "bias": 0} for name, e in errors.items()}

    peers = {"x": of(a=4, a_on_logs=1, b=2, rare=0.5), "y": of(a=3, b=2)}
    rows = summary.rows("set", of(x=1, y=3), peers)
    found = [(row["method"], row["value"]) for row in rows if row["metric"] == "error ratio"]
    assert [value for _, value in found] == pytest.approx([2, 1.5, 3**0.5, 1, 3**0.5])
    assert (found[0][0], found[1][0], "a on logs" in found[-1][0]) == ("rare", "b", True)


def test_the_default_is_set_beside_stored_scores_of_the_very_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(awkward, "PROPOSALS", 1000)
    monkeypatch.setitem(cutting.CATALOGUE, "awkward", {"outliers": {"source": "awkward"}})
    flags = f"--tables {tmp_path} --sets awkward --out {tmp_path}/out.json"
    monkeypatch.setattr(sys, "argv", ["", *flags.split()])
    # Without stored scores for these rows, it would import the peers.
    monkeypatch.setitem(sys.modules, "experiments.comparison.table_peers", None)
    comparison.main()
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    found = {row["metric"]: row["value"] for row in rows if row["setting"] == "outliers"}
    assert 0.98 < found["error ratio"] < 1.05

    (table,) = tables(tmp_path / "awkward")
    truth = table.score(awkward.true_model("outliers"))
    assert truth["coverage"] == pytest.approx(0.95, abs=0.02)
    with pytest.raises(ImportError):
        comparison.peer_scores(table._replace(digest="other rows"), comparison.PEERS)
