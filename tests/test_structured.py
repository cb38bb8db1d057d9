"""Rows with a size, tasks with a parent, categories of many levels, and totals."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from scipy.special import expit

import pacjax
from pacjax import tables
from pacjax.auto.families import Moments, binomial
from pacjax.cli import main
from pacjax.mixed.shocks import Shocks
from pacjax.sklearn import TaskRegressor


def rows_of(seed, num_tasks, size, siblings=5):
    """With a standard normal `level` for each task, and `shared` and `slope` for each parent."""
    rng, task = np.random.default_rng(seed), np.arange(num_tasks).repeat(size)
    shared, slope = rng.normal(size=(2, num_tasks))[:, task // siblings]
    columns = {"x": rng.normal(size=len(task)), "level": rng.normal(size=num_tasks)[task]}
    names = {"task": task + 10_000 * seed, "site": task // siblings + 10_000 * seed}
    return rng, pd.DataFrame(names | columns | {"shared": shared, "slope": slope})


def sized(kind, seed, num_tasks=80):
    rng, rows = rows_of(seed, num_tasks, 10)
    n, linear = np.ceil(np.exp(rng.uniform(0, 6, len(rows)))), 0.6 * rows.level + 0.4 * rows.x
    if kind == "trials":
        truth = n * expit(linear - 0.5)
        y = rng.binomial(n.astype(int), rng.beta(40 * truth / n, 40 * (1 - truth / n)))
    elif kind == "weights":
        truth, y = linear, linear + rng.normal(size=len(n)) * np.sqrt(0.01 + 4 / n)
    elif kind == "exposure":
        y = rng.poisson((truth := n * np.exp(linear - 3)) * rng.gamma(10, 0.1, len(n)))
    else:
        claims = rng.poisson((truth := 100 * n * np.exp(linear - 5)) / 100)
        y = rng.gamma(2 * claims, 50)
    return rows[["task", "x"]].assign(n=n, y=y, truth=truth)


def nested(seed, num_tasks=100):
    rng, rows = rows_of(seed, num_tasks, 8)
    truth = 1.5 * rows.shared + 0.5 * rows.level + (1 + rows.slope) * rows.x
    rows = rows.assign(task=rows.task % 5, y=truth + 0.7 * rng.normal(size=len(rows)), truth=truth)
    return rows[["site", "task", "x", "y", "truth"]]


@functools.cache
def model_of(kind):
    rows = nested(0) if kind == "within" else sized(kind, 0)
    told = {"within": "site"} if kind == "within" else {kind.replace("claims", "exposure"): "n"}
    return tables.fit(rows, task="task", target="y", exclude="truth", **told)


def split(rows, shots):
    is_context = rows.groupby([c for c in ("site", "task") if c in rows]).cumcount() < shots
    return rows[~is_context], rows[is_context]


def covered(rows):
    return rows.y.between(rows.lower, rows.upper)


def error(rows):
    return np.sqrt(np.mean((rows["mean"] - rows.truth) ** 2))


@pytest.mark.parametrize("kind", ["exposure", "trials", "weights", "claims"])
def test_small_and_large_rows_are_covered_and_add_up(kind):
    rows = model_of(kind).predict(*split(sized(kind, 1, 300), 4))
    for _, part in rows.groupby(pd.qcut(rows.n, 3)):
        assert covered(part).mean() > 0.91
        if kind != "weights":
            assert part["mean"].sum() / part.truth.sum() == pytest.approx(1, abs=0.2)
    assert covered(rows[rows.n > 100]).mean() < 0.985


@pytest.mark.parametrize(("kind", "power"), [("exposure", 1), ("claims", 1), ("weights", 0)])
def test_the_mean_is_proportional_to_an_exposure_and_free_of_a_weight(kind, power):
    query, context = split(sized(kind, 1, 5), 4)
    small, large = (model_of(kind).predict(query.assign(n=n), context) for n in (30, 3_000))
    np.testing.assert_allclose(large["mean"], small["mean"] * 100**power, rtol=1e-4)
    assert (large["std"] < small["std"] * 100**power).all()


def test_many_trials_tell_more_than_few_and_no_prediction_exceeds_them():
    query = pd.DataFrame({"task": [-1, -1, -1, -2], "x": 0.0, "n": [0, 2, 1000, 1000]})
    context = pd.DataFrame({"task": [-1, -2], "x": 0.0, "n": [5, 600], "y": [4, 480]})
    rows = model_of("trials").predict(query, context, quantiles=[0.9999])
    assert (rows["q_0.9999"] <= rows.n).all()
    assert rows["mean"][0] == 0
    assert 380 < rows["mean"][2] < rows["mean"][3] - 100 < 700
    draws = model_of("trials").sample(query, context)
    assert ((draws == draws.round()) & (draws >= 0) & (draws <= rows.n.to_numpy())).all()


@pytest.mark.parametrize("xp", [np, jax.numpy])
def test_the_beta_binomial_is_that_of_scipy(xp):
    trials, a, b = np.array(
        [[1, 2, 7, 40, 600, 5000], [1, 0.3, 4, 0.2, 90, 3], [2, 0.4, 1, 9, 200, 50]]
    )
    wanted = scipy.stats.betabinom(trials.astype(int), a, b)
    moments = Moments(*(xp.asarray(v[:, None]) for v in (wanted.mean(), wanted.std(), trials)))
    found = binomial.build({"widths": np.ones(1)}, moments)
    for level in (0.02, 0.5, 0.97):
        y = wanted.ppf(level)
        np.testing.assert_allclose(found.cdf(y), wanted.cdf(y), atol=2e-3)
        np.testing.assert_allclose(found.log_prob(y), wanted.logpmf(y), atol=2e-2)
        np.testing.assert_allclose(found.quantile(level), y, rtol=5e-3)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("exposure", {"n": -1.0}, "position 3.*'n'.*negative"),
        ("weights", {"n": np.nan}, "position 3.*'n'.*missing"),
        ("exposure", {"n": 0.0, "y": 2}, "position 3.*of zero"),
        ("trials", {"n": 2.0, "y": 3}, "position 3.*more successes"),
        ("trials", {"n": 2.5, "y": 1}, "position 3.*no whole number"),
    ],
)
def test_a_bad_size_is_refused_with_its_row(kind, change, message):
    rows = sized(kind, 1, 5)
    rows.loc[3, [*change]] = [*change.values()]
    with pytest.raises(ValueError, match=message):
        tables.fit(rows, task="task", target="y", **{kind: "n"})
    with pytest.raises(ValueError, match=message):
        model_of(kind).predict(rows[:1], rows)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"exposure": "n", "method": "pacoh-gp"}, "`exposure` is not for"),
        ({"within": "n", "method": "maml"}, "`within` is not for"),
        ({"exposure": "n", "trials": "x"}, "do not go together"),
        ({"trials": "n", "family": "normal"}, "does not go with `trials`"),
        ({"weights": "y"}, "another role"),
    ],
)
def test_what_cannot_go_together_is_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        tables.fit(sized("trials", 1, 5), task="task", target="y", **keywords)


def test_successes_need_no_feature():
    rows = sized("trials", 0, 30)[["task", "n", "y"]]
    model = tables.fit(rows, task="task", target="y", trials="n")
    found = model.predict(*split(sized("trials", 1), 5))
    assert covered(found).mean() > 0.9
    assert len(model.explain(rows, 3).tasks) == 30


def test_siblings_teach_a_new_parent_and_a_known_one_is_remembered():
    model, new = model_of("within"), nested(1, 200)
    query, context = new[new.task == 0], new[new.task > 0]
    alone, informed = model.predict(query), model.predict(query, context)
    known = nested(0).query("task == 0").assign(task="another")
    assert error(alone) > 1.4 > 0.7 > max(error(informed), error(model.predict(known)))
    for rows in (alone, informed, model.predict(*split(new, 1))):
        assert 0.9 < covered(rows).mean() < 0.99


def test_training_rows_in_a_context_count_once():
    old = nested(0).query("site == 3")
    query = old.query("task == 0").assign(task=9)
    wanted = model_of("within").predict(query)
    for context in (old, old.query("task < 3")):
        found = model_of("within").predict(query, context)
        np.testing.assert_allclose(found["std"], wanted["std"], rtol=0.02)


def test_later_rows_of_training_tasks_count_and_coinciding_names_are_new():
    model, old = model_of("within"), nested(0).query("site == 3")
    query = old.query("task == 0").assign(task=9)
    later = old.query("task < 4").assign(y=lambda rows: rows.y + 2)
    usual, moved = (model.predict(query, context)["mean"].mean() for context in (None, later))
    assert moved - usual == pytest.approx(2 * 4 / 5, abs=0.4)
    found = model.predict(query, names_coincide=True)
    np.testing.assert_allclose(found["mean"], model.predict(query.assign(site=-1))["mean"])


def test_totals_are_named_by_columns_of_a_frames_index():
    query, context = split(nested(1, 10), 2)
    wanted = model_of("within").predict(query, context, total_by="site")
    found = model_of("within").predict(query.set_index(["site", "task"]), context, total_by="site")
    pd.testing.assert_frame_equal(found, wanted)


def test_one_rare_event_in_a_small_exposure_moves_a_rate_little():
    def rare(seed):
        rng, rows = rows_of(seed, 100, 10)
        n = np.exp(rng.uniform(0, 6, len(rows)))
        truth = n * 5e-4 * np.exp(0.5 * rows.level)
        return rows[["task", "x"]].assign(n=n, y=rng.poisson(truth), truth=truth)

    model, new = tables.fit(rare(0), task="task", target="y", features="x", exposure="n"), rare(1)
    found = model.predict(*split(new, 5))
    # Training has under thirty events, and their luck carries over.
    luck = rare(0).y.sum() / rare(0).truth.sum()
    assert found["mean"].sum() / found.truth.sum() == pytest.approx(luck, rel=0.25)
    before, after = (model.predict(new[:1], new[1:2].assign(n=1, y=y))["mean"][0] for y in (0, 1))
    assert before < after < 3 * before


def test_guarantees_take_the_parent_as_their_group():
    model, new = model_of("within"), nested(1, 200)
    certificate = model.certify(new, 2, tolerance=2.0)
    assert "40 groups" in str(certificate)
    found = model.predict(*split(nested(2, 500), 2))
    assert np.mean(abs(found["mean"] - found.y) > 2) < certificate.bound < 0.2
    assert (
        covered(model.calibrate(new, 2, level=0.8).predict(*split(nested(2, 500), 2))).mean() > 0.77
    )
    with pytest.raises(ValueError, match="needs new parents"):
        model.certify(new.assign(site=new.site % 20, task=new.index // 8 + 9), 2, tolerance=2.0)
    with pytest.raises(ValueError, match="that is the group"):
        model.certify(new.assign(region=1), 2, tolerance=2.0, group="region")


def test_estimates_tell_a_known_parent_from_a_new_one():
    found = tables.validate(
        nested(0, 60), task="task", target="y", features="x", within="site", shots=0
    )
    known, new = (one.to_frame().value[0] for one in (found, found.new_parent))
    outlook = model_of("within").outlook
    assert max(known, outlook.errors[0]) < 1.1 < 1.6 < min(new, outlook.new_parent.errors[0])
    assert "in a new parent" in str(found).replace("\n", " ")


@pytest.mark.parametrize("kind", ["within", "exposure", "claims", "trials"])
def test_draws_agree_with_predictions_and_totals_cover(kind):
    model, rows = model_of(kind), nested(1, 600) if kind == "within" else sized(kind, 1, 300)
    query, context = split(rows, 1)
    draws, each = (
        model.sample(query[:45], context, draws=20_000),
        model.predict(query[:45], context),
    )
    assert np.median(abs(draws.mean(axis=0) - each["mean"]) / each["std"]) < 0.02
    assert np.median(draws.std(axis=0) / each["std"]) == pytest.approx(1, abs=0.05)
    for by in [["site"], ["site", "task"]] if kind == "within" else [["task"]]:
        totals = model.predict(query, context, total_by=by[-1])
        assert [*totals] == [*by, "mean", "std", "lower", "upper"]
        assert 0.91 < covered(totals.assign(y=query.groupby(by).y.sum().to_numpy())).mean() < 0.99


def test_totals_over_a_date_share_its_shock():
    rng, dates = np.random.default_rng(0), pd.date_range("2024-01-01", periods=140)
    y = rng.normal(size=(30, 1)) + rng.normal(size=140) + rng.normal(size=(30, 140))
    rows = pd.DataFrame(
        {"task": np.arange(30).repeat(140), "date": np.tile(dates, 30), "y": y.ravel()}
    )
    rows = rows.assign(site=rows.task // 3)
    past = rows[rows.date < dates[40]]
    model = tables.fit(past, task="task", target="y", order_by="date", within="site")
    totals = model.predict(context=past, horizon=100, total_by="date")
    assert covered(totals.assign(y=y[:, 40:].sum(axis=0))).mean() >= 0.9
    assert totals["std"][:10].mean() == pytest.approx(np.sqrt(30**2 + 30), rel=0.3)


@pytest.mark.parametrize("shock", [0.0, 1.0])
def test_totals_by_parent_and_date_allow_for_a_shock_to_one_parent(shock, tmp_path):
    rng, dates = np.random.default_rng(0), pd.date_range("2024-01-01", periods=60)
    y = rng.normal(size=(60, 1)) + shock * rng.normal(size=(10, 60)).repeat(6, axis=0)
    y += rng.normal(size=y.shape)
    rows = pd.DataFrame({"task": np.arange(60).repeat(60), "date": np.tile(dates, 60)})
    rows = rows.assign(site=rows.task // 6, y=y.ravel())
    past, later = rows[rows.date < dates[40]], rows[rows.date >= dates[40]]
    tables.fit(past, task="task", target="y", order_by="date", within="site").save(tmp_path / "m")
    model = tables.load(tmp_path / "m")
    totals = model.predict(later, past, total_by=["site", "date"])
    assert totals["std"].mean() == pytest.approx(np.sqrt(6 + 36 * shock**2), rel=0.2)
    actual = later.groupby(["site", "date"]).y.sum().to_numpy()
    assert 0.91 < covered(totals.assign(y=actual)).mean() < 0.995


def test_shocks_join_siblings_at_one_time_and_leave_a_tasks_rows_apart():
    tasks, moments = np.array([0, 0, 0, 1, 1, 2]), np.array([5, 5, 6, 5, 6, 7])
    normals = np.random.default_rng(0).normal(size=(6, 100_000))
    # In two calls, as siblings may be drawn in different blocks.
    parts = (Shocks(0.6, tasks, moments, 1).at(rows, 0) for rows in (slice(3), slice(3, 6)))
    found = np.concatenate([*map(Shocks.joined, parts, np.split(normals, 2))])
    wanted = np.zeros((6, 6))
    wanted[:2, 3], wanted[2, 4] = 0.6 / np.sqrt(2), 0.6
    np.testing.assert_allclose(np.cov(found), np.eye(6) + wanted + wanted.T, atol=0.015)


def test_a_tasks_level_has_an_honest_standard_error():
    rows = sized("weights", 1, 300)
    rows = rows[rows.groupby("task").cumcount() <= rows.task % 4]
    found = model_of("weights").explain(rows, 0).tasks
    truth = (
        (rows.truth - model_of("weights").predict(rows)["mean"])
        .groupby(rows.task.astype(str))
        .mean()
    )
    assert ((found.offset - truth) / found.offset_error).std() == pytest.approx(1, abs=0.2)


def test_a_category_of_thousands_of_levels_is_learned_and_saved(tmp_path):
    rng, rows = rows_of(0, 700, 20)
    effects, item = rng.normal(size=1_600), rng.integers(1_500, size=len(rows))
    item[-200:] = 1_500 + np.arange(200) % 100
    truth = rows.level + effects[item]
    rows = pd.DataFrame({"task": rows.task, "item": [f"i{i}" for i in item], "truth": truth})
    rows["y"] = truth + 0.5 * rng.normal(size=len(rows))
    tables.fit(rows[:12_000], task="task", target="y", exclude="truth").save(tmp_path / "model")
    found = tables.load(tmp_path / "model").predict(*split(rows[12_000:], 8))
    # The level from 8 rows and an item from 8 ratings each leave a variance of about 0.25 / 8.
    assert error(found[:-120]) < 0.33
    assert min(covered(found[:-120]).mean(), covered(found[-120:]).mean()) > 0.9


def test_the_commands_and_a_saved_model_give_what_the_library_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    query, context = split(nested(0, 10).assign(task=lambda rows: rows.task + 5), 2)
    query.to_csv("query.csv", index=False), context.to_csv("context.csv", index=False)
    model_of("within").save("model")
    line = "predict model --query query.csv --context context.csv --total-by site --out totals.csv"
    assert main(line.split()) == 0
    wanted = model_of("within").predict(query, context, total_by="site")
    np.testing.assert_allclose(pd.read_csv("totals.csv"), wanted, rtol=1e-4)


def test_an_estimator_takes_a_size_and_a_parent():
    rows = sized("exposure", 0, 30).assign(site=lambda rows: rows.task // 5)
    x = rows[["task", "site", "x", "n"]]
    estimator = TaskRegressor("task", exposure="n", within="site").fit(x, rows.y)
    assert np.corrcoef(estimator.predict(x), rows.truth)[0, 1] > 0.95


def test_a_model_with_sizes_predicts_the_same_under_jax():
    learner, shared = model_of("exposure")._learner, model_of("exposure")._shared
    x = np.array([[0.3, 0, 2.0], [-1, 0, 0.1], [1, 0, 9], [0, 0, 0.5]], np.float32)
    tasks = pacjax.split_tasks(jax.random.key(0), pacjax.stack_tasks([(x, [3.0, 0, 20, 1])]), 2)
    wanted, found = (
        pacjax.predict_tasks(jax.random.key(0), one, shared, tasks)
        for one in (learner, learner._replace(host_path=None))
    )
    np.testing.assert_allclose([found.mean, found.std], [wanted.mean, wanted.std], rtol=2e-3)
