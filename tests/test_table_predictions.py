"""What `predict` can be asked, and what its answers may not depend on."""

import dataclasses
import io
import pickle
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pacjax
from pacjax.tables.model import episodes, pictures
from pacjax.tables.model.fitting import TableDivergenceError
from tests.support import DATA
from tests.tables import run, succeed

PATH, TABLE = DATA / "table-regressor-v2.safetensors", pd.read_csv(DATA / "table.csv")
LABELS = DATA / "table-classifier-v2.safetensors"


def visits(seed, prefix, form):
    """The first two tasks have only dates that read both ways, and numbers that do."""
    rng, task = np.random.default_rng(seed), np.arange(48) // 6
    months, days = rng.integers(1, 13, 48), rng.integers(1, np.where(task < 2, 13, 29))
    dates = pd.to_datetime({"year": 2024, "month": months, "day": days})
    dose = rng.integers(1000, 9000, 48)
    y = dates.dt.day_of_year / 50 + dose / 2000 + rng.normal(size=8)[task] + rng.normal(size=48) / 5
    doses = [f"{d / 1000:.{3 if i < 2 else 2}f}" for i, d in zip(task, dose, strict=True)]
    names = [f"{prefix}{i}" for i in task]
    return pd.DataFrame({"who": names, "when": dates.dt.strftime(form), "dose": doses, "y": y})


@pytest.fixture(scope="module")
def model():
    return pacjax.tables.fit(visits(0, "old", "%d/%m/%Y"), task="who", target="y", num_steps=4)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(model, query, context, count):
    """The predictions of random sets of rows, of those that are not refused."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        names = rng.choice(query["who"].unique(), rng.integers(1, 4))
        rows = query[query["who"].isin(names)].sample(frac=0.6, random_state=rng)
        try:
            yield model.predict(rows, context)[["mean", "lower", "upper"]]
        except ValueError as error:
            assert "could " in str(error)  # noqa: PT017


def assert_one_answer_for_each_row(found):
    rows = pd.concat(found).groupby(level=0)
    assert (rows.size() > 1).sum() >= 10
    np.testing.assert_allclose(rows.max(), rows.min(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("context_form", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("query_form", ["%d/%m/%Y", "%m/%d/%Y", "%Y-%m-%d"])
def test_no_prediction_depends_on_the_other_rows_asked_for(model, query_form, context_form):
    query, context = visits(1, "new", query_form)[:24], visits(2, "new", context_form)
    if query_form == "%Y-%m-%d" or query_form == context_form == "%d/%m/%Y":
        assert_one_answer_for_each_row([*answers(model, query, context, 15)])
        plain = model.predict(visits(1, "new", "%F")[:6], visits(2, "new", "%F"))
        np.testing.assert_allclose(model.predict(query[:6], context)["mean"], plain["mean"], 1e-6)
    elif found := [*answers(model, query, context, 30)]:
        rows = pd.concat(found).groupby(level=0)
        np.testing.assert_allclose(rows.max(), rows.min(), rtol=1e-5, atol=1e-5)


def test_a_query_that_contradicts_training_must_state_its_notation(model):
    query = visits(1, "new", "%m/%d/%Y")
    with pytest.raises(ValueError, match="day first or month first"):
        model.predict(query)
    with pytest.raises(ValueError, match="day first or month first"):
        model.predict(query[:6], context=query)
    plain = visits(1, "new", "%F")
    found = model.predict(query, date_format="%m/%d/%Y")
    np.testing.assert_array_equal(found["mean"], model.predict(plain)["mean"])
    with pytest.raises(ValueError, match="decimal mark"):
        model.predict(plain.assign(dose=plain["dose"].str.replace(".", ",")))


def test_random_draws_follow_the_tasks_name(model, monkeypatch):
    def adapt(key, shared, data):
        return jax.random.normal(key) + data.average(data.y)

    def predict(level, x):
        return pacjax.Regression(level + 0 * x[:, :1], 1 + 0 * x[:, :1])

    monkeypatch.setattr(episodes, "MAX_CONTEXT_ROWS", 3)
    noisy = dataclasses.replace(model, _learner=pacjax.MetaLearner(*[None] * 4, adapt, predict))
    rows = visits(1, "new", "%F")[:24]
    assert_one_answer_for_each_row([*answers(noisy, rows, rows, 12)])
    assert noisy.predict(rows)["mean"].nunique() == 4


def test_levels_quantiles_and_chances_agree_with_each_other():
    model = pacjax.tables.load(PATH)
    rows = model.predict(TABLE, TABLE[::2], level=0.8, quantiles=[0.1, 0.5, 0.9])
    assert list(rows.columns[-3:]) == ["q_0.1", "q_0.5", "q_0.9"]
    np.testing.assert_allclose(rows[["lower", "upper"]], rows[["q_0.1", "q_0.9"]], rtol=1e-6)
    for i, (name, chance) in enumerate({"q_0.1": 0.9, "q_0.5": 0.5, "q_0.9": 0.1}.items()):
        found = model.predict(TABLE, TABLE[::2], above=rows[name][i])["prob_above"][i]
        assert found == pytest.approx(chance, abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{PATH} --level 95", "--level 95.0, but"),
        (f"{PATH} --quantiles 0.5,2", "--quantiles 2.0, but"),
        (f"{PATH} --above nan", "--above nan is no finite number"),
        (f"{LABELS} --above 1", "--quantiles and --above are for numbers"),
        (f"{PATH} --context - --query -", "Standard input holds one table"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(flags, message):
    status, _, err = run(f"predict --query {DATA / 'table.csv'} --out o.csv {flags}")
    assert (status, message in err) == (2, True)


def test_a_pipe_gets_the_table_and_nothing_else(monkeypatch):
    text = TABLE.to_csv(index=False, sep=":", decimal=",").encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    flags = "--encoding utf-16 --separator : --decimal , --quantiles 0.2 --above 101"
    printed = succeed(f"predict {PATH} --query - --out - --names-coincide {flags}")
    found = pd.read_csv(io.StringIO(printed))
    wanted = pacjax.tables.load(PATH).predict(TABLE, quantiles=0.2, above=101, names_coincide=True)
    pd.testing.assert_frame_equal(found.iloc[:, -6:], wanted.iloc[:, -6:])


def test_a_training_task_without_context_is_refused_unless_its_name_is_chance(model):
    old = visits(0, "old", "%F")
    model.predict(visits(1, "new", "%F"))
    model.predict(old, context=old)
    with pytest.raises(ValueError, match=r"1 task of these names \('old0'\).* as `context`"):
        model.predict(old, context=old[6:])
    found = model.predict(old, context=old[6:], names_coincide=True)[:6]
    np.testing.assert_allclose(found["mean"], model.predict(old[:6].replace("old0", "a"))["mean"])


def test_a_plot_shows_a_single_row_on_its_tasks_own_scale_along_what_varies(model, monkeypatch):
    figures, save = [], pictures.as_bytes
    monkeypatch.setattr(pictures, "as_bytes", lambda f, kind: figures.append(f) or save(f, kind))
    rows = visits(1, "$\\new^", "%F")[:12].assign(when="2024-05-05", y=np.arange(12.0) ** 2)
    found = model.predict(rows[::6], rows.drop([0, 6]), plot="p.png")
    assert isinstance(figures[0], Figure)
    for axes, (_, row) in zip(figures[0].axes, found.iterrows(), strict=True):
        (point,), (bar, context) = axes.lines, axes.collections
        assert (axes.get_xlabel(), point.get_marker(), len(context.get_offsets())) == (
            "dose",
            "o",
            5,
        )
        np.testing.assert_allclose(bar.get_segments()[0][:, 1], [row["lower"], row["upper"]])
    assert figures[0].axes[0].get_ylim() != figures[0].axes[1].get_ylim()


def test_the_default_loads_and_predicts_without_placing_an_array_on_a_device():
    pacjax.tables.load(PATH)
    before = len(jax.live_arrays())
    with jax.transfer_guard("disallow_explicit"):
        model = pacjax.tables.load(PATH)
        model.predict(TABLE, TABLE, quantiles=[0.5], above=100)
    assert len(jax.live_arrays()) <= before


def test_models_results_and_errors_survive_pickle(model):
    new = visits(1, "new", "%F")
    copy = pickle.loads(pickle.dumps(model))
    pd.testing.assert_frame_equal(copy.predict(new, new), model.predict(new, new))
    calibrated = model.calibrate(new, 2, level=0.8)
    for result in (model.evaluate(new, 2), model.certify(new, 2, tolerance=1), calibrated):
        assert str(pickle.loads(pickle.dumps(result))) == str(result)
    error = pickle.loads(pickle.dumps(TableDivergenceError(7, model)))
    assert ("step 7" in str(error), str(error.model)) == (True, str(model))
    with pytest.raises(ValueError, match=r"calibrated for `level=0\.8`"):
        calibrated.predict(new, level=0.9)


def test_evaluate_sets_a_saved_model_beside_its_baselines(model):
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def inputs(rows):
        return np.c_[pd.to_datetime(rows["when"]).dt.day_of_year, rows["dose"].astype(float)]

    old, new = visits(0, "old", "%F"), visits(1, "new", "%F").sort_values("when", kind="stable")
    model.save("model")
    found = pacjax.tables.load("model").evaluate(new, 2, order_by="when").to_dict()
    context = new.groupby("who").head(2)
    rows, known = new.drop(context.index), context.groupby("who")["y"]
    ridge = make_pipeline(StandardScaler(), Ridge()).fit(inputs(old), old["y"])
    for name, guess in {
        "context_mean": rows["who"].map(known.mean()),
        "last_value": rows["who"].map(known.last()),
        "pooled_model": ridge.predict(inputs(rows)),
    }.items():
        wanted = np.sqrt(np.mean((guess - rows["y"]) ** 2))
        assert found[f"{name}_overall_rmse"] == pytest.approx(wanted, rel=1e-5)
