"""Properties of the formulas. Their values are in test_reference_values.py."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import binom

import pacjax
from pacjax import bounds
from pacjax.bounds import Observed
from tests.lookup import bernoulli_kl

COUNT = 200
META = {
    name: getattr(bounds, name)
    for name in (
        *("guan_lu_kl", "guan_lu_catoni", "nested_kl", "nested_catoni"),
        *("pentina_lampert", "rothfuss", "amit_meir", "amit_meir_seeger"),
    )
} | {
    "guan_lu_chromatic": functools.partial(bounds.guan_lu_chromatic, chi_tasks=2, chi_samples=2),
    "nested_chromatic": functools.partial(bounds.nested_kl, chi_tasks=2, chi_samples=2),
    "ding": functools.partial(bounds.ding, lam=3.0, beta=2.0),
    "ding_corollary": functools.partial(
        bounds.ding_corollary, lam=3.0, beta=2.0, shift=0.1, mean_gap=0.05
    ),
}
SINGLE = {
    name: getattr(bounds, name)
    for name in (
        *("kl_xi", "kl_maurer", "pinsker"),
        *("refined_pinsker", "catoni_exact", "catoni_linear"),
    )
} | {"chromatic_kl": functools.partial(bounds.chromatic_kl, chi=2)}


def observe(risk, hyper_kl, task_kl, n, m):
    return Observed(
        empirical_risk=risk, task_kl=task_kl, task_size=m, hyper_kl=hyper_kl, num_tasks=n
    )


def value(name, risk, hyper_kl, task_kl, delta, n, m):
    """Any bound, from the same six numbers."""
    if name in SINGLE:
        return SINGLE[name](risk, hyper_kl + task_kl, num_samples=m, delta=delta)
    if name == "query_kl":
        return bounds.query_kl(risk, hyper_kl=hyper_kl + task_kl, num_tasks=n, delta=delta).value
    return META[name](observe(risk, hyper_kl, task_kl, n, m), delta=delta).value


def random_inputs(seed=0):
    """Rows of risk, K_H, K_i, delta, n and m."""
    rng = np.random.default_rng(seed)
    risk, delta = rng.uniform(0, 0.8, COUNT), 10 ** rng.uniform(-6, -0.5, COUNT)
    kls, counts = 10 ** rng.uniform(-2, 2, (2, COUNT)), 10 ** rng.uniform(0.5, 4, (2, COUNT))
    return np.stack([risk, *kls, delta, *np.round(counts)])


def at_random_inputs(function):
    return np.asarray(jax.jit(jax.vmap(function))(*random_inputs()))


ALL = [*META, *SINGLE, "query_kl"]


@pytest.mark.parametrize("name", ALL)
def test_a_bound_exceeds_the_risk_rises_with_it_and_each_kl_and_falls_with_delta(name, float64):
    inputs = random_inputs()
    factors = np.vstack([np.ones(6), 1 + 0.2 * np.eye(6)[:4]])
    varied = np.concatenate([inputs * factor[:, None] for factor in factors], axis=1)
    found = jax.jit(jax.vmap(functools.partial(value, name)))(*varied)
    base, *others = np.reshape(found, (5, COUNT))
    assert np.all(base > inputs[0])
    for other, sign in zip(others, (1, 1, 1, -1), strict=True):
        assert np.all(sign * (other - base) >= -1e-15)
        assert np.all(sign * (other - base)[base < 0.999] > 0)


@pytest.mark.parametrize("name", ALL)
def test_values_and_gradients_are_finite_at_the_extremes_in_float32(name):
    grid = np.meshgrid([0, 0.3, 1], [0, 1e8], [0, 1e8], [0.05], [2, 1e5], [2, 1e5])
    both = jax.value_and_grad(functools.partial(value, name), argnums=(0, 1, 2))
    found, gradients = jax.jit(jax.vmap(both))(*(axis.ravel() for axis in grid))
    assert found.dtype == jnp.float32
    assert np.isfinite([found, *gradients]).all()
    assert np.min(gradients) >= -1e-6


def test_an_infinite_kl_gives_a_vacuous_bound_and_never_nan():
    found = jax.jit(lambda *inputs: [value(name, *inputs) for name in ALL])(
        0.0, np.inf, 0.0, 0.05, 10.0, 10.0
    )
    assert np.all(np.array(found) >= 1)


def test_kl_inverse_agrees_with_a_root_finder(float64):
    risk, _, _, budget, *_ = random_inputs()
    wanted = [
        brentq(lambda q, p=p, c=c: bernoulli_kl(p, q) - c, p, 1 - 1e-15, xtol=1e-15)
        for p, c in zip(risk, budget, strict=True)
    ]
    found = bounds.kl_inverse(risk, budget)
    np.testing.assert_allclose(found, wanted, rtol=1e-10)
    assert np.all(bounds.binary_kl(risk, found) >= budget * (1 - 1e-12))


def test_the_implicit_gradients_of_kl_inverse_agree_with_finite_differences(float64):
    point = np.random.default_rng(0).uniform(0.01, 0.7, (2, COUNT))
    found = jax.vmap(jax.grad(bounds.kl_inverse, (0, 1)))(*point)
    for gradient, step in zip(found, 1e-6 * np.eye(2)[:, :, None], strict=True):
        change = bounds.kl_inverse(*(point + step)) - bounds.kl_inverse(*(point - step))
        np.testing.assert_allclose(gradient, change / 2e-6, rtol=1e-6)


def test_log_xi_is_the_binomial_sum_on_both_sides_of_its_switch(float64):
    counts = np.array([*range(1, 140), 500, 5000])
    wanted = [binom.pmf(np.arange(k + 1), k, np.arange(k + 1) / k).sum() for k in counts]
    np.testing.assert_allclose(bounds.log_xi(counts), np.log(wanted), rtol=1e-12)
    assert np.all(bounds.log_xi(counts) <= np.log(2 * np.sqrt(counts)) + 1e-15)


@pytest.mark.parametrize(
    ("tight", "loose"),
    [
        ("kl_xi", "kl_maurer"),
        ("kl_maurer", "pinsker"),
        ("kl_maurer", "refined_pinsker"),
        ("catoni_exact", "catoni_linear"),
        ("nested_kl", "guan_lu_kl"),
        ("nested_chromatic", "guan_lu_chromatic"),
    ],
)
def test_a_relaxation_is_never_tighter(tight, loose, float64):
    assert np.all(at_random_inputs(lambda *a: value(loose, *a) - value(tight, *a)) >= -1e-15)


def test_the_identities_between_the_meta_level_bounds(float64):
    def pairs(risk, hyper_kl, task_kl, delta, n, m):
        seen = observe(risk, hyper_kl, task_kl, n, m)
        gibbs = bounds.guan_lu_gibbs(
            -n * (m * risk + task_kl), hyper_kl=hyper_kl, num_tasks=n, task_size=m, delta=delta
        )
        found = [
            bounds.guan_lu_chromatic(seen, delta=delta, chi_tasks=1, chi_samples=1),
            bounds.guan_lu_kl(seen, delta=delta),
            bounds.rothfuss(seen, delta=delta),
            bounds.ding(seen, delta=delta, lam=n**0.5, beta=m**0.5),
            gibbs,
            bounds.guan_lu_catoni(seen, delta=delta, c2=math.e),
            bounds.ding_corollary(seen, delta=delta, lam=n, beta=m, shift=0.2, mean_gap=0.1),
            bounds.ding(seen, delta=delta / 2, lam=n, beta=m, shift=0.1),
            bounds.nested_catoni(seen, delta=delta, c1_grid=(2.0,), c2_grid=(3.0,)),
            bounds.guan_lu_catoni(seen, delta=delta),
        ]
        return jnp.stack([bound.value for bound in found])

    found = at_random_inputs(pairs)
    np.testing.assert_allclose(found[:, 0:8:2], found[:, 1:8:2], rtol=1e-12)
    assert np.all(found[:, 8] <= found[:, 9])


def test_catoni_at_its_best_constant_is_the_kl_inverse(float64):
    risk, kl, count = np.random.default_rng(0).uniform([0.01, 0, 50], [0.6, 10, 500], (50, 3)).T
    best = bounds.kl_inverse(risk, (kl + math.log(20)) / count)
    c = best * (1 - risk) / (risk * (1 - best))
    at = functools.partial(bounds.catoni_exact, risk, kl, num_samples=count, delta=0.05)
    np.testing.assert_allclose(at(c=c), best, rtol=1e-12)
    assert np.all(at(c=c**1.1) > best)


def test_w2_is_never_below_w1_and_meets_it_on_the_whole_task(float64):
    gp = pacjax.base.gp(None, pacjax.base.kernels.squared_exponential(), learn_noise=False)
    params = {"kernel": {"log_variance": jnp.zeros(1), "log_scales": jnp.zeros((1, 2))}}

    @jax.jit
    @jax.vmap
    def excesses(rows, alpha, beta):
        data = pacjax.Data(rows[:, :2], rows[:, 2:])
        w1 = -gp.log_partition(None, params, data, beta)[0] / (6 * beta)
        return [
            gp.support_objective(None, params, data._replace(mask=mask), data, weight, beta) - w1
            for mask, weight in ((np.arange(6) < 3, alpha), (np.ones(6, bool), beta))
        ]

    rng = np.random.default_rng(0)
    on_a_part, on_all = excesses(rng.normal(size=(COUNT, 6, 3)), *rng.lognormal(size=(2, COUNT)))
    assert np.all(on_a_part > 0)
    np.testing.assert_allclose(on_all, 0, atol=1e-10)


@pytest.mark.parametrize("paper", ["guan_lu", "ding"])
def test_the_gibbs_hyper_posterior_beats_every_other(paper, float64):
    rng, n, m = np.random.default_rng(0), 20, 30
    log_z = -rng.uniform(0, 100, 6)

    def bound(hyper):
        total, kl = hyper @ log_z, jnp.sum(hyper * jnp.log(6 * hyper))
        if paper == "ding":
            seen = observe(-total / (n * m), kl, 0.0, n, m)
            return bounds.ding(seen, delta=0.1, lam=7.0, beta=m).value
        return bounds.guan_lu_gibbs(total, hyper_kl=kl, num_tasks=n, task_size=m, delta=0.1).value

    tau = {
        "ding": bounds.ding_weight(num_tasks=n, lam=7.0, beta=m),
        "guan_lu": bounds.guan_lu_gibbs_weight(task_size=m),
    }[paper]
    near = [softmax(factor * tau * log_z) for factor in (1, 0.98, 1.02, -1)]
    found = jax.jit(jax.vmap(bound))(np.vstack([*near, rng.dirichlet(np.ones(6), COUNT)]))
    assert np.argmin(found) == 0


def test_tasks_of_weight_zero_change_no_value_and_no_gradient():
    def totals(risks, kls, sizes, weights):
        seen = Observed(
            empirical_risk=risks, task_kl=kls, task_size=sizes, hyper_kl=1.0, weights=weights
        )
        chosen = "guan_lu_kl", "amit_meir_seeger", "ding"
        total = sum(META[name](seen, delta=0.1).value for name in chosen)
        return total + bounds.variational_objective(seen)

    both = jax.jit(jax.value_and_grad(totals, (0, 1)))
    padded = np.array([[np.nan, 0.1, 0.3], [np.inf, 2, 5], [0, 40, 90], [0, 1, 1]])
    (found, gradients), (wanted, tight) = both(*padded), both(*padded[:, 1:])
    assert found == pytest.approx(wanted)
    np.testing.assert_allclose(gradients, np.pad(np.array(tight), ((0, 0), (1, 0))), rtol=1e-5)


def test_the_terms_separate_the_two_levels(float64):
    few_rows, many_rows = (
        bounds.guan_lu_kl(observe(0.1, 5.0, 2.0, 100, m), delta=0.05) for m in (10, 10**9)
    )
    assert few_rows.empirical == 0.1
    assert few_rows.environment == many_rows.environment > 0.2
    assert many_rows.task < 1e-4 < few_rows.task


def test_unequal_sizes_count_as_the_smallest():
    unequal = Observed(empirical_risk=0.1, task_kl=2.0, task_size=np.array([5, 900]), hyper_kl=1.0)
    wanted = bounds.guan_lu_kl(observe(0.1, 1.0, 2.0, 2, 5), delta=0.1)
    assert bounds.guan_lu_kl(unequal, delta=0.1).value == pytest.approx(wanted.value)


def test_variational_bayes_sums_over_all_tasks_from_a_minibatch():
    batch = observe(np.array([0.5, 1.5]), 7.0, np.array([2.0, 4.0]), 10, np.array([4, 8]))
    assert bounds.variational_objective(batch) == pytest.approx(10 * (4 + 16) / 2 + 7)


SEEN = observe(0.1, 1.0, 1.0, 10, 10)


@pytest.mark.parametrize("delta", [0, 1, -0.1, 95, math.nan])
@pytest.mark.parametrize("name", ALL)
def test_delta_outside_the_unit_interval_is_refused(name, delta):
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        value(name, 0.1, 1.0, 1.0, delta, 10, 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.kl_inverse(1.5, 0.1), r"loss in \[0, 1\]"),
        (lambda: value("nested_catoni", -0.2, 1.0, 1.0, 0.1, 10, 10), r"loss in \[0, 1\]"),
        (lambda: bounds.amit_meir(observe(3.0, 1.0, 1.0, 5, 10), delta=0.1), r"loss in \[0, 1\]"),
        (lambda: bounds.guan_lu_catoni(SEEN, delta=0.1, c1=0.7), "not ln C"),
        (lambda: bounds.nested_catoni(SEEN, delta=0.1, c2_grid=(2.0, 1.0)), "not ln C"),
        (lambda: bounds.nested_kl(SEEN, delta=0.1, chi_tasks=0.5), "at least 1"),
        (lambda: bounds.ding(SEEN, delta=0.1, lam=0.0, beta=1.0), "above zero"),
        (lambda: bounds.rothfuss(observe(0.1, 1.0, 1.0, None, 10), delta=0.1), "num_tasks"),
        (lambda: bounds.rothfuss(observe(np.eye(2), 1.0, 1.0, 2, 10), delta=0.1), "jax.vmap"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
