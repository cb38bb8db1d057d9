"""The two regression experiments: their quick presets, baselines, selection and reports."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.stats

import pacjax
from benchmarks.docs_tables import ROOT
from benchmarks.report import pivot, table
from experiments.cache import cached
from experiments.regression import baselines, grids, search
from experiments.regression.settings import SETTINGS
from experiments.sample_size import study
from experiments.sample_size.__main__ import PRESETS
from experiments.sample_size.claims import contrasts


def run(module, *arguments):
    command = [sys.executable, "-m", f"experiments.{module}", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def values(path):
    rows = json.loads(path.read_text())["rows"]
    return {(row["setting"], row["method"], row["metric"]): row["value"] for row in rows}


@pytest.fixture(scope="module")
def quick(real_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("regression") / "quick.json"
    result = run("regression", "--preset", "quick", "--data", real_data, "--out", out)
    assert result.returncode == 0, result.stderr
    return out


@pytest.mark.parametrize(
    ("setting", "method", "known"),
    [
        ("physionet_gcs", "context-mean", 2.002),
        ("physionet_gcs", "last-value", 1.238),
        ("physionet_hct", "context-mean", 3.009),
        ("physionet_hct", "last-value", 2.538),
        ("berkeley", "last-value", 0.0558),
        ("berkeley", "linear-differences", 0.0493),
    ],
)
def test_baselines_match_independently_computed_values(quick, setting, method, known):
    assert values(quick)[setting, method, "rmse"] == pytest.approx(known, rel=2e-3)


def test_learners_beat_the_context_mean(quick):
    found = values(quick)
    assert np.isfinite(list(found.values())).all()
    for setting, method in [
        ("sleepstudy", "auto"),
        ("sinusoid", "marginal-likelihood-gp"),
        ("london_exam", "mixed-lm"),
    ]:
        assert found[setting, method, "rmse"] < found[setting, "context-mean", "rmse"]
    assert found["sleepstudy", "auto", "seconds"] > 0


def test_a_filtered_run_replaces_only_its_own_rows(quick, real_data, tmp_path):
    report, out = json.loads(quick.read_text()), tmp_path / "stale.json"
    out.write_text(json.dumps(report | {"rows": [r | {"value": -1} for r in report["rows"]]}))
    cell = "--settings", "radon", "--methods", "context-mean", "--data", real_data, "--out", out
    assert run("regression", "--preset", "quick", *cell).returncode == 0
    expected = {
        k: v if k[:2] == ("radon", "context-mean") else -1 for k, v in values(quick).items()
    }
    assert list(values(out).items()) == list(expected.items())
    assert "Use that preset" in run("regression", "--preset", "cpu", *cell).stderr


def test_the_mixed_model_is_calibrated_where_it_is_true():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(300, 12, 2))
    offset, slope = generator.normal([3, 1], [1, 0.5], (300, 2)).T[..., None]
    y = offset + slope * x[..., 0] - 2 * x[..., 1] + 0.3 * generator.normal(size=(300, 12))
    tasks = pacjax.stack_tasks(zip(x, y, strict=True))
    new = pacjax.split_tasks(jax.random.key(0), tasks[100:], 2)
    predictor = baselines.mixed_lm(SETTINGS["sleepstudy"], tasks[:100])
    moments = [predictor(task.data, task.query.x) for task in new]
    mean, std = (np.concatenate(part) for part in zip(*moments, strict=True))
    assert np.std((new.query.y - mean) / std) == pytest.approx(1, abs=0.08)
    assert np.median(std) < 0.5
    expected = scipy.stats.norm.logpdf(new.query.y, mean, std).mean()
    assert baselines.score(predictor, new).log_likelihood.mean == pytest.approx(expected, abs=1e-4)


def test_validation_tasks_are_neither_trained_nor_tested_on(real_data):
    parts = SETTINGS["london_exam"].search_splits(real_data)
    assert list(map(len, parts)) == [37, 7, 21]
    assert sum(part.sizes.sum() for part in parts) == 4059


def test_sample_size_quick(tmp_path):
    out = tmp_path / "quick.json"
    result = run("sample_size", "--preset", "quick", "--out", out)
    assert result.returncode == 0, result.stderr
    found = values(out)
    assert out.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    for method in "pacoh", "pacmaml":
        assert 0.1 < found[10, method, "rmse"] < 1
        assert found[10, method, "W"] > found[10, method, "hyper"] > 0
    assert found[10, "pacoh", "shift"] > 0 == found[10, "pacmaml", "shift"]


def test_a_fold_has_no_say_in_its_own_setting():
    # The second setting has the lower mean, thanks to the first fold alone.
    errors = np.array([[[9.0, 1, 1, 1]], [[0, 2, 2, 2]]])
    assert study.cross_validated(errors) == pytest.approx([(9 + 2 + 2 + 2) / 4])


def test_alpha_is_the_stated_share_of_beta():
    for grid in study.grids_of("pacmaml", 30, PRESETS["paper"]):
        ratios = np.array(grid["support_temperature"]) * 5 / (grid["temperature"][0] * 30)
        assert ratios == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])


def test_a_cached_cell_is_computed_once(tmp_path):
    assert cached(tmp_path, "a", lambda: [{"value": 1}]) == [{"value": 1}]
    assert cached(tmp_path, "a", lambda: [{"value": 2}]) == [{"value": 1}]
    assert cached(tmp_path, "b", lambda: [{"value": 2}]) == [{"value": 2}]


def test_tables_show_spreads_and_published_values():
    cell = {"setting": "cauchy", "method": "gp"}
    rows = [
        cell | {"metric": "rmse", "value": 0.19999, "spread": 0.0042, "decimals": 3},
        cell | {"metric": "published", "value": 0.209},
    ]
    assert table(rows).endswith("| cauchy | gp | 0.200 ± 0.004 | 0.209 |")
    assert pivot(rows, ["method"], "setting")[1] == [["gp", "0.200 ± 0.004 (0.209)"]]


def test_every_searched_cell_has_a_committed_choice_from_its_grids():
    searched = {cell for cell, own in grids.CPU.items() if len(search.candidates(own)) > 1}
    rows = json.loads(search.CHOSEN.read_text())["rows"]
    assert {(row["setting"], row["method"]) for row in rows} == searched
    results = json.loads(search.CHOSEN.with_name("regression.json").read_text())["rows"]
    used = {(r["setting"], r["method"]): r["chosen"] for r in results if "chosen" in r}
    for row in rows:
        choices = search.candidates(grids.CPU[row["setting"], row["method"]])
        errors = [np.inf if error is None else error for error in row["candidates"]]
        assert len(errors) == len(choices)
        assert row["chosen"] == choices[np.argmin(errors)] == used[row["setting"], row["method"]]


def test_contrasts_are_paired_by_draw():
    def row(method, size, draws):
        return {"setting": size, "method": method, "metric": "rmse", "draws": draws}

    rows = [row("maml", 5, [1, 5]), row("maml", 10, [0, 2]), row("pacmaml", 5, [0.5, 4.5])]
    found = {(r["setting"], r["metric"]): (r["value"], r["spread"]) for r in contrasts(rows)}
    assert found == {("5 to 10", "change"): (-2, 1), (5, "excess"): (0.5, 0)}


def test_named_quick(real_data, tmp_path):
    result = run("named", "--preset", "quick", "--data", real_data, "--out", tmp_path / "out.json")
    assert result.returncode == 0, result.stderr
    found = values(tmp_path / "out.json")
    assert found["sleepstudy", "maml", "rmse"] < 60
    assert found["sleepstudy", "maml", "coverage"] > 0.8
