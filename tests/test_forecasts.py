"""Forecasts by horizon: the times to come, backtests, and the cycles that `explain` shows."""

import json

import numpy as np
import pandas as pd
import pytest

from pacjax import tables
from pacjax.sklearn import TaskRegressor
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.reading import read_table
from pacjax.tables.model import backtesting, trainers
from pacjax.tables.model.fitting import read_training
from pacjax.tables.model.forecasting import next_rows
from tests.tables import run, succeed

ROLES = {"task": "shop", "target": "sales", "order_by": "date", "family": "normal"}
WEEK = np.array([0, -5, -5, 0, 10, 40, 20.0])


def panel(times, num_shops=6):
    rng, shop = np.random.default_rng(0), np.repeat(np.arange(num_shops), len(times))
    table = pd.DataFrame({"shop": shop, "date": times[np.tile(np.arange(len(times)), num_shops)]})
    week = WEEK[table["date"].dt.day_of_week] if isinstance(times, pd.DatetimeIndex) else 0
    return table.assign(sales=(100 + 7 * shop + week + rng.normal(0, 1, len(shop))).round(2))


def following(training, history, horizon):
    arguments = "shop", "sales", None, (), (), "date", None, "auto", "auto", {}
    schema = read_training(panel(training, 2), *arguments, Dialect()).schema
    return next_rows(schema, read_table(panel(history, 1), schema.names), horizon)["date"].tolist()


@pytest.fixture(scope="module")
def sales():
    return panel(pd.date_range("2024-01-01", periods=35))


@pytest.fixture(scope="module")
def model(sales):
    return tables.fit(sales, **ROLES, num_steps=5)


@pytest.mark.parametrize("rows", [1, 2, 5, 30])
@pytest.mark.parametrize(
    "freq", ["D", "B", "2D", "W", "4W", "MS", "ME", "QS", "QE", "YS", "YE", "h", "15min", "bh"]
)
def test_the_next_times_are_those_of_pandas(freq, rows):
    times = pd.date_range("2023-10-05", periods=130, freq=freq)
    assert following(times[:100], times[100 - rows : 100], 30) == times[100:].tolist()


def test_a_series_keeps_its_own_step_despite_gaps_and_changing_clocks():
    days = pd.date_range("2024-01-01", periods=60)
    for freq in "B", "W", "MS":
        times = pd.date_range("2024-01-01", periods=30, freq=freq)
        assert following(days, times[:20].delete([3, 17]), 10) == times[20:].tolist()
    thirtieths = pd.to_datetime(["2023-12-30", "2024-01-30", "2024-02-29", "2024-03-30"])
    assert following(days, thirtieths[:2], 2) == thirtieths[2:].tolist()
    for freq, start in ("D", "2024-03-05"), ("B", "2024-03-01"), ("h", "2024-03-30"):
        times = pd.date_range(start, periods=40, freq=freq, tz="Europe/Berlin")
        assert following(times[:20], times[:20], 20) == times[20:].tolist()
    assert following(np.arange(2000, 2020, 2), np.array([2030]), 2) == [2032, 2034]
    assert following(np.arange(9.0), np.array([0.1, 0.2, 0.3, 0.5]), 2) == [0.6, 0.7]


def test_working_days_and_hours_are_kept():
    weekdays = pd.date_range("2024-01-01", periods=45, freq="B")
    stray = weekdays[:40].union([pd.Timestamp("2024-01-13")])
    assert following(stray, stray, 5) == weekdays[40:].tolist()
    for freq in "BMS", "BME", "SMS", "SME", "2W":
        times = pd.date_range("2021", periods=36, freq=freq)
        assert following(times[:24], times[:24], 12) == times[24:].tolist()
    hours = pd.date_range("2024-03-18", "2024-04-04", freq="h", tz="Europe/Berlin")
    hours = hours[(hours.hour >= 9) & (hours.hour < 13)]
    assert following(hours[:48], hours[:48], 16) == hours[48:64].tolist()
    with pytest.raises(ValueError, match="as dates, such as 2022-10"):
        following(np.arange(202201, 202213), np.arange(202210, 202213), 2)


@pytest.mark.parametrize("days", [(15, 30), (14, 28), (1, 10), (5, 25)])
def test_two_days_of_each_month_are_kept(days):
    months = pd.date_range("2023", periods=12, freq="MS")
    times = pd.DatetimeIndex([m.replace(day=min(d, m.days_in_month)) for m in months for d in days])
    assert following(times[:12], times[:12], 12) == times[12:].tolist()


def test_a_horizon_equals_the_query_that_it_stands_for(model, sales, tmp_path):
    history = sales[(sales["shop"] > 3) & (sales.index < len(sales) - 2)].iloc[::-1].copy()
    history.loc[history.index[0], "sales"] = np.nan
    dates = [*pd.date_range("2024-02-02", periods=3), *pd.date_range("2024-02-05", periods=3)]
    query = pd.DataFrame({"shop": [5, 5, 5, 4, 4, 4], "date": dates})
    wanted = model.predict(query, history, quantiles=[0.1])
    found = model.predict(context=history, horizon=3, quantiles=[0.1])
    pd.testing.assert_frame_equal(found, wanted.astype({"date": found["date"].dtype}))

    model.save(tmp_path / "model")
    history.to_csv(tmp_path / "history.csv", index=False)
    succeed(
        f"predict {tmp_path}/model --context {tmp_path}/history.csv --horizon 3 --quantiles 0.1 "
        f"--out {tmp_path}/out.csv --plot {tmp_path}/out.png"
    )
    written = pd.read_csv(tmp_path / "out.csv", parse_dates=["date"])
    pd.testing.assert_frame_equal(written, wanted, check_dtype=False)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    status, _, message = run(f"predict {tmp_path}/model --out {tmp_path}/out.csv")
    assert status == 2
    assert "either --query" in message


def test_a_horizon_that_cannot_be_served_is_refused_with_the_cure(model, sales):
    priced = sales.assign(price=np.random.default_rng(0).random(len(sales)))
    with_price = tables.fit(priced, **ROLES, num_steps=0)
    timeless = tables.fit(sales, task="shop", target="sales", family="normal", num_steps=0)
    blank = sales.assign(sales=sales["sales"].mask(sales["shop"] == 2))
    for fitted, keywords, words in [
        (model, {"query": sales, "context": sales}, "either `query`"),
        (model, {}, "as `context`"),
        (model, {"context": sales, "horizon": 0}, "horizon"),
        (model, {"context": sales, "horizon": 1001}, "limit of 1,000"),
        (model, {"context": blank}, "task '2'.*no row with a target"),
        (model, {"context": sales.assign(shop=sales["shop"].drop(3))}, "context, position 3"),
        (with_price, {"context": priced}, "needs 'price'.*`query`"),
        (timeless, {"context": sales}, "`order_by`"),
    ]:
        with pytest.raises(ValueError, match=words):
            fitted.predict(**{"horizon": 3} | keywords)
    for keywords, words in [
        ({"horizon": 34}, "leaves no history"),
        ({"horizon": 7, "shots": 30}, "fewer `shots`"),
        ({"horizon": 7, "order_by": None}, "`order_by`"),
    ]:
        with pytest.raises(ValueError, match=words):
            tables.validate(sales, **ROLES | keywords)


def test_a_backtest_sees_nothing_after_its_origin_and_scores_as_by_hand(
    sales, monkeypatch, tmp_path
):
    fits, asked, default = [], [], trainers._DEFAULT
    predict_tasks = backtesting.predict_tasks

    def fit(key, training):
        fits.append(sales.iloc[training.grouped.places])
        return default.fit(key, training)

    def predict(*arguments):
        asked.append(arguments[-1])
        return predict_tasks(*arguments)

    monkeypatch.setattr(trainers, "_DEFAULT", default._replace(fit=fit))
    monkeypatch.setattr(backtesting, "predict_tasks", predict)
    page = tmp_path / "report.html"
    found = tables.validate(sales, **ROLES, shots=[0, 2, 9], folds=2, num_steps=2, report=page)
    assert (found.horizon, found.origins) == (8, ["2024-01-19", "2024-01-27"])

    wide, errors = sales.pivot(index="date", columns="shop", values="sales"), {}
    for origin, seen, tasks in zip(pd.to_datetime(found.origins), fits, asked, strict=True):
        assert seen["date"].max() == origin
        assert seen["shop"].nunique() == 3
        last = tasks.data.x[:, 0].max()
        assert set(tasks.query.x[:, 0] - last) == set(range(1, 9))
        past, later = wide[:origin], wide[wide.index > origin][:8]
        guesses = {"last_value": past.iloc[[-1] * 8]}
        guesses["seasonal_last_value"] = past.iloc[[*range(-7, 0), -7]]
        for method, guess in guesses.items():
            error, old = later - guess.to_numpy(), wide.columns.isin(seen["shop"])
            errors.setdefault((method, "known"), []).append(error.loc[:, old])
            errors.setdefault((method, "new"), []).append(error.loc[:, ~old])
    assert not set(fits[0]["shop"]) & set(fits[1]["shop"])
    frames = {"new": found.to_frame().query("shots == 9"), "known": found.known.to_frame()}
    for (method, kind), parts in errors.items():
        value = frames[kind].set_index(["method", "metric"])["value"][method, "rmse"]
        assert value == pytest.approx(np.sqrt(np.mean(np.square(parts))), rel=1e-4)

    assert " seasonal " in str(found).splitlines()[3]
    assert max(map(len, str(found).splitlines())) < 100
    assert json.loads(json.dumps(found.to_dict()))["known"]["rows"]
    assert page.read_text().count("<img") == 2
    assert "2024-01-27" in page.read_text()


def test_a_tasks_own_time_is_backtested_only_on_request(tmp_path):
    table = panel(np.arange(12), 4)
    table.assign(sales=table["sales"] % 1 > 0.5).to_csv(tmp_path / "t.csv", index=False)
    command = f"validate {tmp_path}/t.csv --task shop --target sales --order-by date --json"
    command += " --folds 2 --shots 2 --steps 1"
    plain, tested = (json.loads(succeed(command + more)) for more in ("", " --horizon 2"))
    assert (plain["horizon"], plain["known"]) == (None, None)
    assert (tested["horizon"], tested["origins"]) == (2, ["7", "9"])
    assert "seasonal_last_value" not in {row["method"] for row in tested["rows"]}


def test_explain_shows_the_true_weekly_shape(model, sales, tmp_path):
    found = model.explain(sales, shots=7, plot=tmp_path / "cycles.png")
    week = found.cycles["week"]
    assert week["value"].tolist() == ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    np.testing.assert_allclose(week["effect"], WEEK - WEEK.mean(), atol=2)
    assert ((week["lower"] < week["effect"]) & (week["effect"] < week["upper"])).all()
    assert found.to_dict()["cycles"]["week"][5]["value"] == "Sat"
    assert "at Sat." in str(found)


def test_an_estimator_takes_a_season():
    table, shape = panel(np.arange(16)), np.array([0, 30, -10, -20])
    y = table.pop("sales") + shape[table["date"] % 4]
    estimator = TaskRegressor("shop", order_by="date", season=4, num_steps=3).fit(table, y)
    season = estimator.model_.explain(estimator.context_, shots=4).cycles["season"]
    assert season["value"].tolist() == ["0", "1", "2", "3"]
    np.testing.assert_allclose(season["effect"], shape, atol=3)
