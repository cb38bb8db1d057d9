"""One member of the default: its algebra against dense formulas, quadrature and differences."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from scipy.special import ndtr

from pacjax import Data
from pacjax.auto import held_out, samples, settings
from pacjax.auto.member import adapting, deviation, evidence, shared, training
from pacjax.auto.member.frame import find_layout, inputs, measure_frame
from pacjax.auto.member.priors import Prior
from pacjax.auto.views import poisson, thresholds, warped
from pacjax.data.task_set import Rows

RNG = np.random.default_rng(0)
X = np.concatenate([RNG.normal(size=(6, 7, 3)), np.eye(3)[RNG.integers(3, size=(6, 7))]], axis=-1)
Y, MASK = RNG.normal(size=(6, 7)), np.arange(7) < np.array([[7], [1], [5], [7], [3], [6]])
LAYOUT = find_layout(X[MASK], Y[MASK], time=1)
PRIOR = Prior.of(LAYOUT)
# A view that never refines its sites is a plain Gaussian process.
PLAIN = warped.VIEW._replace(num_rounds=0)


@functools.cache
def state():
    rng = np.random.default_rng(1)
    frame = measure_frame(rng, LAYOUT, X[MASK], np.zeros(6), logarithms=False)
    start = training.start(PLAIN, PRIOR, warped.measure("raw", Y[MASK]), frame, [Data(X, Y, MASK)])
    (block,) = start.blocks
    sites = block.sites._replace(scales=rng.uniform(0.5, 2, Y.shape))
    block = block._replace(sites=sites, mean=rng.normal(size=Y.shape))
    return start._replace(vector=0.3 * rng.normal(size=PRIOR.size), blocks=[block])


def dense(params, x, mean, owners):
    """The covariance of rows, with the shared weights integrated out, and their noise."""
    frame = state().frame
    rows = inputs(frame, x)
    basis, own = shared.basis(params, frame, rows), deviation.features(params, rows, mean)
    common = basis @ np.linalg.solve(shared.prior_precision(params, frame), basis.T)
    return common + deviation.covariance(params, own, own) * (owners[:, None] == owners), own.noise


def test_the_gradient_is_that_of_the_evidence_of_all_rows_together():
    (block,), owners = state().blocks, np.nonzero(MASK)[0]

    def log_evidence(vector):
        covariance, noise = dense(PRIOR.params(vector), X[MASK], block.mean[MASK], owners)
        covariance += np.diag(noise * block.sites.scales[MASK])
        return scipy.stats.multivariate_normal(cov=covariance).logpdf(block.sites.values[MASK])

    vector, steps = state().vector, 1e-5 * np.eye(PRIOR.size)
    wanted = [(log_evidence(vector + step) - log_evidence(vector - step)) / 2e-5 for step in steps]
    found = evidence.evaluate(PRIOR.params(vector), state().frame, [block]).gradient
    np.testing.assert_allclose(PRIOR.pull_back(found), wanted, rtol=1e-4, atol=1e-5)
    assert np.count_nonzero(wanted) == PRIOR.size


def test_a_prediction_conditions_on_all_training_rows_and_the_context():
    (block,), member = state().blocks, state().member(PRIOR, state().blocks)
    x, y = X[0] + RNG.normal(size=(7, 6)) * (np.arange(6) < 3), RNG.normal(size=4)
    known, new = adapting.prior(member, x[:4]), adapting.prior(member, x[4:])
    adapted = adapting.adapt(PLAIN, member, known, y, np.ones(4, bool))
    mean, variance = adapting.predict(member, adapted, new)

    means, owners = (
        np.r_[block.mean[MASK], known.mean, new.mean],
        np.r_[np.nonzero(MASK)[0], [9] * 7],
    )
    covariance, noise = dense(member["params"], np.r_[X[MASK], x], means, owners)
    covariance += np.diag(noise * np.r_[block.sites.scales[MASK], np.ones(7)])
    gain = scipy.linalg.solve(covariance[:-3, :-3], covariance[:-3, -3:]).T
    np.testing.assert_allclose(mean, gain @ np.r_[block.sites.values[MASK], adapted.sites.values])
    np.testing.assert_allclose(
        variance, np.diag(covariance[-3:, -3:] - gain @ covariance[:-3, -3:])
    )


@pytest.mark.parametrize("task", [0, 1, 2])
def test_leaving_a_task_out_equals_pooling_the_others(task):
    (block,), real = state().blocks, MASK[task]
    found = held_out.without_own_task(state().member(PRIOR, [block]), block)
    others = state().member(PRIOR, [block.of(np.arange(6) != task)])
    wanted, doubt = adapting.prior(others, X[task, real]), found.doubt[task, real]
    np.testing.assert_allclose(found.mean[task, real], wanted.mean, atol=1e-6)
    np.testing.assert_allclose(doubt @ doubt.T, wanted.doubt @ wanted.doubt.T, atol=1e-6)


def only_an_intercept(view, size, deviation_of_task, noise):
    """A member, and its prior of rows that share one effect and have noise of their own."""
    params = dict.fromkeys(("own_smooth", "drift", "wander"), np.zeros(0))
    params["trends"] = np.log([deviation_of_task**2])
    nothing, effects = np.zeros((size, 0)), np.full((size, 1), deviation_of_task)
    own = deviation.Features(nothing, effects, nothing, nothing, nothing, np.full(size, noise**2))
    return {"view": view, "params": params}, adapting.Prior(np.zeros(size), nothing, own)


EFFECTS, NOISES = np.linspace(-9, 9, 1801)[:, None], np.linspace(-2.5, 2.5, 101)
ORDINAL = thresholds.measure(np.arange(3), np.arange(3.0))


def label_likelihood(y):
    return ndtr((ORDINAL["upper"][y] - EFFECTS) / 0.5) - ndtr((ORDINAL["lower"][y] - EFFECTS) / 0.5)


def count_likelihood(y):
    rates = np.exp(EFFECTS + NOISES)
    return (scipy.stats.poisson.pmf(y, rates) @ scipy.stats.norm.pdf(NOISES, 0, 0.5))[:, None]


@pytest.mark.parametrize(
    ("kind", "view", "likelihood", "y"),
    [
        (thresholds.VIEW, ORDINAL, label_likelihood, [0, 1, 2, 1, 1, 0]),
        (thresholds.VIEW, ORDINAL, label_likelihood, [2] * 10),
        (poisson.VIEW, {"centre": 0.0}, count_likelihood, [0, 0, 1, 0, 0]),
        (poisson.VIEW, {"centre": 0.0}, count_likelihood, [40, 95, 61]),
    ],
    ids=["mixed labels", "one class", "rare counts", "large counts"],
)
def test_the_posterior_of_labels_and_counts_matches_quadrature(kind, view, likelihood, y):
    member, prior = only_an_intercept(view, len(y), 1.5, 0.5)
    adapted = adapting.adapt(kind, member, prior, np.array(y, float), np.ones(len(y), bool))
    mean, variance = adapting.predict(member, adapted, prior)
    weights = scipy.stats.norm.pdf(EFFECTS, 0, 1.5) * np.prod(
        [likelihood(one) for one in y], axis=0
    )
    centre = np.average(EFFECTS, weights=weights)
    spread = np.average((EFFECTS - centre) ** 2, weights=weights)
    assert mean[0] == pytest.approx(centre, abs=0.04)
    # Where all labels are alike the posterior is skewed, and a normal one misses its long tail.
    assert variance[0] - 0.25 == pytest.approx(spread, rel=0.4 if len(set(y)) == 1 else 0.15)
    # The posterior is normal, so its KL has a closed form.
    ratio = (variance[0] - 0.25) / 1.5**2
    wanted = (ratio - 1 - np.log(ratio) + mean[0] ** 2 / 1.5**2) / 2
    assert adapting.kl(*jax.device_put((member, adapted))) == pytest.approx(wanted, rel=1e-3)


def test_a_context_that_the_prior_rules_out_overrules_it_and_the_kl_pays_for_that():
    member, prior = only_an_intercept(ORDINAL, 30, 0.05, 0.5)
    adapted = adapting.adapt(thresholds.VIEW, member, prior, np.full(30, 2.0), np.ones(30, bool))
    mean, variance = adapting.predict(member, adapted, prior)
    assert mean[0] > ORDINAL["lower"][2] + 0.5
    ratio = (variance[0] - 0.25) / 0.05**2
    wanted = (ratio - 1 - np.log(ratio) + mean[0] ** 2 / 0.05**2) / 2
    assert adapting.kl(*jax.device_put((member, adapted))) == pytest.approx(wanted, rel=1e-2)


def test_an_outlier_loses_its_pull_and_a_noisy_task_gets_wider_intervals():
    view = warped.measure("raw", np.array([-1.0, 1.0]))

    def predict(y, **degrees):
        member, prior = only_an_intercept(view | degrees, len(y), 1.0, 0.1)
        adapted = adapting.adapt(warped.VIEW, member, prior, np.array(y), np.ones(len(y), bool))
        return [values[0] for values in adapting.predict(member, adapted, prior)]

    wild = [0.1, -0.1] * 4 + [3.0]
    assert predict(wild)[0] > 0.15 > 0.03 > abs(predict(wild, row_degrees=3.0)[0])
    assert predict([0.5, -0.5] * 10, task_degrees=3.0)[1] == pytest.approx(0.25, rel=0.15)


def test_categories_are_found_and_only_skewed_amounts_are_logged():
    rng = np.random.default_rng(0)
    levels, amounts = np.eye(20)[np.arange(200) % 20], np.exp(rng.normal(size=200))
    # A missing category is filled with the levels' shares.
    levels[0] = 1 / 20
    x = np.column_stack(
        [rng.random(200) < 0.5, levels, amounts - 7, rng.normal(size=200), 0 * amounts]
    )
    layout = find_layout(x, amounts, time=None)
    assert layout.groups.tolist() == [0, *[1] * 20, 2, 3, 4]
    assert (layout.curved.tolist(), layout.near.tolist()) == ([21, 22], [0, 21, 22])
    frame = measure_frame(rng, layout, x, 7 * np.eye(24)[21], logarithms=True)
    assert np.flatnonzero(frame["is_logged"]).tolist() == [21]
    np.testing.assert_allclose(
        inputs(frame, x).standard[:, 21], scipy.stats.zscore(np.log(amounts))
    )


@pytest.mark.parametrize(
    "sizes", [[5] * 30, [3000] * 12, [30] * 150, [20, 180] * 2000, [100] * 60 + [50_000], [4, 9]]
)
def test_no_row_is_pooled_twice_and_no_task_is_scored_by_what_it_fitted(sizes):
    total = sum(sizes)
    rows = Rows.from_sizes(np.zeros((total, 1)), np.zeros(total), np.array(sizes))
    drawn = samples.draw(np.random.default_rng(0), rows)
    pooled = np.concatenate([group.places[group.mask] for group in drawn.scored + drawn.rest])
    assert len(np.unique(pooled)) == len(pooled) >= min(total, settings.FITTED_ROWS)
    fitted, scored = (
        set(rows.owners[np.concatenate([group.places[:, 0] for group in sample])])
        for sample in drawn[:2]
    )
    assert drawn.num_folds > 1 or not fitted & scored or len(sizes) == 2
    for trial in held_out.draw(np.random.default_rng(0), drawn, ordered=True):
        for size, _, context, query, real in trial.episodes:
            assert (context[:, :size] == np.arange(size)).all()
            assert (query[real] >= size).all()
