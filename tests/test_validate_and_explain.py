"""`validate` and `explain`, against made-up tables with a known truth, and against lme4."""

import json
import pickle
import re
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pacjax
from tests.support import DATA
from tests.tables import run, succeed


def shops(num_tasks=60, num_rows=8, seed=0):
    """y has a slope of 2 in x, a step of 3 in `side`, and tasks and noise of deviation 2 and 1."""
    rng, task = np.random.default_rng(seed), np.arange(num_tasks * num_rows) // num_rows
    x, idle, noise = rng.normal(size=(3, len(task)))
    side, own = rng.choice(["left", "right"], len(task)), 2 * rng.normal(size=num_tasks)[task]
    y = 50 + 2 * x + 3 * (side == "right") + own + noise
    return pd.DataFrame({"shop": task, "x": 100 + 10 * x, "idle": idle, "side": side, "y": y}), own


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_validate_finds_the_errors_that_theory_gives_and_a_task_that_is_off():
    table, _ = shops()
    table.loc[table["shop"] == 7, "y"] += [6, -6] * 4
    roles = {"task": "shop", "target": "y", "family": "normal", "num_steps": 16}
    found = pacjax.tables.validate(table, shots=[0, 1, 4], folds=3, **roles)
    scores = found.to_frame().set_index(["metric", "method", "shots"]).sort_index()
    noise = 1 + 36 / 60
    for (method, shots), variance in {
        ("model", 0): noise + 4,
        ("model", 4): noise + 1 / (1 / 4 + 4 / noise),
        ("random_intercept", 4): noise + 1 / (1 / 4 + 4 / noise),
        ("pooled_model", 4): noise + 4,
        ("training_mean", 4): noise + 4 + 4 + 9 / 4,
        ("context_mean", 1): 2 * (noise + 4 + 9 / 4),
    }.items():
        value, error = scores.loc["rmse", method, shots]
        assert abs(value - variance**0.5) < 2 * error < 0.7
    assert scores.loc["coverage", "value"].between(0.9, 0.99).all()
    assert found.worst_tasks.index[0] == "7"
    # That baseline is the true model here.
    assert re.match("No clear gain: .* a random intercept", found.verdict)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_validate_tells_filling_gaps_from_forecasting_on_random_walks():
    steps = np.random.default_rng(0).normal(size=(40, 15))
    shop, day = np.indices(steps.shape).reshape(2, -1)
    table = pd.DataFrame({"shop": shop, "day": day, "y": steps.cumsum(axis=1).ravel()})
    found = pacjax.tables.validate(
        table, task="shop", target="y", shots=[0, 5], folds=2, num_steps=16, report="r.html"
    )
    assert found.verdict.startswith("Worth using for filling gaps")
    assert "Worth using for forecasts" not in found.verdict
    scores = found.forecast.to_frame().set_index(["metric", "method"])
    _, value, error = scores.loc["rmse", "model"]
    # The variance is 1 to 10 for as many steps ahead.
    assert abs(value - 5.5**0.5) < 2 * error < 0.7
    axes = Figure().subplots()
    pacjax.plots.plot_validation(axes, found)
    drawn = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert drawn["model, forecasting"] == [[1, value]]
    assert "filling gaps" in axes.get_title()
    assert "last value" in Page(Path("r.html").read_text()).texts


def test_validate_is_not_fooled_by_many_columns_of_noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 41))).add_prefix("c").assign(shop=np.arange(60) // 4)
    found = pacjax.tables.validate(table, task="shop", target="c0", shots=2, folds=3, num_steps=16)
    errors = found.to_frame().query("metric == 'rmse'").set_index("method")["value"]
    assert errors["model"] > 0.95 * table["c0"].std()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_report_of_a_forecast_of_labels_keeps_the_users_text_as_text():
    table, _ = shops(12, 6)
    name = "<script>$\\x^$</script>"
    table["shop"] = "<iframe>" + table["shop"].astype(str)
    table.assign(day=np.arange(72) % 6, **{name: table["y"] > 51}).to_csv("t.csv", index=False)
    flags = f"--task shop --target {name} --features x,day --order-by day --steps 4 --folds 2"
    found = json.loads(succeed(f"validate t.csv {flags} --shots 1,3 --report r.html --json"))
    rows = pd.DataFrame(found["rows"]).set_index(["method", "shots", "metric"])["value"]
    labels = (table["y"] > 51).to_numpy().reshape(12, 6)
    assert rows["last_value", 3, "accuracy"] == np.mean(labels[:, 3:] == labels[:, 2:3])
    assert 0.5 < rows["model", 3, "auc"] < 1
    page = Page(Path("r.html").read_text())
    assert not page.tags & {"script", "iframe", "link"}
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"]
    assert f"Predicting {name} for a new shop" in page.texts
    assert found["worst_tasks"][0]["task"] in page.texts


def test_a_named_method_is_refitted_without_the_tasks_that_it_predicts(monkeypatch):
    def fit_method(key, tasks, *_):
        learner = pacjax.MetaLearner(*[None] * 4, lambda key, shared, data: shared.params, predict)
        return (
            learner,
            SimpleNamespace(shared=pacjax.Shared(tasks.data.y.mean(), {}), summary=None),
            None,
        )

    def predict(mean, x):
        return pacjax.Regression(mean + 0 * x, 1 + 0 * x)

    monkeypatch.setattr(pacjax.tables.model.tuning, "fit_method", fit_method)
    table = pd.DataFrame({"shop": [*"aabbcc"], "x": [0, 1] * 3, "y": [0, 0, 3, 3, 9, 9]})
    found = pacjax.tables.validate(table, task="shop", target="y", method="maml", shots=0)
    assert found.worst_tasks["bias"].to_dict() == {"c": -7.5, "a": 6, "b": 1.5}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--shots 1,8", "--shots 8 is too many"),
        ("--folds 1", "--folds 1, but"),
        ("--folds 2", "fitted to only one"),
        ("--report r.pdf", "must end in .html"),
    ],
)
def test_a_validation_that_cannot_be_done_is_refused(flags, message):
    shops(3)[0].to_csv("t.csv", index=False)
    status, _, err = run(f"validate t.csv --task shop --target y {flags}")
    assert (status, message in err) == (2, True)


def test_explain_recovers_the_truth_in_the_users_units():
    table, own = shops()
    model = pacjax.tables.fit(table, task="shop", target="y", family="normal", num_steps=24)
    found = model.explain(table, shots=4, plot="e.svg")
    assert list(found.importance.index) == ["x", "side", "idle"]
    assert abs(found.importance["idle"]) < 0.03
    # Shuffling adds twice the variance that the column explains.
    assert found.importance["x"] == pytest.approx((1.25 + 8) ** 0.5 - 1.25**0.5, rel=0.12)
    slope, error = found.slopes.loc["x"]
    assert abs(slope - 0.2) < 2.5 * error
    assert error == pytest.approx(0.1 / np.sqrt(420), rel=0.5)
    side = found.effects["side"].set_index("value")["effect"]
    assert side["right"] - side["left"] == pytest.approx(3, abs=0.25)
    np.testing.assert_allclose(found.variance, [4 + 9 / 4, own.var(), 1], rtol=0.15)
    offsets = found.tasks["offset"][table["shop"].astype(str)]
    assert np.corrcoef(offsets, own)[0, 1] > 0.97
    assert "Effect of side" in Path("e.svg").read_text()
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_explain_agrees_with_lme4_on_the_sleep_study(real_data):
    """The figures are those of lmer(Reaction ~ Days + (Days | Subject), sleepstudy)."""
    path = real_data / "sleepstudy/sleepstudy.csv"
    found = pacjax.tables.fit(path, task="Subject", target="Reaction").explain(path, shots=5)
    slope, error = found.slopes.loc["Days"]
    assert (slope, error) == (pytest.approx(10.467, abs=0.5), pytest.approx(1.546, abs=0.4))
    np.testing.assert_allclose(found.variance / found.variance.sum(), [0.28, 0.52, 0.2], atol=0.07)
    tasks = found.tasks.loc[["308", "309", "335", "337"]]
    np.testing.assert_allclose(tasks["slope_Days"], [19.67, 1.85, -0.28, 19.10], atol=3.5)
    np.testing.assert_allclose(tasks["offset"], [43.65, -79.19, -48.72, 73.72], atol=7)


@pytest.mark.parametrize("name", ["classifier-v2", "forecaster-v2", "regressor-v1"])
def test_every_kind_of_model_is_explained_as_json(name):
    command = f"explain {DATA}/table-{name}.safetensors {DATA}/table.csv --shots 2 --json"
    found = json.loads(succeed(command))
    assert min(found["variance"].values()) >= 0
    effects = pd.DataFrame(found["effects"]["dose"])
    assert (effects["lower"] <= effects["effect"]).all()
    if "label" in effects:
        np.testing.assert_allclose(effects.groupby("value")["effect"].sum(), 0, atol=1e-9)
        effects = effects[effects["label"] == "high"]
    assert effects["effect"].iloc[-1] > 0 > effects["effect"].iloc[0]
