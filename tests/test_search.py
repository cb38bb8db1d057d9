"""Acquisitions, conditioning on an order, and searching arrays."""

import jax
import numpy as np
import pytest
import scipy.integrate
import scipy.spatial
import scipy.special
import scipy.stats

from pacjax import search
from pacjax.search import evidence, fitting, ordering, space, suggesting
from pacjax.search.belief import Belief, Hypotheses
from pacjax.search.prior import Points
from tests.searches import bowl

HISTORY = [bowl(seed, 40) for seed in range(8)]


@pytest.fixture(scope="module")
def prior():
    return search.fit(HISTORY, goal="minimize")


def replay(prior, x, y, trials):
    tried = []
    for _ in range(trials):
        tried += search.suggest(prior, x, (x[tried], y[tried])).tolist()
    return tried


def random_regret(y, trials):
    draws = np.random.default_rng(0).choice(y, (2000, trials))
    return draws.min(axis=1).mean() - y.min()


@pytest.mark.parametrize("z", [5.0, 0.3, -2.9, -3.1, -8.0, -300.0])
def test_log_expected_improvement_and_its_slope_match_quadrature(z):
    def moment(power):
        """Of the improvement, over the density at the best value."""
        return scipy.integrate.quad(
            lambda t: t**power * np.exp(t * z - t**2 / 2), 0, max(z, 0) + 40 / max(-z, 1)
        )[0]

    wanted = np.log(2 * moment(1)) + scipy.stats.norm.logpdf(z)
    assert search.log_expected_improvement(1 + 2 * z, 2.0, 1.0) == pytest.approx(wanted, rel=1e-7)
    found, slope = jax.jit(jax.value_and_grad(search.log_expected_improvement))(1 + 2 * z, 2.0, 1.0)
    assert found == pytest.approx(wanted, rel=1e-4)
    assert slope == pytest.approx(moment(0) / moment(1) / 2, rel=1e-3)


def test_a_sure_value_improves_by_its_lead_or_not_at_all():
    found = search.log_expected_improvement(np.array([3.0, 1.0, 0.0]), np.zeros(3), 1.0)
    np.testing.assert_allclose(found, [np.log(2), -np.inf, -np.inf])
    assert search.upper_confidence_bound(np.ones(2), np.arange(2), width=3).tolist() == [1, 4]


def test_thompson_takes_each_draws_best_row_that_is_left():
    draws = np.array([[0.0, 5, 1, 2], [1, 9, 0, 3], [4, 9, 0, 8]])
    assert search.thompson(draws).tolist() == jax.jit(search.thompson)(draws).tolist() == [1, 3, 0]
    assert search.thompson(np.array([[0, -np.inf, -np.inf]] * 3)).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="no more draws than rows"):
        search.thompson(draws.T)


def test_conditioning_on_an_order_matches_rejection_sampling():
    rng = np.random.default_rng(0)
    factor, mean = rng.normal(size=(5, 5)), rng.normal(size=5) / 2
    covariance, draws = factor @ factor.T, mean + rng.normal(size=(400_000, 5)) @ factor.T
    gaps = -np.diff(np.eye(5)[:4], axis=0)
    kept = draws[(draws @ gaps.T > 0).all(axis=1)]
    found = ordering.condition(gaps @ mean, gaps @ covariance @ gaps.T, np.zeros(3, bool))
    projected = found.root @ gaps @ covariance
    assert found.log_evidence == pytest.approx(np.log(len(kept) / len(draws)), abs=0.05)
    np.testing.assert_allclose(mean + found.whitened @ projected, kept.mean(axis=0), atol=0.06)
    variances = covariance.diagonal() - np.sum(projected**2, axis=0)
    np.testing.assert_allclose(variances, kept.var(axis=0), rtol=0.1)


def test_a_long_order_gives_the_normal_order_statistics():
    count, gaps = 150, -np.diff(np.eye(150), axis=0)
    found = ordering.condition(np.zeros(count - 1), gaps @ gaps.T, np.zeros(count - 1, bool))
    wanted = -np.sort(np.random.default_rng(0).normal(size=(4000, count))).mean(axis=0)
    np.testing.assert_allclose(found.whitened @ found.root @ gaps, wanted, atol=0.03)
    assert found.log_evidence == pytest.approx(-scipy.special.gammaln(count + 1), rel=0.01)


@pytest.mark.parametrize(("finished", "running"), [(150, 0), (0, 100), (20, 100)])
def test_conditioning_has_settled_at_the_size_limits(prior, finished, running, monkeypatch):
    x, y = bowl(20, finished + running + 50)
    order = np.r_[np.argsort(y[:finished]), finished : finished + running]
    points, hypotheses = Points.of(prior, x), Hypotheses.of(prior.process)

    def lead():
        belief = Belief.of(hypotheses, points.rows(order), -np.sort(y[:finished]))
        return np.array(belief.lead(points))[..., -50:]

    found = lead()
    monkeypatch.setattr(ordering, "NUM_ROUNDS", 60)
    monkeypatch.setattr(ordering, "DAMPING", 0.25)
    np.testing.assert_allclose(found, lead(), atol=0.1, rtol=0.05)


def test_the_evidence_is_a_normal_density_with_the_slopes_of_finite_differences():
    rng = np.random.default_rng(0)
    parts, (y, mean) = space.segments(rng.random((9, 2))), rng.normal(size=(2, 9))
    sample = evidence.Sample(parts, y, mean, rng.normal(size=(9, 3)))

    def at(vector):
        process = evidence.Process(vector[0], np.exp(vector[1:5]), np.exp(vector[5:]).reshape(2, 4))
        return evidence.log_evidence(process, sample)

    points = parts.sum(axis=-1)
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    covariance = 1 + np.outer(mean, mean) + sample.departures @ sample.departures.T
    covariance += (1 + distances) * np.exp(-distances) + (1 + evidence.LEAST_NOISE) * np.eye(9)
    wanted = scipy.stats.multivariate_normal.logpdf(y, cov=covariance) + 4.5 * np.log(2 * np.pi)
    assert at(np.zeros(13))[0] == pytest.approx(wanted)
    vector = rng.normal(size=13) / 2
    slopes = [(at(vector + step)[0] - at(vector - step)[0]) / 2e-6 for step in 1e-6 * np.eye(13)]
    np.testing.assert_allclose(np.hstack([*map(np.ravel, at(vector)[1])]), slopes, atol=1e-6)


def test_scores_ignore_the_unit_and_the_size_of_wild_results():
    y = np.random.default_rng(0).normal(size=50)
    wanted = fitting.scores_of(np.r_[y, -1e3])
    for other in (np.r_[1e-9 * y + 1e-7, -1e-3], np.r_[y, -1e300], np.r_[y, -np.inf]):
        np.testing.assert_allclose(fitting.scores_of(other), wanted, atol=1e-9)
    assert np.corrcoef(fitting.scores_of(np.r_[y, 1e9])[:-1], y)[0, 1] > 0.95


def test_the_first_suggestion_is_where_earlier_tasks_did_best(prior):
    x = bowl(20, 1000)[0]
    assert np.linalg.norm(x[search.suggest(prior, x)] - [0.7, 0.3]) < 0.08
    mirrored = search.fit([(x, -y) for x, y in HISTORY], goal="maximize")
    assert (
        search.suggest(mirrored, x, count=3).tolist() == search.suggest(prior, x, count=3).tolist()
    )


def test_five_trials_beat_twenty_random_ones(prior):
    tasks = [bowl(seed, 300) for seed in range(20, 28)]
    ours = [y[replay(prior, x, y, 5)].min() - y.min() for x, y in tasks]
    assert np.mean(ours) < np.mean([random_regret(y, 20) for _, y in tasks]) / 3


def test_a_task_unlike_all_earlier_ones_ends_better_than_a_random_search(prior):
    tasks = [bowl(seed, 300, centre=(0.15, 0.85)) for seed in range(20, 28)]
    ours = [y[replay(prior, x, y, 15)].min() - y.min() for x, y in tasks]
    assert np.mean(ours) < np.mean([random_regret(y, 15) for _, y in tasks]) / 2


def test_only_the_order_of_the_results_counts(prior):
    x, y = bowl(20, 200)
    wild = np.where(y == y[:8].max(), np.inf, np.log(y) * 1e20)
    found = [search.suggest(prior, x, (x[:8], v[:8]), count=3).tolist() for v in (y, wild)]
    assert found[0] == found[1]


def test_a_batch_is_varied_and_equals_suggestions_made_while_the_others_run(prior):
    x = bowl(20, 2000)[0]
    batch = search.suggest(prior, x, count=5).tolist()
    assert batch == replay(prior, x, np.full(len(x), np.nan), 5)
    greedy = np.argsort(-Points.of(prior, x).mean)[:5]
    spreads = [scipy.spatial.distance.pdist(x[rows]).min() for rows in (batch, greedy)]
    assert spreads[0] > max(3 * spreads[1], 0.03)


def test_no_setting_comes_twice_even_if_it_was_rounded_or_is_listed_twice(prior, monkeypatch):
    monkeypatch.setattr(suggesting, "MAX_RUNNING", 3)
    x, y = bowl(20, 330)
    tried = x[:200].astype(np.float32), y[:200]
    found = search.suggest(prior, np.concatenate([x, x]), tried, count=1000)
    assert sorted(found % 330) == list(range(200, 330))
    assert not len(search.suggest(prior, x, (x, y)))


@pytest.mark.parametrize(
    "searches",
    [HISTORY[:1], [(x[:2], y[:2]) for x, y in HISTORY], [(0 * x, y) for x, y in HISTORY]],
    ids=["one task", "two rows each", "one setting"],
)
def test_a_meagre_history_still_gives_a_sound_search(searches):
    tasks, prior = [bowl(s, 200) for s in range(20, 24)], search.fit(searches, goal="minimize")
    ours = [y[replay(prior, x, y, 15)].min() - y.min() for x, y in tasks]
    assert np.mean(ours) < np.mean([random_regret(y, 15) for _, y in tasks])


def test_a_history_over_the_limit_keeps_each_tasks_best_rows(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_TASK_ROWS", 20)
    x, y = bowl(0, 3000)
    prior = search.fit([(x, y)], goal="minimize")
    assert 1 < len(np.unique(prior.centres[:, 0])) <= 20
    assert y[search.suggest(prior, x)] < np.quantile(y, 0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p, x: search.fit(HISTORY, goal="least"), "choose from minimize, maximize"),
        (lambda p, x: search.fit([(x, np.ones(9))], goal="minimize"), "two different results"),
        (lambda p, x: search.fit([(x, np.ones(8))], goal="minimize"), "one number for each row"),
        (lambda p, x: search.fit([(np.eye(201), np.ones(201))], goal="minimize"), "limit of 200"),
        (lambda p, x: search.suggest(p, x[:, :1]), "1 columns, but the earlier searches had 2"),
        (lambda p, x: search.suggest(p, x * np.nan), "not finite in row 0"),
        (lambda p, x: search.suggest(p, x, count=0), "count=0"),
        (lambda p, x: search.suggest(p, np.ones((100_001, 2))), "limit of 100,000"),
    ],
)
def test_bad_input_is_refused_with_its_cause(prior, call, message):
    with pytest.raises(ValueError, match=message):
        call(prior, bowl(0, 9)[0])
