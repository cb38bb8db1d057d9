"""The default's answers beyond the average row: totals, unknown inputs, and misleading tables."""

import functools

import numpy as np
import pandas as pd
import pytest

import pacjax
from experiments import stress
from pacjax.storage import model_file
from tests.support import KEY
from tests.tables import run


@pytest.mark.parametrize("family", ["normal", "amounts", "counts", "middling shares", "ratings"])
def test_totals_probabilities_and_coverage_hold_under_every_change(family):
    found = stress.scores(stress.run(family, (150, 5), 100, [*stress.CHANGES])).loc[family]
    # Twice the noise also raises the mean of counts by 14%, which five rows show only in part.
    least = np.where((found.index == "twice the noise") & (family == "counts"), 0.85, 0.9)
    assert found["total_ratio"].between(least, 1.1).all(), found
    assert found["probability_gap"].abs().max() < 0.05, found
    assert found["coverage"].drop("twice the noise", errors="ignore").min() > 0.88, found
    assert found["coverage"].min() > 0.84, found
    assert found["coverage"].max() < 0.99 or family in stress.DISCRETE, found


def test_three_training_tasks_give_intervals_that_cover():
    runs = [stress.run("normal", stress.FEW_TASKS, seed, ["none, no context"]) for seed in range(6)]
    assert np.mean([one["coverage"] for (one,) in runs]) > 0.88


def table_of(target, seed=0, num_tasks=150, size=6):
    rng, task = np.random.default_rng(seed), np.arange(num_tasks * size) // size
    x = rng.normal(size=len(task))
    y = target(rng, x, rng.normal(size=num_tasks)[task])
    return pd.DataFrame({"task": task + 1000 * seed, "x": x, "y": y})


def fit(table, **keywords):
    return pacjax.tables.fit(table, task="task", target="y", **keywords)


def with_context(model, new, shots=3, **keywords):
    context = new.groupby("task").head(shots)
    return model.predict(new.drop(context.index), context if shots else None, **keywords)


def zeros(rng, x, level):
    return rng.lognormal(3, 1, len(x)) * (rng.random(len(x)) < 0.25)


@pytest.mark.parametrize(
    ("target", "family"),
    [
        (lambda rng, x, level: rng.poisson(0.1, len(x)), "count"),
        (lambda rng, x, level: 1 * (x + level > 1.7), "ordinal"),
        (zeros, "hurdle"),
        (lambda rng, x, level: rng.lognormal(0, 1.5, len(x)), "positive"),
    ],
    ids=["rare counts", "mostly one value", "many zeros", "skewed"],
)
def test_the_mean_is_the_mean(target, family):
    training = table_of(target)
    model = fit(training)
    assert model.outlook.family == family
    for shots in (0, 3):
        rows = with_context(model, table_of(target, 1, 600), shots, above=0)
        # A context moves it from the training tasks' mean towards the new ones'.
        low, high = sorted([training["y"].mean(), (rows if shots else training)["y"].mean()])
        assert 0.9 * low < rows["mean"].mean() < 1.1 * high
        assert rows["prob_above"].mean() == pytest.approx(np.mean(training["y"] > 0), abs=0.03)
    assert "predictions add up to" in str(model.outlook)


def test_large_counts_get_the_intervals_of_poissons_distribution():
    def counts(rng, x, level):
        return rng.poisson(1e6 * np.exp(x / 10))

    rows = with_context(fit(table_of(counts, 0, 40), family="count"), table_of(counts, 1))
    widths = (rows["upper"] - rows["lower"]) / (2 * 1.96 * rows["mean"] ** 0.5)
    assert 0.99 < widths.median() < 1.4


def test_a_hurdle_needs_both_of_its_parts():
    with pytest.raises(ValueError, match=r"0 are zero.*Choose positive"):
        fit(table_of(line, 0, 10), family="hurdle")


def line(rng, x, level):
    return 50 + 4 * x + 3 * level + rng.normal(size=len(x)) / 2


@functools.cache
def of_lines():
    return fit(table_of(line, 0, 40))


def test_a_slipped_decimal_point_is_discounted_and_named(caplog):
    new = table_of(line, 1, 20, 8)
    clean = with_context(of_lines(), new, 5)
    assert "likely errors" not in caplog.text
    found = with_context(of_lines(), new.assign(y=new["y"].mask(new.index == 10, 512.5)), 5)
    assert "likely errors: 512.5 in '1001'" in caplog.text
    np.testing.assert_allclose(found["mean"], clean["mean"], atol=0.5)


def test_a_far_input_is_no_confident_number():
    new = table_of(line, 1, 20)
    rows = of_lines().predict(new.assign(x=-300.0), new)
    assert rows["y"].between(rows["lower"], rows["upper"]).all()


def test_a_context_teaches_the_effect_of_a_level_that_training_lacked():
    def table(seed, prefix):
        rng, rows = np.random.default_rng(seed), table_of(line, seed, 40, 12)
        items = np.arange(len(rows)) % 3 + 3 * (rows["task"] % 10)
        effects = rng.normal(0, 2, 30)[items]
        return rows.assign(item=[f"{prefix}{i}" for i in items], y=rows["y"] + effects)

    rows = with_context(fit(table(0, "old")), table(1, "new"), 6)
    assert np.std(rows["mean"] - rows["y"]) < 0.9
    assert rows["y"].between(rows["lower"], rows["upper"]).mean() > 0.9


def walks(seed, start=50.0, drift=0.0, step=1.0):
    steps = np.random.default_rng(seed).normal(drift, step, (30, 14))
    day = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.tile(np.arange(14), 30), "D")
    y = (start + steps.cumsum(axis=1)).ravel()
    return pd.DataFrame({"task": np.arange(420) // 14 + 100 * seed, "date": day, "y": y})


@functools.cache
def of_walks():
    return fit(walks(0), order_by="date")


def test_a_forecast_may_cross_a_limit_that_training_never_reached():
    model = fit(walks(0, 0.4, 0.035, 0.005), order_by="date")
    rows = with_context(model, walks(1, 0.7, 0.035, 0.005), 6)
    late = rows[rows["y"] > 1.05]
    assert late["y"].between(late["lower"], late["upper"]).mean() > 0.88


def test_a_forecaster_also_fills_gaps_and_ignores_a_history_that_is_there_twice(caplog):
    new = walks(1)
    is_gap = (new.index % 14).isin([3, 6, 9])
    rows = of_walks().predict(new[is_gap], new[~is_gap])
    assert rows["y"].between(rows["lower"], rows["upper"]).mean() > 0.88
    assert np.std(rows["mean"] - rows["y"]) < 1.2 * 0.5**0.5
    history = new[~is_gap]
    twice = of_walks().predict(new[is_gap], pd.concat([history, history.groupby("task").tail(4)]))
    pd.testing.assert_frame_equal(twice, rows)
    assert "120 rows left out as exact copies" in caplog.text


def test_figures_say_which_use_they_are_for_and_give_the_forecasts():
    found = pacjax.tables.validate(walks(0), task="task", target="y", shots=5, folds=3)
    model = fit(walks(0))
    metrics = model.evaluate(walks(1), 5)

    def rmse(validation):
        frame = validation.to_frame().set_index(["method", "metric"])["value"]
        assert {("model", "bias"), ("model", "total_ratio")} <= {*frame.index}
        return frame["model", "rmse"]

    # One to nine steps ahead, the last value's squared error is five on average.
    for forecast in (rmse(found.forecast), model.outlook.forecast.errors[0]):
        assert forecast == pytest.approx(5**0.5, rel=0.25)
    y = walks(1)["y"].to_numpy().reshape(30, 14)
    wanted = np.mean((y[:, 5:] - y[:, 4:5]) ** 2) ** 0.5
    assert metrics.forecast.overall_rmse.mean == pytest.approx(wanted, rel=0.1)
    assert max(rmse(found), metrics.overall_rmse.mean) < 1.5
    for text in map(str, (found, model, metrics)):
        assert "illing gaps" in text
        assert "Forecasting later rows" in text


def test_training_tasks_are_refused_where_they_would_pass_for_new_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    of_lines().save("model")
    table_of(line, 0, 40).to_csv("train.csv", index=False)
    for command in (
        "predict model --query train.csv --out -",
        "evaluate model train.csv --shots 2",
    ):
        status, _, err = run(command)
        assert (status, "-coincide" in err) == (2, True)
    assert run("predict model --query train.csv --names-coincide --out -").status == 0


@pytest.mark.parametrize("renamed", [0, 500])
def test_a_task_that_is_in_the_table_twice_gains_nothing_from_pure_noise(renamed):
    noise = table_of(lambda rng, x, level: rng.normal(size=len(x)), 0, 20, 8)
    twice = pd.concat([noise, noise.assign(task=noise["task"] + renamed)])
    found = pacjax.tables.validate(twice, task="task", target="y", shots=5, folds=2)
    assert not found.verdict.startswith("Worth using")
    assert found.num_tasks == {5: 20}


def test_the_random_intercept_is_that_of_statsmodels():
    import statsmodels.formula.api

    training, new = table_of(line, 0, 40), table_of(line, 1, 200, 5)
    peer = statsmodels.formula.api.mixedlm("y ~ x", training, groups="task").fit()
    residuals = (new["y"] - peer.predict(new)).to_numpy().reshape(-1, 5)
    levels = residuals[:, :2].sum(axis=1) / (2 + peer.scale / peer.cov_re.iloc[0, 0])
    wanted = np.sqrt(np.mean((residuals[:, 2:] - levels[:, None]) ** 2))
    found = of_lines().evaluate(new.assign(row=new.index), 2, order_by="row").baselines
    assert found["random_intercept"]["overall_rmse"].mean == pytest.approx(wanted, rel=0.005)
    errors = new["y"].to_numpy().reshape(-1, 5)[:, 2:] - training["y"].mean()
    assert found["training_mean"]["bias"].mean == pytest.approx(-errors.mean(), abs=1e-4)


def test_a_label_for_each_task_is_predicted_as_well_as_by_a_pooled_regression():
    def outcomes(seed, num_tasks):
        rows = table_of(lambda rng, x, level: level > 0, seed, num_tasks)
        return rows.assign(x=rows["x"] + rows["y"])

    model = fit(outcomes(0, 100))
    assert (model.outlook.sizes, model.outlook.coverages[0] < 0.8) == ([0], True)
    metrics = model.evaluate(outcomes(1, 400), 0)
    pooled = metrics.baselines["pooled_model"]["log_likelihood"].mean
    assert metrics.log_likelihood.mean > pooled - 0.015


def test_jax_resolves_small_noise_on_large_baselines():
    def tasks(seed, count):
        rows = table_of(
            lambda rng, x, level: x + 1e3 * level + rng.normal(0, 0.05, len(x)), seed, count
        )
        return pacjax.stack_tasks([(own[["x"]], own["y"]) for _, own in rows.groupby("task")])

    learner, state = pacjax.fit_auto(KEY, tasks(0, 40))
    new = pacjax.split_tasks(KEY, tasks(1, 64), 3)
    host, compiled = (
        pacjax.predict_tasks(KEY, one, state.shared, new)
        for one in (learner, learner._replace(host_path=None))
    )
    assert np.std(host.mean - new.query.y) < 0.08
    np.testing.assert_allclose(compiled.mean, host.mean, atol=0.01, rtol=0)
    np.testing.assert_allclose(compiled.std, host.std, rtol=0.15)


def test_unix_times_that_float32_would_round_away_are_refused():
    times = 1_700_000_000 + 86_400 * np.arange(9)[:, None] + 10 * np.arange(6)
    with pytest.raises(ValueError, match="Subtract a typical value"):
        pacjax.stack_tasks([(own, np.ones(6)) for own in times])
    assert len(pacjax.stack_tasks([(own - own[0], np.ones(6)) for own in times])) == 9


def test_no_centre_of_a_kernel_tells_more_of_a_training_row_than_of_any_other(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).integers(0, 30, (360, 4)), columns=[*"abcd"])
    rows = rows.assign(task=rows.index // 6, y=np.sin(rows["a"] / 4) * rows["b"])
    fit(rows[:180]).save(tmp_path / "model")
    arrays = model_file.read(tmp_path / "model").arrays
    name = next(name for name in arrays if name.endswith("radial/centres"))
    mean, factor = (arrays[f"{name.split('effects')[0]}inputs/{n}"][:4] for n in ("mean", "factor"))
    x = rows[[*"abcd"]].to_numpy() - rows[:180][[*"abcd"]].median().to_numpy()
    gaps = np.abs(x[:, None] - (arrays[name] / factor + mean)).max(axis=-1).min(axis=1)
    assert gaps[:180].min() > 0.2
    assert np.median(gaps[:180]) == pytest.approx(np.median(gaps[180:]), rel=0.15)


@pytest.mark.parametrize("order_by", [None, "date"])
def test_intermittent_counts_keep_their_mean(order_by):
    rng, dates = np.random.default_rng(1), pd.date_range("2024-01-01", periods=56)
    table = pd.DataFrame({"task": np.arange(560) // 56, "date": np.tile(dates, 10)})
    table["y"] = rng.poisson(3, 560) * (rng.random(560) < 0.2)
    model = pacjax.tables.fit(table, task="task", target="y", order_by=order_by)
    rows = model.predict(table.groupby("task").tail(28), table.groupby("task").head(28))
    assert 0.4 < rows["mean"].mean() < 0.9
    assert rows["upper"].mean() >= 3


def test_a_context_does_not_raise_the_total_of_amounts_that_are_mostly_zero():
    def amounts(seed, count):
        rng, task = np.random.default_rng(seed), np.arange(count).repeat(10)
        y = np.exp(rng.normal(size=len(task))) * (rng.random(len(task)) < 0.25)
        return pd.DataFrame({"task": task + 1000 * seed, "x": rng.normal(size=len(y)), "y": y})

    model, new = pacjax.tables.fit(amounts(0, 50), task="task", target="y"), amounts(1, 500)
    without, given = (model.predict(new[::10], seen)["mean"] for seen in (None, new[1::2]))
    assert given.sum() / without.sum() == pytest.approx(1, abs=0.05)
