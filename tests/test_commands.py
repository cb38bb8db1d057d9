"""The commands, on real tables that are split by task."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support import DATA
from tests.tables import run, split_by_task, succeed

SLEEP = "--task Subject --target Reaction"
TABLES = {
    "sleepstudy": ("sleepstudy.csv", SLEEP, 60),
    "london_exam": (
        "exam.csv",
        "--task school --target normexam --exclude student,type,vr",
        1.5,
    ),
}


@pytest.fixture(scope="module")
def folders(real_data, tmp_path_factory):
    """For each table, a folder with train.csv, new.csv and a fitted model."""
    result = {name: tmp_path_factory.mktemp(name) for name in TABLES}
    for name, (file, flags, _) in TABLES.items():
        split_by_task(real_data / name / file, flags.split()[1], folder := result[name])
        succeed(f"fit {folder}/train.csv {flags} --steps 40 --out {folder}/model")
    return result


@pytest.fixture
def name(request, folders, tmp_path, monkeypatch):
    """Works in a copy of one table's folder; by default the sleep study's."""
    name = getattr(request, "param", "sleepstudy")
    monkeypatch.chdir(shutil.copytree(folders[name], tmp_path / name))
    return name


on_both = pytest.mark.parametrize("name", TABLES, indirect=True)


@on_both
def test_predict_keeps_the_rows_and_beats_each_tasks_own_mean(name):
    _, task, _, target, *_ = TABLES[name][1].split()
    new = pd.read_csv("new.csv").sample(frac=1, random_state=0)
    context = new.groupby(task).head(4)
    query = new.drop(context.index)
    context.to_csv("seen.csv", index=False)
    query.drop(columns=target).to_csv("query.csv", index=False)
    succeed("predict model --context seen.csv --query query.csv --out out.csv")
    out, y = pd.read_csv("out.csv"), query[target].to_numpy()
    pd.testing.assert_frame_equal(out.iloc[:, :-4], pd.read_csv("query.csv"))
    assert list(out.columns[-4:]) == ["mean", "std", "lower", "upper"]
    own_mean = query[task].map(context.groupby(task)[target].mean())
    assert np.std(out["mean"] - y) < 0.9 * np.std(own_mean - y)
    assert np.mean((out["lower"] < y) & (y < out["upper"])) > 0.85
    # The family decides the exact factor.
    np.testing.assert_allclose(out["upper"] - out["lower"], 3.92 * out["std"], rtol=0.15)


@on_both
def test_evaluate_and_certify_count_tasks(name):
    flags, tolerance = TABLES[name][1:]
    sizes = pd.read_csv("new.csv")[flags.split()[1]].value_counts()
    shots = min(sizes.min(), 8)
    metrics = json.loads(succeed(f"evaluate model new.csv --shots {shots} --json --plot plot.svg"))
    command = f"certify model new.csv --shots {shots} --tolerance {tolerance}"
    certificate = json.loads(succeed(f"{command} --json"))
    for result in (metrics, certificate):
        assert result["num_tasks"] == sum(sizes > shots)
        assert result["num_left_out"] == sum(sizes <= shots)
    assert metrics["rmse"] < tolerance
    floor = 1 - 0.05 ** (1 / certificate["num_tasks"])
    assert max(floor, certificate["empirical_risk"]) <= certificate["bound"] < 1
    assert succeed(f"{command} --plot terms.svg").startswith("With 95% confidence")
    assert "Calibration on" in Path("plot.svg").read_text()
    assert "Certificate at 95%" in Path("terms.svg").read_text()


def test_a_new_process_predicts_identically(name):
    command = "predict model --context new.csv --query new.csv --out"
    succeed(f"{command} here.csv")
    subprocess.run([sys.executable, "-m", "pacjax", *command.split(), "there.csv"], check=True)
    pd.testing.assert_frame_equal(*map(pd.read_csv, ("here.csv", "there.csv")), check_exact=True)


def test_a_task_without_context_gets_the_prior(name):
    succeed("predict model --query new.csv --out prior.csv")
    status, _, err = run("predict model --context train.csv --query new.csv --out out.csv")
    assert (status, "6 of 6 tasks have no context" in err) == (0, True)
    pd.read_csv("new.csv")[:0].to_csv("none.csv", index=False)
    succeed("predict model --context none.csv --query new.csv --out empty.csv")
    for file in ("out.csv", "empty.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(file), pd.read_csv("prior.csv"))


def test_certify_refuses_training_tasks_even_renamed_and_cut_short(name):
    table = pd.read_csv("train.csv")
    table[table["Days"] < 7].assign(Subject=table["Subject"] + 1000).to_csv("t.csv", index=False)
    status, out, err = run("certify model t.csv --shots 3 --tolerance 60")
    assert (status, out) == (2, "")
    assert "12 of the 12 tasks in t.csv have the rows of tasks that the model was trained" in err


def test_certify_uses_the_bound_that_is_asked_for(name):
    command = "certify model new.csv --shots 8 --tolerance 1e6 --json --method"
    kl, betting = (json.loads(succeed(f"{command} {method}")) for method in ("kl", "betting"))
    assert kl["empirical_risk"] == 0
    assert kl["bound"] == pytest.approx(1 - 0.05 ** (1 / kl["num_tasks"]))
    assert betting["bound"] > kl["bound"]


def test_equal_names_can_be_declared_a_coincidence(name):
    pd.read_csv("new.csv").replace({"Subject": {308: 309}}).to_csv("t.csv", index=False)
    command = "certify model t.csv --shots 8 --tolerance 60"
    assert "--names-coincide" in run(command).err
    assert run(f"{command} --names-coincide").status == 0


def test_a_named_method_stops_on_validation_tasks_which_certify_refuses(name):
    flags = "--method maml --order-by Days --steps 200 --plot history.svg"
    err = run(f"fit train.csv {SLEEP} {flags} --out maml").err
    assert "validation loss" in Path("history.svg").read_text()
    assert "the best on 2 validation tasks" in err
    assert "12 of the 12 tasks" in run("certify maml train.csv --shots 3 --tolerance 60").err
    assert "its first 3 rows" in succeed("certify maml new.csv --shots 3 --tolerance 60")


def test_divergence_keeps_the_earlier_model_and_the_last_finite_one(name, tmp_path):
    before = (tmp_path / name / "model").read_bytes()
    status, _, err = run(f"fit train.csv {SLEEP} --method maml --learning-rate 1e4 --out model")
    assert status == 2
    assert "diverged at step" in err
    assert (tmp_path / name / "model").read_bytes() == before
    succeed("predict model.last-finite --query new.csv --out out.csv")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"fit missing.csv {SLEEP} --out m", "missing.csv: No such file"),
        (f"fit train.csv {SLEEP} --out train.csv", "is also an input"),
        (f"fit train.csv {SLEEP} --out nowhere/m", "does not exist"),
        (f"fit train.csv {SLEEP} --features Reaction --out m", "one role"),
        ("predict train.csv --query new.csv --out out.csv", "train.csv is not a pacjax model"),
        ("predict model --query new.csv --out model", "is also an input"),
        ("predict model --query new.csv --out a.xlsx#b", "names a sheet"),
        (f"fit train.csv {SLEEP} --out .", "is a folder"),
        ("predict model --query new.csv --out out.ods", "writes no .ods files"),
        ("predict model --query new.csv --out a.png --plot a.png", "named for two outputs"),
        ("fit train.csv --task Subject --target Reactoin --out m", "Did you mean 'Reaction'?"),
        ("certify model new.csv --shots 3", "Pass --tolerance"),
        ("evaluate model new.csv --shots 2001", "over the limit of 2,000"),
        ("evaluate model new.csv --shots 3 --order-by Reaction", "Name a time column"),
        ("evaluate model new.csv --shots 10", "the largest has 10 rows"),
        ("evaluate model new.csv --shots 3 --plot plot.doc", "must end in"),
        ("certify model new.csv --shots 3 --tolerance 60 --delta 5", "between 0 and 1"),
    ],
)
def test_a_mistake_gets_status_2_and_one_paragraph(name, command, message):
    status, out, err = run(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize("model", sorted(DATA.glob("table-*.safetensors")), ids=lambda p: p.stem)
def test_a_model_of_every_format_version_predicts_as_it_did(model, tmp_path):
    table = DATA / "table.csv"
    succeed(f"predict {model} --context {table} --query {table} --out {tmp_path}/out.csv")
    found, wanted = map(pd.read_csv, (tmp_path / "out.csv", model.with_suffix(".csv")))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-3)
    assert "trained or validated" in run(f"certify {model} {table} --shots 1 --tolerance 1").err


def test_help_does_not_import_jax():
    code = "import sys, pacjax.cli.arguments as a; a.parser().format_help(); "
    code += "sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_demo_shows_that_meta_training_helps(tmp_path):
    out = succeed(f"demo --plot {tmp_path}/demo.png")
    before, after = (
        float(line[26:].split()[0]) for line in out.splitlines() if "training  " in line
    )
    assert after < 0.3 * min(before, 1)
    assert "With 95% confidence" in out
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
