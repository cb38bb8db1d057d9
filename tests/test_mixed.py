"""One mixed model: its algebra against dense formulas, quadrature and differences."""

import functools

import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from scipy.special import expit, ndtr

from pacjax.auto import episodes, formulas, roles, samples, settings
from pacjax.core.arrays import host_whitener
from pacjax.data.task_set import Rows
from pacjax.inference.threads import one_blas_thread
from pacjax.mixed import evidence, parents, posterior, solving, standardizing, training
from pacjax.mixed import model as mixed
from pacjax.mixed.effects import EFFECTS
from pacjax.mixed.effects.interface import Inputs, KernelEffect, RandomEffect, Sample, SharedEffect
from pacjax.mixed.likelihoods import binomial, poisson, probit, student
from pacjax.mixed.priors import Coordinates

pytestmark = pytest.mark.usefixtures("one_thread")

OF_ONE_COLUMN = "rough", "trend", "periodic", "cycle", "level", "crossed"
RNG = np.random.default_rng(0)
X = np.concatenate([RNG.normal(size=(6, 7, 3)), np.eye(3)[RNG.integers(3, size=(6, 7))]], axis=-1)
Y, MASK = RNG.normal(size=(6, 7)), np.arange(7) < np.array([[7], [1], [5], [7], [3], [6]])
PARENTS = np.array([0, 1, 0, 2, 1, 0])
ROLES = roles.Roles(np.array([0, 1, 2, 3, 3, 3]), np.zeros(6), time=1)
FORMULA = formulas.Formula("", {"student": student.measure("identity", Y[MASK], 1.0)}, True)


@pytest.fixture
def one_thread():
    with one_blas_thread():
        yield


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", EFFECTS)
def test_every_effects_gradient_is_that_of_jax(name):
    effect, rng = EFFECTS[name], np.random.default_rng(0)
    sample = Sample(X[MASK], ROLES.groups, rng)
    fixed, priors = mixed.Term(name, np.array([1] if name in OF_ONE_COLUMN else [1, 3]), 4).build(
        sample
    )
    coordinates = Coordinates.of([priors])
    (params,) = coordinates.parameters(0.3 * rng.normal(size=coordinates.size))
    # Whole numbers serve as marks and codes, and large ones are out of range.
    x = np.round(3 * X) if name in ("gap_noise", "same_level", "extrapolation", "crossed") else X
    x = abs(x) if name == "sampling_noise" else x
    inputs = Inputs(x * [1, 1, 1, -1 if name == "gap_noise" else 1, 1, 1], Y)

    def check(value, gradient):
        found = np.asarray(value(fixed | params, inputs))
        slope = rng.normal(size=found.shape)
        is_symmetric = isinstance(effect, KernelEffect) or found.shape == (4, 4)
        slope = slope + slope.mT if is_symmetric else slope
        traced = jax.device_put(inputs)
        wanted = jax.jit(jax.grad(lambda p: (slope * value(fixed | p, traced)).sum()))(params)
        own = gradient(fixed | params, found, slope)
        for key in params:
            np.testing.assert_allclose(own.get(key, 0), wanted[key], rtol=1e-7, atol=1e-9)
        return {key for key in params if np.any(wanted[key])}

    if isinstance(effect, SharedEffect):
        prior = effect.precision or effect.log_variances
        moved = check(lambda a, _: prior(a), lambda a, _, slope: effect.gradient(a, slope))
        of_basis = effect.basis_gradient or (lambda *_: {})
        in_basis = check(lambda a, i: effect.basis(a, i.x), lambda a, *more: of_basis(a, X, *more))
        assert in_basis == set(effect.basis_parameters)
    else:
        if isinstance(effect, KernelEffect):
            covariance = effect.covariance(fixed | params, inputs, inputs)
            variance = effect.variance(fixed | params, inputs)
            np.testing.assert_allclose(np.diagonal(covariance, 0, 1, 2), variance)

        def value(arrays, inputs):
            if isinstance(effect, KernelEffect):
                return effect.covariance(arrays, inputs, inputs)
            own = effect.features if isinstance(effect, RandomEffect) else effect.variance
            return own(arrays, inputs)

        moved = check(value, lambda a, *more: effect.gradient(a, inputs, *more))
    assert moved == params.keys()


@functools.cache
def state(has_parents=False):
    rng = np.random.default_rng(1)
    inputs = standardizing.measure(X[MASK], ROLES.origins, ROLES.num_levels > 1, np.zeros(6, bool))
    sample = Sample(standardizing.standardized(inputs, X[MASK]), ROLES.groups, rng)
    parts = {"inputs": inputs, "likelihood": FORMULA.likelihood, "departures": {"gated": {}}}
    terms = formulas.terms(FORMULA, formulas.Columns.of(ROLES, [], X[MASK], Y[MASK], has_parents))
    start = training.start(parts, terms, sample, [training.Tasks(X, Y, 1.0, MASK, PARENTS)])
    (block,) = start.blocks
    sites = block.sites._replace(scales=rng.uniform(0.5, 2, Y.shape))
    block = block._replace(sites=sites, inputs=block.inputs._replace(mean=rng.normal(size=Y.shape)))
    return start._replace(vector=0.3 * rng.normal(size=len(start.vector)), blocks=[block])


def dense(effects, x, mean, owners):
    """The covariance of rows, with the shared weights integrated out, and their noise."""
    x = standardizing.standardized(state().fixed["inputs"], x)
    basis, own = (
        mixed.shared_basis(effects, x),
        mixed.prior_about(effects, Inputs(x, mean), x[:, :0]),
    )
    precision = scipy.linalg.block_diag(*evidence.prior_precisions(effects))
    common = basis @ np.linalg.solve(precision, basis.T)
    of_tasks = mixed.covariance(effects, own, own) * (owners[:, None] == owners)
    for _, effect, arrays in mixed.effects_of(effects, RandomEffect):
        if effect.of_parent:
            features, numbers = effect.features(arrays, own.inputs), PARENTS[owners]
            are_siblings = (numbers[:, None] == numbers) & (owners[:, None] != owners)
            of_tasks += features @ features.T * are_siblings
    return common + of_tasks, own.noise


@pytest.mark.parametrize("has_parents", [False, True])
def test_the_gradient_is_that_of_the_evidence_of_all_rows_together(has_parents):
    (block,), owners = state(has_parents).blocks, np.nonzero(MASK)[0]

    def log_evidence(vector):
        effects = state(has_parents)._replace(vector=vector).effects
        covariance, noise = dense(effects, X[MASK], block.inputs.mean[MASK], owners)
        covariance += np.diag(noise * block.sites.scales[MASK])
        return scipy.stats.multivariate_normal(cov=covariance).logpdf(block.sites.values[MASK])

    vector, steps = state(has_parents).vector, 1e-5 * np.eye(len(state(has_parents).vector))
    wanted = [(log_evidence(vector + step) - log_evidence(vector - step)) / 2e-5 for step in steps]
    found = evidence.evaluate(state(has_parents).effects, [block]).gradients
    np.testing.assert_allclose(
        state(has_parents).coordinates.gradient(found), wanted, rtol=1e-4, atol=1e-5
    )
    assert np.count_nonzero(wanted) == len(vector)


def test_siblings_tell_a_task_what_conditioning_on_their_rows_would():
    model = state(True).model(state(True).blocks)
    model["root"], model["overlap"] = model["root"][:, :0], model["overlap"][:, :0]
    model["likelihood"] = {
        "student": model["likelihood"]["student"] | {"task_degrees": 1e9, "row_degrees": 1e9}
    }
    rows = mixed.prior(model, X)
    heard = parents.sent(model, rows, Y, 1.0, MASK).of_siblings(PARENTS)
    found = parents.informed(model, rows, heard)

    covariance = mixed.gram(model["effects"], rows) + rows.noise[..., None] * np.eye(7)
    features = rows.features[..., -parents.num_features(model) :]
    values = solving.Start.of(model["likelihood"], Y, 1.0, MASK).sites.values - rows.inputs.mean
    own = scipy.linalg.block_diag(*(covariance[i] - features[i] @ features[i].T for i in (2, 5)))
    seen, both = MASK[[2, 5]].ravel(), np.concatenate(features[[2, 5]])
    gain = np.linalg.solve((own + both @ both.T)[seen][:, seen], both[seen] @ features[0].T).T
    wanted = rows.inputs.mean[0] + gain @ values[[2, 5]].ravel()[seen]
    np.testing.assert_allclose(found.inputs.mean[0], wanted, atol=1e-6)
    wanted = rows.features[0] @ rows.features[0].T - gain @ both[seen] @ features[0].T
    np.testing.assert_allclose(found.features[0] @ found.features[0].T, wanted, atol=1e-6)


def test_a_prediction_conditions_on_all_training_rows_and_the_context():
    (block,), model = state().blocks, state().model(state().blocks)
    x, y = X[0] + RNG.normal(size=(7, 6)) * (np.arange(6) < 3), RNG.normal(size=4)
    known, new = mixed.prior(model, x[:4]), mixed.prior(model, x[4:])
    adapted = posterior.adapt([model], [known], y, 1.0, np.ones(4, bool))
    ((mean, *variances),), sites = (
        posterior.latents([model], adapted, [new]),
        adapted[0].solution.sites,
    )

    means = np.r_[block.inputs.mean[MASK], known.inputs.mean, new.inputs.mean]
    owners = np.r_[np.nonzero(MASK)[0], [9] * 7]
    covariance, noise = dense(model["effects"], np.r_[X[MASK], x], means, owners)
    scales = np.r_[block.sites.scales[MASK], sites.scales, sites.task_scale.repeat(3)]
    covariance += np.diag(noise * scales)
    gain = scipy.linalg.solve(covariance[:-3, :-3], covariance[:-3, -3:]).T
    np.testing.assert_allclose(mean, gain @ np.r_[block.sites.values[MASK], sites.values])
    wanted = np.diag(covariance[-3:, -3:] - gain @ covariance[:-3, -3:])
    np.testing.assert_allclose(sum(variances), wanted)


@pytest.mark.parametrize("task", [0, 1, 2])
def test_leaving_a_task_out_equals_pooling_the_others(task):
    (block,), real = state().blocks, MASK[task]
    found = training.without_own_task(state().model([block]), block)
    wanted = mixed.prior(state().model([block.take(np.arange(6) != task)]), X[task, real])
    features = found.features[task, real]
    np.testing.assert_allclose(found.inputs.mean[task, real], wanted.inputs.mean, atol=1e-6)
    np.testing.assert_allclose(
        features @ features.T, wanted.features @ wanted.features.T, atol=1e-6
    )


def with_an_intercept(likelihood, y, task_std, noise, size=1.0):
    """A further row's latent mean and variances, and the KL, where rows share only a level."""
    effects = [{"random_intercept": {"log_variance": np.log(task_std**2)}}]
    model = {"effects": effects, "likelihood": likelihood, "departures": {"gated": {}}}
    ones = np.ones(len(y))
    prior = mixed.Prior(Inputs(ones[:, None], 0 * ones), task_std * ones[:, None], noise**2 * ones)
    adapted = posterior.adapt([model], [prior], np.array(y, float), size, ones > 0)
    (latent,) = posterior.latents([model], adapted, [prior])
    return *(part[0] for part in latent), lambda: posterior.kl(*jax.device_put((effects, *adapted)))


LEVELS, NOISES = np.linspace(-9, 9, 1801)[:, None], np.linspace(-2.5, 2.5, 101)
ORDINAL = probit.measure(np.arange(3), np.arange(3.0))


def label_likelihood(y):
    return ndtr((ORDINAL["upper"][y] - LEVELS) / 0.5) - ndtr((ORDINAL["lower"][y] - LEVELS) / 0.5)


def count_likelihood(y):
    rates = np.exp(LEVELS + NOISES)
    return (scipy.stats.poisson.pmf(y, rates) @ scipy.stats.norm.pdf(NOISES, 0, 0.5))[:, None]


@pytest.mark.parametrize(
    ("part", "likelihood", "y"),
    [
        ({"probit": ORDINAL}, label_likelihood, [0, 1, 2, 1, 1, 0]),
        ({"probit": ORDINAL}, label_likelihood, [2] * 10),
        (
            {"poisson": poisson.measure(np.ones(1), 1.0) | {"centre": 0.0}},
            count_likelihood,
            [0, 0, 1, 0, 0],
        ),
        (
            {"poisson": poisson.measure(np.ones(1), 1.0) | {"centre": 0.0}},
            count_likelihood,
            [40, 95, 61],
        ),
    ],
    ids=["mixed labels", "one class", "rare counts", "large counts"],
)
def test_the_posterior_of_labels_and_counts_matches_quadrature(part, likelihood, y):
    mean, variance, _, kl = with_an_intercept(part, y, 1.5, 0.5)
    weights = scipy.stats.norm.pdf(LEVELS, 0, 1.5) * np.prod([likelihood(one) for one in y], axis=0)
    centre = np.average(LEVELS, weights=weights)
    spread = np.average((LEVELS - centre) ** 2, weights=weights)
    assert mean == pytest.approx(centre, abs=0.04)
    # Where all labels are alike the posterior is skewed, and a normal one misses its long tail.
    assert variance == pytest.approx(spread, rel=0.4 if len(set(y)) == 1 else 0.15)
    # The posterior is normal, so its KL has a closed form.
    ratio = variance / 1.5**2
    wanted = (ratio - 1 - np.log(ratio) + mean**2 / 1.5**2) / 2
    assert kl() == pytest.approx(wanted, rel=1e-3)


def test_a_context_that_the_prior_rules_out_overrules_it_and_the_kl_pays_for_that():
    mean, variance, _, kl = with_an_intercept({"probit": ORDINAL}, [2] * 30, 0.05, 0.5)
    assert mean > ORDINAL["lower"][2] + 0.5
    ratio = variance / 0.05**2
    wanted = (ratio - 1 - np.log(ratio) + mean**2 / 0.05**2) / 2
    assert kl() == pytest.approx(wanted, rel=1e-2)


def test_an_outlier_loses_its_pull_and_a_noisy_task_gets_wider_intervals():
    arrays = student.measure("identity", np.array([-1.0, 1.0]), 1.0)

    def predict(y, **degrees):
        mean, variance, noise, _ = with_an_intercept({"student": arrays | degrees}, y, 1.0, 0.1)
        return mean, variance + noise

    wild = [0.1, -0.1] * 4 + [3.0]
    assert predict(wild)[0] > 0.15 > 0.03 > abs(predict(wild, row_degrees=3.0)[0])
    assert predict([0.5, -0.5] * 10, task_degrees=3.0)[1] == pytest.approx(0.25, rel=0.15)


def test_a_count_with_an_exposure_tells_what_its_parts_do():
    part = {"poisson": poisson.measure(np.ones(1), 1.0)}
    parts = with_an_intercept(part, [30, 50, 40, 40], 1.5, 1e-3)[:2]
    assert with_an_intercept(part, [160], 1.5, 1e-3, 4.0)[:2] == pytest.approx(parts, rel=0.02)


@pytest.mark.parametrize(("y", "trials"), [([1], 2), ([300], 600), ([0, 0, 1], 40), ([5, 5], 5)])
def test_the_posterior_of_successes_matches_quadrature(y, trials):
    part = {"binomial": binomial.measure(np.ones(1), 2.0)}
    mean, variance, *_ = with_an_intercept(part, y, 1.5, 0.5, float(trials))
    chances, of_noise = expit(LEVELS + NOISES), scipy.stats.norm.pdf(NOISES, 0, 0.5)
    weights = np.prod([scipy.stats.binom.pmf(one, trials, chances) @ of_noise for one in y], axis=0)
    weights *= scipy.stats.norm.pdf(LEVELS[:, 0], 0, 1.5)
    centre = np.average(LEVELS[:, 0], weights=weights)
    assert mean == pytest.approx(centre, abs=0.05)
    assert variance == pytest.approx(np.cov(LEVELS[:, 0], aweights=weights, ddof=0), rel=0.2)


def test_a_compressed_context_predicts_what_the_whole_one_does():
    model, rng = state().model(state().blocks), np.random.default_rng(0)
    model["effects"] = [part for part in model["effects"] if "rough" not in part]
    x = X[0, 0] + rng.normal(size=(1, 700, 6)) * (np.arange(6) < 2)
    known, new = mixed.prior(model, x[:, :600]), mixed.prior(model, x[:, 600:])
    (whole,) = posterior.adapt([model], [known], x[:, :600, 0], 1.0, np.arange(600)[None] < 590)
    short = posterior.compressed(model["effects"], whole)
    assert short.solution.root.shape[-1] < 300
    (found,), (wanted,) = (posterior.latents([model], [one], [new]) for one in (short, whole))
    np.testing.assert_allclose(found.mean, wanted.mean, atol=0.01 * wanted.noise.min() ** 0.5)
    np.testing.assert_allclose(found.variance, wanted.variance, atol=0.01 * wanted.noise.min())


@pytest.mark.parametrize("shape", [(5,), (3, 5), (40, 1), (4, 10, 7), (20, 32), (2, 33), (40,)])
def test_each_way_to_whiten_on_the_host_inverts_the_cholesky_factor(shape):
    rows = np.random.default_rng(0).normal(size=(*shape, shape[-1] + 3))
    wanted = np.linalg.inv(np.linalg.cholesky(rows @ rows.mT))
    np.testing.assert_allclose(host_whitener(rows @ rows.mT), wanted, atol=1e-12)


def observed_by(name, values):
    """A likelihood, and targets that go with these latent values."""
    if name == "student":
        return {name: student.measure("identity", values, 1.0) | {"row_degrees": 4.0}}, values
    y = np.floor(np.exp(values.clip(max=3))) if name == "poisson" else 1.0 * (values > 0)
    arrays = poisson.measure(y, 1.0) if name == "poisson" else probit.measure(np.arange(2), y[0])
    return {name: arrays}, y


@pytest.mark.parametrize("name", ["student", "poisson", "probit"])
def test_a_long_context_of_low_rank_gives_what_dense_algebra_does(name, monkeypatch):
    model, rng = state().model(state().blocks), np.random.default_rng(0)
    model["effects"] = [part for part in model["effects"] if "rough" not in part]
    x = X[0, 0] + rng.normal(size=(2, 420, 6)) * (np.arange(6) < 2)
    # The second task has a far level, and the first a gross error.
    values = x[:, :400, 0] + rng.normal(size=(2, 400)) + [[0], [40 * (name == "student")]]
    values[0, 7] = 60
    model["likelihood"], y = observed_by(name, values[:1] if name == "student" else values)
    y, mask = values if name == "student" else y, np.arange(400) < [[400], [300]]
    known, new = mixed.prior(model, x[:, :400]), mixed.prior(model, x[:, 400:])
    found = posterior.adapt([model], [known], y, 1.0, mask)
    monkeypatch.setattr(solving, "LONG", 10**9)
    wanted = posterior.adapt([model], [known], y, 1.0, mask)
    assert [np.triu(one.solution.root, 1).any() for (one,) in (found, wanted)] == [True, False]
    (found,), (wanted,) = (posterior.latents([model], one, [new]) for one in (found, wanted))
    np.testing.assert_allclose(found.mean, wanted.mean, atol=1e-3 * wanted.noise.min() ** 0.5)
    np.testing.assert_allclose(found[1:], wanted[1:], rtol=2e-3)


def test_small_problems_that_are_solved_as_one_keep_their_own_likelihoods():
    model, rng = state().model(state().blocks), np.random.default_rng(0)
    models, contexts, observed = [], [], []
    for count, name in enumerate(["student", "poisson", "student", "probit", "poisson"], 1):
        likelihood, y = observed_by(name, count * rng.normal(size=(count, 4)))
        more = {"row_degrees": 2.0 + count} if name == "student" else {}
        models.append(model | {"likelihood": {name: likelihood[name] | more}})
        contexts.append(mixed.prior(model, X[0, 0] + rng.normal(size=(count, 4, 6))))
        observed.append((y, 1.0, rng.random(y.shape) < 0.8))
    together = posterior.adapt_each(models, contexts, observed)
    for own, rows, seen, found in zip(models, contexts, observed, together, strict=True):
        (wanted,) = posterior.adapt([own], [rows], *seen)
        for a, b in zip(*map(jax.tree.leaves, (found, wanted)), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-12)


def test_categories_are_found_and_only_skewed_amounts_are_logged():
    rng = np.random.default_rng(0)
    levels, amounts = np.eye(20)[np.arange(200) % 20], np.exp(rng.normal(size=200))
    # A missing category is filled with the levels' shares.
    levels[0] = 1 / 20
    x = np.column_stack(
        [rng.random(200) < 0.5, levels, amounts - 7, rng.normal(size=200), 0 * amounts]
    )
    found = roles.guess(Rows.from_sizes(x, amounts, np.array([200])), ordered=False)
    assert found.groups.tolist() == [0, *[1] * 20, 2, 3, 4]
    columns = formulas.Columns.of(found, [], x, amounts)
    assert (columns.curved.tolist(), columns.near.tolist()) == ([21, 22], [0, 21, 22])
    inputs = standardizing.measure(x, 7 * np.eye(24)[21], found.num_levels > 1, np.ones(24, bool))
    assert np.flatnonzero(inputs["is_logged"]).tolist() == [21]
    wanted = scipy.stats.zscore(np.log(amounts))
    np.testing.assert_allclose(standardizing.standardized(inputs, x)[:, 21], wanted)


@pytest.mark.parametrize(
    "sizes", [[5] * 30, [3000] * 12, [30] * 150, [20, 180] * 2000, [100] * 60 + [50_000], [4, 9]]
)
def test_no_row_is_pooled_twice_and_no_task_is_scored_by_what_it_fitted(sizes):
    total = sum(sizes)
    rows = Rows.from_sizes(np.zeros((total, 1)), np.zeros(total), np.array(sizes))
    drawn = samples.draw(np.random.default_rng(0), rows, np.arange(len(sizes)))
    pooled = np.concatenate([group.places[group.mask] for group in drawn.scored + drawn.rest])
    assert len(np.unique(pooled)) == len(pooled) >= min(total, settings.FITTED_ROWS)
    fitted, scored = (
        set(rows.owners[np.concatenate([group.places[:, 0] for group in sample])])
        for sample in drawn[:2]
    )
    pilot = {task for group in drawn.pilot for task in rows.owners[group.places[:, 0]]}
    assert pilot < fitted
    assert not pilot or settings.PILOT_TASKS <= len(pilot) <= len(fitted) / 4 + 1
    assert bool(pilot) == (len(sizes) > 40)
    assert drawn.num_folds > 1 or not fitted & scored or len(sizes) == 2
    wanted = drawn.scored, drawn.num_folds, episodes.usual_sizes(drawn.scored)
    for batch in episodes.draw(np.random.default_rng(0), *wanted, ordered=True):
        for size, _, context, query, real, *_ in batch.episodes:
            assert (context[:, :size] == np.arange(size)).all()
            assert (query[real] >= size).all()


@pytest.mark.parametrize("rare", [None, "target", "change", "input"])
def test_there_is_no_pilot_where_a_few_tasks_carry_the_variation(rare):
    rng, task = np.random.default_rng(0), np.arange(120).repeat(25)
    x, y = rng.normal(size=(len(task), 2)), rng.normal(size=len(task))
    x[:, 0] *= (task < 4) | (rare != "input")
    y = y * ((task < 4) | (rare in (None, "input"))) + (rare == "change") * task / 100
    drawn = samples.draw(rng, Rows.from_sizes(x, y, np.full(120, 25)), np.arange(120))
    assert bool(drawn.pilot) == (rare is None)
