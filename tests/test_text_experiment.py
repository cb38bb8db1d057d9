"""The text study at its smallest, on the real files."""

import json
import sys

from experiments.text import __main__, study
from tests.berts import LAYERS, write_bert


def test_the_quick_preset_names_the_empty_draw_and_the_stand_in(
    real_data, tmp_path, monkeypatch, capsys
):
    arguments = "--preset", "quick", "--data", str(real_data), "--out", str(tmp_path / "out.json")
    monkeypatch.setattr(sys, "argv", ["text", *arguments])
    __main__.main()
    assert "disaster_train_0_16.json, an empty draw" in capsys.readouterr().err
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    found = {(row["setting"], row["method"]): row for row in rows if row["metric"] == "accuracy@16"}
    for method in ("nearest-mean", "MAML", "BMAML", "PACOH", "PACMAML"):
        disaster = found["disaster", method]
        assert disaster["empty_draws"] == ["disaster_train_0_16"]
        assert found["mean", method]["value"] == disaster["value"]
        assert disaster["value"] > found["disaster", "majority"]["value"]
        assert len(found["rating_kitchen_standin", method]["draws"]) == 2


def test_the_paper_preset_runs_on_a_tiny_bert(real_data, tmp_path):
    write_bert(tmp_path)
    paper = study.PRESETS["paper"]
    settings = paper.settings["PACMAML"]
    settings = settings._replace(
        training=settings.training._replace(steps=2),
        new_task=settings.new_task._replace(steps=2),
        fixed_layers=LAYERS - 1,
    )
    small = paper._replace(
        encoder=paper.encoder | {"source": tmp_path, "frozen_layers": LAYERS - 1},
        settings={"PACMAML": settings},
        steps=(2,),
        glue={"RTE": 32},
        length=8,
        tasks=("restaurant",),
        shots=(4,),
        draws=1,
        control=False,
    )
    rows = study.run("small", small, real_data, None)
    (row,) = (r for r in rows if r["method"] == "PACMAML" and r.get("test_size") == 2591)
    assert 0 < row["value"] < 0.5
