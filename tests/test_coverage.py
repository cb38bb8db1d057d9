"""How often each guarantee is false, where the true risk is known exactly.

A valid one must stay within the 99.9% quantile of Binomial(repetitions, delta), and one that lacks
a term must exceed it. Wrong constants are too small to show here: the reference values catch them.
"""

import functools

import jax
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom, norm

import pacjax
from pacjax import bounds, certificates
from pacjax.certificates.mean_bounds import sampled_mean_bound
from tests.lookup import Lookup, Sample, bernoulli_kl, miss, product_learner, product_shared

DELTA = 0.1
CASES = {
    "benign": Lookup(4, 0.95, (0.02, 0.1), (0.5, 0.5), 0.05, 2, m=5, q=45, n=100, tau=0.05),
    "uneven tasks": Lookup(1, 0.5, (0, 0.5), (0.7, 0.3), 0.5, 2, m=100, q=400, n=10, tau=0.05),
    "base learner memorises": Lookup(64, 0.5, (0,), (1,), 0.5, 5, m=4, q=1, n=200, tau=0.05),
    "meta-learner memorises": Lookup(2000, 0.5, (0,), (1,), 0.001, 0.1, m=1, q=4, n=30, tau=200),
}
META_BOUNDS = {
    name: getattr(bounds, name)
    for name in (
        *("guan_lu_kl", "guan_lu_catoni", "nested_kl", "nested_catoni"),
        *("pentina_lampert", "rothfuss", "amit_meir", "amit_meir_seeger"),
    )
} | {"ding": functools.partial(bounds.ding, lam=30.0, beta=20.0)}


def is_covered(margins):
    """Whether guarantees, given as bound minus true risk, fail no more often than delta allows."""
    return np.sum(np.asarray(margins) < 0) <= binom.ppf(0.999, len(margins), DELTA)


def columns(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@jax.jit
def nested_kl(risk, hyper_kl, task_kl, task_size, num_tasks):
    inputs = {"hyper_kl": hyper_kl, "task_kl": task_kl, "task_size": task_size}
    observed = bounds.Observed(empirical_risk=risk, num_tasks=num_tasks, **inputs)
    return bounds.nested_kl(observed, delta=0.9 * DELTA)


def one_repetition(env, seed):
    """Bound minus true risk for the product's certificates, and for some broken on purpose."""
    rng, key, learner = np.random.default_rng(seed), jax.random.key(seed), product_learner(env)
    training, held_out = env.draw(rng), env.draw(rng)
    mean = np.clip(norm.ppf(env.meta_learn(training)), -3, 3)
    shared, risk = product_shared(env, mean), env.risk(norm.cdf(mean).mean())

    def run(certify, sample=training, shared=shared, **keywords):
        tasks = sample.tasks
        return certify(key, learner, shared, tasks, env.m, loss=miss, delta=DELTA, **keywords)

    def centred_on(sample):
        centre = np.clip(norm.ppf(env.meta_learn(sample)), -3, 3)
        return run(
            certificates.certify_queries, shared=product_shared(env, mean, centre), one_draw=True
        )

    def margin(certificate):
        drawn = certificate.shared
        truth = risk if drawn is None else env.risk(np.mean(np.asarray(drawn.params) > 0))
        return certificate.bound - truth

    nested = run(certificates.certify_nested, num_draws=200)
    valid = {
        "held-out kl": run(pacjax.certify, held_out, method="kl"),
        "betting": run(pacjax.certify, held_out, method="betting"),
        "queries": run(certificates.certify_queries, num_draws=200),
        "queries, one draw": run(certificates.certify_queries, one_draw=True),
        "queries, hyper-prior from other tasks": centred_on(held_out),
        "nested kl": nested,
        "nested Catoni": run(certificates.certify_nested, num_draws=200, method="catoni"),
    }

    def broken(**changes):
        inputs = {name: nested.details[name] for name in ("hyper_kl", "task_kl", "task_size")}
        return nested_kl(nested.details["risk_bound"], num_tasks=env.n, **inputs | changes)

    drawn_risk = nested.bound - margin(nested)
    wrong = {
        "no task KL": broken(task_kl=0.0).value - drawn_risk,
        "no hyper KL": broken(hyper_kl=0.0).value - drawn_risk,
        "hyper-prior from these tasks": margin(centred_on(training)),
        "training tasks as held out": margin(run(pacjax.certify, method="kl")),
    }
    assert float(broken().value) == pytest.approx(nested.bound, abs=1e-4)
    return {name: margin(certificate) for name, certificate in valid.items()}, wrong


@functools.cache
def repeated(case):
    runs = [one_repetition(CASES[case], seed) for seed in range(20)]
    return [columns(part) for part in zip(*runs, strict=True)]


@pytest.mark.parametrize("case", CASES)
def test_every_certificate_holds(case):
    valid, _ = repeated(case)
    assert [name for name, margins in valid.items() if not is_covered(margins)] == []


def test_they_do_not_hold_by_being_vacuous():
    valid, _ = repeated("benign")
    assert all(margins.mean() < 0.45 for margins in valid.values())
    assert valid["betting"].mean() < valid["held-out kl"].mean() < 0.1


@pytest.mark.parametrize(
    ("case", "fault"),
    [
        ("base learner memorises", "no task KL"),
        ("meta-learner memorises", "no hyper KL"),
        ("meta-learner memorises", "hyper-prior from these tasks"),
        ("meta-learner memorises", "training tasks as held out"),
    ],
)
def test_a_wrong_certificate_is_caught(case, fault):
    _, wrong = repeated(case)
    assert not is_covered(wrong[fault])


@functools.cache
def exact_formulas(case, repetitions=100):
    """Every formula at exact risks and KLs, and those inputs with the true risks."""
    env, rng, rows = CASES[case], np.random.default_rng(0), []
    for _ in range(repetitions):
        sample = env.draw(rng)
        hyper = env.meta_learn(sample)
        losses, kls = env.measure(sample, hyper)
        rows.append(
            {
                "truth": env.risk(hyper.mean()),
                "empirical_risk": losses.mean(axis=1),
                "task_kl": kls,
                "hyper_kl": bernoulli_kl(hyper, 0.5).sum(),
                "query_risk": losses[:, env.m :].mean(),
            }
        )
    inputs = columns(rows)

    def formulas(query_risk, truth, **inputs):
        observed = bounds.Observed(task_size=env.m + env.q, **inputs)
        values = {name: bound(observed, delta=DELTA).value for name, bound in META_BOUNDS.items()}
        query = bounds.query_kl(
            query_risk, hyper_kl=observed.hyper_kl, num_tasks=env.n, delta=DELTA
        )
        levels = bounds.nested_kl(observed, delta=DELTA)
        return values | {"query_kl": query.value}, levels.empirical + levels.task

    values, inputs["task_level"] = jax.jit(jax.vmap(formulas))(**inputs)
    return values, inputs


@pytest.mark.parametrize("case", CASES)
def test_every_formula_holds(case):
    values, inputs = exact_formulas(case)
    assert [name for name, value in values.items() if not is_covered(value - inputs["truth"])] == []


def test_ignoring_that_tasks_differ_is_caught():
    # Here the prior ignores theta, so the training tasks are as good as held out.
    env, (_, inputs) = CASES["uneven tasks"], exact_formulas("uneven tasks")
    as_rows = [
        certificates.held_out_kl(risk, num_tasks=env.n * env.q, delta=DELTA)
        for risk in inputs["query_risk"]
    ]
    assert not is_covered(as_rows - inputs["truth"])
    assert not is_covered(inputs["task_level"] - inputs["truth"])


def test_the_formulas_have_their_known_means_in_the_benign_case():
    values, inputs = exact_formulas("benign")
    known = {"query_kl": 0.264, "nested_kl": 0.323, "nested_catoni": 0.327, "guan_lu_kl": 0.369}
    known |= {"guan_lu_catoni": 0.366, "pentina_lampert": 0.759}
    assert inputs["truth"].mean() == pytest.approx(0.107, abs=1e-3)
    assert {name: float(values[name].mean()) for name in known} == pytest.approx(known, abs=0.01)


def test_clopper_pearson_is_exact():
    n, errors = 25, np.arange(26)
    limits = np.array([certificates.clopper_pearson(k, num_tasks=n, delta=DELTA) for k in errors])
    # The chance of a false bound peaks just above each limit.
    failures = [binom.pmf(errors, n, risk)[limits < risk].sum() for risk in limits[:-1] + 1e-12]
    assert failures == pytest.approx([DELTA] * n)


def test_a_new_tasks_own_certificate_holds_and_needs_its_kl():
    env = CASES["base learner memorises"]._replace(n=1, m=30, q=0)
    learner, shared = product_learner(env), product_shared(env, np.zeros(env.d))
    valid, wrong = [], []
    for seed in range(30):
        sample, key = env.draw(np.random.default_rng(seed)), jax.random.key(seed)
        data = sample.tasks[0].data
        found = certificates.certify_task(
            key, learner, shared, data, loss=miss, delta=DELTA, num_draws=200
        )
        one, rates = expit(learner.adapt(key, shared, data)[1]), sample.rates[0]
        truth = np.mean(one * (1 - rates) + (1 - one) * rates)
        valid.append(found.bound - truth)
        wrong.append(
            bounds.kl_xi(found.details["risk_bound"], 0.0, num_samples=30, delta=DELTA) - truth
        )
    assert is_covered(valid)
    assert not is_covered(wrong)


def test_copies_of_tasks_need_their_cover():
    env, copies = CASES["uneven tasks"]._replace(m=20, q=20), 20
    learner, shared = product_learner(env), product_shared(env, np.zeros(1))
    cover = certificates.cover_groups(np.repeat(np.arange(env.n), copies))
    rows = []
    for seed in range(80):
        sample = env.draw(np.random.default_rng(seed))
        tasks = Sample(*(np.repeat(part, copies, axis=0) for part in sample)).tasks
        arguments = jax.random.key(seed), learner, shared, tasks, env.m
        certify = functools.partial(pacjax.certify, *arguments, loss=miss, delta=DELTA)
        rows.append(
            {"covered": certify(cover=cover).bound, "ignored": certify(assume_unseen=True).bound}
        )
    found = columns(rows)
    assert is_covered(found["covered"] - env.risk(0.5))
    assert not is_covered(found["ignored"] - env.risk(0.5))


def test_sampling_error_is_paid_for_also_when_tasks_differ():
    rng, means = np.random.default_rng(0), np.tile([0.02, 0.1, 0.6], 20)
    draws = rng.binomial(4, means, (100, len(means))) / 4
    assert is_covered([sampled_mean_bound(losses, delta=DELTA) - means.mean() for losses in draws])
    assert not is_covered(draws.mean(axis=1) - means.mean())
