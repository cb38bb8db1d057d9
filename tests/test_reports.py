"""A row of a report names the hardware that measured it, however the report was put together."""

import json

import pytest

from benchmarks import docs_tables, report
from experiments.cache import cached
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
