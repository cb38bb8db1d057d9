"""The default in calendar time: cycles, trends, and backtests that know nothing of the future."""

import functools

import numpy as np
import pandas as pd
import pytest

import pacjax
from pacjax.auto import calendar, members
from pacjax.auto.calendar import Calendar

WEEK = np.array([0, 0.1, 0.2, 0.1, 1, 3, -4])


def panel(seed, num_tasks=12, num_days=70, own=0.0, walk=0.0):
    """Its last week is to be forecast. `truth` has no noise."""
    rng, day = np.random.default_rng(seed), np.arange(num_days)
    shared = WEEK[day % 7] + walk * np.random.default_rng(9).normal(size=num_days).cumsum()
    shapes = own * rng.normal(size=(num_tasks, 7))[:, day % 7]
    truth = (shared + shapes + 3 * rng.normal(size=(num_tasks, 1))).ravel()
    table = pd.DataFrame({"task": np.repeat(np.arange(num_tasks), num_days) + 100 * seed})
    table["day"] = np.tile(day, num_tasks)
    table["date"] = pd.Timestamp("2025-01-06") + pd.to_timedelta(table["day"], "D")
    return table.assign(truth=truth, y=truth + 0.2 * rng.normal(size=len(truth)))


def fit(table, time="date", **keywords):
    past = table[table["day"] < table["day"].max() - 6]
    return pacjax.tables.fit(
        past, task="task", target="y", features=[time], order_by=time, **keywords
    )


def forecast(model, table, shots):
    is_future = table["day"] > table["day"].max() - 7
    return model.predict(table[is_future], table[~is_future].groupby("task").tail(shots))


def error(rows):
    return np.sqrt(np.mean((rows["mean"] - rows["truth"]) ** 2))


@pytest.mark.parametrize("keywords", [{}, {"time": "day", "season": 7}], ids=["dates", "season"])
def test_the_shared_cycle_serves_a_series_with_less_than_one_period(keywords):
    # On irregular dates.
    training = panel(0).sample(frac=0.8, random_state=0)
    assert error(forecast(fit(training, **keywords), panel(1), 3)) < 0.2


def test_a_series_learns_its_own_shape_as_its_history_grows():
    model, new = fit(panel(0, own=1)), panel(1, 30, own=1)
    assert error(forecast(model, new, 42)) < 0.2 < 0.7 < error(forecast(model, new, 2))


def test_a_shared_walk_goes_on_from_its_last_value_with_a_variance_that_grows():
    model = fit(panel(0, walk=0.5))
    stds = forecast(model, panel(1, walk=0.5), 20).groupby("day")["std"].mean().to_numpy()
    np.testing.assert_allclose(stds, np.hypot(0.2, 0.5 * np.arange(1, 8) ** 0.5), rtol=0.4)
    assert stds[-1] > 1.7 * stds[0]
    # One to eight steps ahead. Had other series told it those days, it would promise 0.2.
    assert model.outlook.errors[model.outlook.sizes.index(5)] > 0.6


def test_no_row_from_after_an_origin_goes_into_its_shared_weights(monkeypatch):
    found, known = [], members._before

    def noted(work, origin, blocks, groups):
        kept, arrays = known(work, origin, blocks, groups), work.problem.rows
        later = arrays.y[arrays.x[:, 0] > origin]
        found.extend(np.isin(block.y[block.mask], later).any() for block in kept)
        return kept

    monkeypatch.setattr(members, "_before", noted)
    fit(panel(0, 6, 40), num_steps=2)
    assert len(found) >= 36
    assert not any(found)


def test_series_that_do_not_run_side_by_side_are_scored_in_their_own_time():
    table = panel(0, num_days=21)
    table["date"] += pd.to_timedelta(28 * table["task"], "D")
    assert fit(table).outlook.num_tasks[0] == 12
    found = pacjax.tables.validate(
        table[["task", "date", "y"]], task="task", target="y", order_by="date", shots=[7], folds=2
    )
    assert found.horizon is None
    assert "worth using" in found.verdict.lower()


@functools.cache
def totals(seed):
    steps = np.random.default_rng(seed).lognormal(0, 1.2, (25, 14)).round(2)
    table = pd.DataFrame({"task": np.arange(350) // 14 + 100 * seed, "day": np.arange(350) % 14})
    return table.assign(y=1000.1 + steps.cumsum(axis=1).ravel())


def test_a_running_total_gets_no_lower_end_below_its_last_value():
    rows = forecast(fit(totals(0), "day", num_steps=16), totals(1), 7)
    last = rows["task"].map(totals(1).query("day == 6").set_index("task")["y"])
    assert (rows["lower"] >= last).all()
    assert (rows["lower"] == last).any()
    assert rows["y"].between(rows["lower"], rows["upper"]).mean() > 0.85


def test_a_running_total_keeps_a_jump_in_its_last_row():
    new = totals(1).assign(y=lambda table: table["y"] + 300 * (table["day"] >= 6))
    rows = forecast(fit(totals(0), "day", num_steps=16), new, 7)
    assert (rows["lower"] >= rows["task"].map(new.query("day == 6").set_index("task")["y"])).all()


@pytest.mark.parametrize(
    ("step", "span", "cycles"),
    [(1 / 24, 3, "day"), (1 / 24, 800, "day week year"), (1, 300, "week"), (31, 900, "year")],
)
def test_dates_get_the_cycles_that_they_can_show(step, span, cycles):
    assert list(Calendar.of_dates(step, span).cycles) == cycles.split()


def test_a_long_history_keeps_its_latest_rows_and_every_weekday_of_the_earlier_ones():
    places = calendar.history(80 + 80 * 7, 160)
    assert (np.diff(places) > 0).all()
    assert places[-80:].tolist() == list(range(560, 640))
    assert np.bincount(places[:80] % 7).min() >= 9


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"season": 1}, "two steps"), ({"season": 7, "method": "maml"}, "not for")],
)
def test_a_season_that_cannot_be_used_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        fit(panel(0, 3, 30), "day", **keywords)


def series_at(dates, shape):
    task = np.arange(8).repeat(len(dates))
    table = pd.DataFrame({"task": task, "date": dates[np.tile(np.arange(len(dates)), 8)]})
    noise = np.random.default_rng(0).normal(size=len(task))
    table["y"] = 100 + 5 * task + shape(table["date"].dt) + noise
    keywords = {"task": "task", "target": "y", "order_by": "date", "num_steps": 16}
    return table, pacjax.tables.fit(table, **keywords)


def test_one_month_can_stand_out_from_its_neighbours():
    months = pd.date_range("2019", periods=48, freq="MS")
    table, model = series_at(months, lambda t: 40 * (t.month == 12))
    rows = model.predict(context=table[:48], horizon=12)
    np.testing.assert_allclose(rows["mean"], [100] * 11 + [140], atol=4)


def test_cycles_follow_the_clocks_as_they_change():
    def shape(dates):
        return 50 * ((dates.hour >= 9) & (dates.hour < 17))

    hours = pd.date_range("2024-03-26", periods=96, freq="h", tz="Europe/Berlin")
    table, model = series_at(hours, shape)
    context = table[:96]
    rows = model.predict(context=context, horizon=72)
    np.testing.assert_allclose(rows["mean"], 100 + shape(rows["date"].dt), atol=12)
    for dates in context["date"].dt.tz_convert("Asia/Tokyo"), context["date"].astype(str):
        again = model.predict(context=context.assign(date=dates), horizon=72)
        np.testing.assert_allclose(again["mean"], rows["mean"], rtol=1e-5)


def test_a_cycle_is_not_explained_as_a_trend():
    table, model = series_at(pd.date_range("2024", periods=56), lambda t: 40 * (t.day_of_week > 4))
    slope = model.explain(table, shots=14).slopes.loc["date", "slope"]
    assert abs(slope) < 0.02


def test_a_series_whose_level_has_jumped_is_predicted_from_each_rows_own_side():
    rng, day = np.random.default_rng(0), np.tile(np.arange(60), 12)
    y = rng.normal(200, 30, 12).repeat(60) + 20 * (day % 7 > 4) + rng.normal(0, 3, 720)
    dates = np.datetime64("2024-01-01") + day
    table = pd.DataFrame({"shop": np.arange(12).repeat(60), "date": dates, "y": y})
    model = pacjax.tables.fit(table[:540], task="shop", target="y", order_by="date")
    new, is_query = table.assign(y=y + 50 * (day >= 47))[540:], (day[540:] > 52) | (day[540:] == 9)
    found = model.predict(new[is_query], new[~is_query])
    assert abs(found["mean"] - found.y).max() < 12
    assert found["std"].max() < 6


@pytest.mark.parametrize("seed", [0, 1])
def test_forecasts_of_plain_noise_have_its_width(seed):
    rng, dates = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=40)
    y = rng.normal(size=(60, 1)) + rng.normal(size=(60, 40))
    table = pd.DataFrame({"shop": np.arange(60).repeat(40), "date": np.tile(dates, 60)})
    model = pacjax.tables.fit(table.assign(y=y.ravel()), task="shop", target="y", order_by="date")
    found = model.predict(context=table.assign(y=y.ravel()), horizon=8)
    assert found["std"].mean() == pytest.approx(1.02, rel=0.1)


def test_series_of_all_sizes_are_forecast_without_bias_beside_a_few_erratic_ones():
    rng, month = np.random.default_rng(0), np.arange(48)
    levels, season = np.exp(rng.uniform(3, 14, (40, 1))), 1 + 0.3 * np.sin(np.pi * month / 6)
    y = levels * season * rng.normal(1, 0.05, (40, 48))
    y[:3] *= np.where(rng.random((3, 48)) < 0.2, 0.01, 1)
    dates = np.tile(pd.date_range("2020-01-01", periods=48, freq="MS"), 40)
    table = pd.DataFrame({"shop": np.arange(40).repeat(48), "date": dates, "y": y.ravel()})
    is_past, is_old = table.date < "2023", table.shop < 20
    model = pacjax.tables.fit(table[is_past & is_old], task="shop", target="y", order_by="date")
    context = table[is_past & ~is_old].groupby("shop").tail(6)
    found = model.predict(table[~is_past & ~is_old], context)
    assert (found["mean"] / found.y).groupby(found.shop).mean().between(0.9, 1.12).all()
