"""A row of a report names the hardware that measured it, however the report was put together."""

import json

import pytest

from benchmarks import docs_tables, headlines, report
from experiments.cache import cached
from experiments.comparison import summary
from experiments.runner import Experiment


def row(setting):
    return {"setting": setting, "method": "m", "metric": "rmse", "value": 1.0}


def test_a_partial_rerun_and_a_cache_keep_the_hardware_of_earlier_rows(tmp_path, monkeypatch):
    out = tmp_path / "out.json"
    out.write_text(json.dumps({"hardware": "oldest", "rows": [row("a"), row("b")]}))
    monkeypatch.setattr(report, "hardware", lambda: "older")
    cached(tmp_path, "c", lambda: [row("c")])
    monkeypatch.setattr(report, "hardware", lambda: "new")
    experiment = Experiment("toy", None, ["cpu"])
    args = experiment.parse_args(["--out", str(out)])
    experiment.report(args, [row("b"), *cached(tmp_path, "c", list)], partial=True)
    stamps = {row["setting"]: row["hardware"] for row in json.loads(out.read_text())["rows"]}
    assert stamps == {"a": "oldest", "b": "new", "c": "older"}

    assert [row["hardware"] for row in experiment.earlier_rows(args)] == list(stamps.values())
    with pytest.raises(SystemExit):
        experiment.earlier_rows(args, "--validation")

    page = docs_tables.regenerate(f"<!-- results: {out} setting=a,c -->\n<!-- end -->")
    assert "From `python -m experiments.toy --preset cpu` on oldest and on older." in page


def test_the_readmes_table_has_the_fresh_sets_alone(monkeypatch):
    def scores(error):
        return {"error": error, "interval_score": 1.0, "bias": 0.01, "coverage": error / 10}

    ours = {"a": scores(9.0), "b": scores(8.0)}
    peers = {"a": {"p": scores(9.0), "q": scores(36.0)}, "b": {"p": scores(8.0), "q": scores(4.0)}}
    rows = [row for name in ("fresh", "grouped") for row in summary.rows(name, ours, peers)]
    monkeypatch.setattr(headlines, "_compared", lambda: rows)
    wanted = "| 2 tables | 1.41 | 1.00 | 2.00 | +1.0% | 85%, at least 80% |"
    assert headlines.comparison().splitlines()[2:] == [wanted]
    assert "| b | q | 2.00 |" in headlines.cases()
    assert "| `grouped` | 2 tables | 1.41 | 1.00 | p |" in headlines.sets()
