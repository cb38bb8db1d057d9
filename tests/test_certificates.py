"""From trained learners to certificates. test_coverage.py checks that they are true."""

import functools
import json
import math

import jax
import numpy as np
import optax
import pytest
from scipy.optimize import brentq
from scipy.stats import beta, binom, norm

import pacjax
from pacjax import base, certificates, losses
from pacjax.certificates import certify_nested, certify_queries, certify_task, cover_groups
from pacjax.certificates.checks import require_unseen
from pacjax.networks import MLP
from tests.lookup import bernoulli_kl
from tests.support import KEY, assert_trees_equal, pairs, toy_tasks

GP = pacjax.pacoh(base.gp(MLP(()), base.kernels.squared_exponential()))
CLASSIFIER = pacjax.mlap(base.mean_field(MLP(()), base.cross_entropy()), inner_steps=10)
ADAM = optax.adam(2e-2)
LOSS = losses.tolerance(1.5)
EARLY, LATER, NEW = (toy_tasks(seed=seed, sizes=[12] * 40) for seed in range(3))


def untrained(learner, tasks):
    return jax.jit(pacjax.trainer(learner, ADAM).init)(KEY, tasks).shared


@functools.cache
def centre():
    return untrained(GP, EARLY)


@functools.cache
def wrapped():
    """A hyper-posterior around `centre`, with its state and history after training on LATER."""
    learner = pacjax.gaussian_hyper_posterior(
        GP, centre(), loss=LOSS, support_size=4, hyper_prior_std=0.5
    )
    return learner, *pacjax.fit(KEY, learner, LATER, ADAM, 200, tune=False)


def held_out(tasks=NEW, shots=4, loss=LOSS, shared=None, **keywords):
    return pacjax.certify(KEY, GP, shared or centre(), tasks, shots, loss=loss, **keywords)


def on_training(certify, tasks=LATER, shots=4, loss=LOSS, key=KEY, **keywords):
    learner, state, _ = wrapped()
    return certify(key, learner, state.shared, tasks, shots, loss=loss, **keywords)


queries = functools.partial(on_training, certify_queries, num_draws=400)
nested = functools.partial(on_training, certify_nested, num_draws=400)


def own(data=NEW[0].data, loss=LOSS, **keywords):
    return certify_task(KEY, GP, centre(), data, loss=loss, **keywords)


ROUTES = {
    "held-out": held_out,
    "queries": queries,
    "one draw": functools.partial(queries, one_draw=True),
    "nested": nested,
    "own": own,
}
routes = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)


def invert(risk, budget):
    return brentq(lambda q: bernoulli_kl(risk, q) - budget, risk, 1 - 1e-15, xtol=1e-15)


def pac_bayes(risk, kl, count, delta):
    xi = binom.pmf(np.arange(count + 1), count, np.arange(count + 1) / count).sum()
    return invert(risk, (kl + math.log(xi / delta)) / count)


def target_as_loss(prediction, y):
    return y


def with_targets(*targets):
    """Tasks whose losses under `target_as_loss` are known."""
    return pacjax.stack_tasks([(np.ones((len(y), 2)), np.array(y, float)) for y in targets])


@routes
def test_a_certificate_spends_all_of_delta_and_converts_to_json(route):
    certificate = route(delta=0.02)
    found = json.loads(json.dumps(certificate.to_dict(), allow_nan=False))
    assert sum(found["delta_spent"].values()) == pytest.approx(found["delta"]) == 0.02
    assert 0 <= found["empirical_risk"] < found["bound"] <= 1
    assert found["statement"].startswith("With 98% confidence, the chance that a prediction")
    assert certificate == route(delta=0.02)
    assert not jax.config.jax_enable_x64


def test_held_out_counts_tasks_and_never_rows():
    tasks = with_targets(*[[0.0] * 12] * 9, [1.0] * 5)
    found = held_out(tasks, loss=target_as_loss, method="kl")
    assert (found.num_tasks, found.empirical_risk) == (10, 0.1)
    assert found.bound == pytest.approx(invert(0.1, math.log(20) / 10), rel=1e-12)


def test_it_prints_a_plain_sentence_and_says_what_it_left_out():
    tasks = with_targets(*[[0.0] * 12] * 9, [1.0] * 5, [1.0] * 4, [1.0])
    found = held_out(tasks, loss=target_as_loss, method="kl")
    assert found.num_left_out == 2
    assert str(found).startswith(
        "With 95% confidence, the expected loss, on a new task after adapting to 4 of its rows "
        "picked at random, is at most 0.455.\nIt measured 0.1 on 10 tasks (held-out kl bound).\n"
    )
    assert "- it left out 2 tasks as too small, and covers none that small\n" in str(found)
    assert found.bound < 0.455
    assert not found.vacuous


def test_clopper_pearson_takes_one_query_row_and_ordered_takes_the_last():
    tasks = with_targets(*[[0.5] * 4 + [0.0]] * 8, *[[0.5] * 4 + [1.0]] * 2)
    found = held_out(tasks, loss=target_as_loss, method="clopper_pearson", ordered=True)
    assert found.bound == pytest.approx(beta.ppf(0.95, 3, 8))
    with pytest.raises(ValueError, match="one query row"):
        held_out(method="clopper_pearson")


def test_a_vacuous_certificate_says_so():
    for route in ROUTES.values():
        found = route(loss=lambda prediction, y: np.ones(len(y)))
        assert found.bound == 1
        assert found.to_dict()["vacuous"]
        assert "That is vacuous" in str(found)


def test_a_mesh_changes_nothing():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("tasks",))
    assert held_out(mesh=mesh).bound == pytest.approx(held_out().bound)


def test_the_losses_measure_what_they_say():
    prediction = pacjax.Regression(np.zeros((3, 1)), np.ones((3, 1)))
    y = np.array([0.5, -1.7, 3.0])
    assert losses.tolerance(1.0)(prediction, y).tolist() == [False, True, True]
    assert losses.interval_miss(0.95)(prediction, y).tolist() == [False, False, True]
    np.testing.assert_allclose(losses.clipped_squared_error(2)(prediction, y), [1 / 16, 0.7225, 1])
    assert losses.tolerance(1.0).smooth(prediction, y).round().tolist() == [0, 1, 1]
    labels = pacjax.Classification(np.log([[0.8, 0.2], [0.8, 0.2]]))
    assert losses.zero_one()(labels, np.array([0, 1])).tolist() == [False, True]
    np.testing.assert_allclose(losses.zero_one().smooth(labels, np.array([0, 1])), [0.2, 0.8], 1e-6)


def test_training_the_hyper_posterior_lowers_the_certificate_and_keeps_the_scaling():
    learner, _, history = wrapped()
    start = untrained(learner, LATER)
    before = certify_queries(KEY, learner, start, LATER, 4, loss=LOSS, num_draws=400)
    assert before.details["hyper_kl"] == 0 < queries().details["hyper_kl"]
    assert queries().bound < before.bound - 0.02
    assert history.objective[-50:].mean() < history.objective[:10].mean()
    assert_trees_equal(queries(one_draw=True).shared.frozen, centre().frozen)


def test_the_query_certificate_is_its_formula_with_sampling_paid_for():
    found = queries()
    mean, log_var = (np.asarray(leaf, float) for leaf in wrapped()[1].shared.params)
    kl = np.sum(mean**2 + np.exp(log_var) - 1 - log_var) / 2
    risk = found.details["risk_bound"]
    assert found.empirical_risk < risk <= invert(found.empirical_risk, math.log(400) / 400) + 1e-12
    assert found.bound == pytest.approx(pac_bayes(risk, kl, 40, 0.045), rel=1e-10)


def test_one_draw_pays_the_density_ratio_of_the_parameters_that_it_returns():
    mean, log_var = (np.asarray(leaf[0], float) for leaf in wrapped()[1].shared.params)
    ratios = []
    for seed in range(6):
        found = queries(one_draw=True, key=jax.random.key(seed))
        moved, start = (
            np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(shared.params)])
            for shared in (found.shared, centre())
        )
        z = (moved - start) / 0.5
        ratios.append(np.sum(norm.logpdf(z, mean, np.exp(log_var / 2)) - norm.logpdf(z)))
        wanted = pac_bayes(found.empirical_risk, max(ratios[-1], 0), 40, 0.05)
        assert found.bound == pytest.approx(wanted, rel=1e-4)
    assert max(ratios) > 0


def test_the_returned_draw_is_the_one_that_was_measured():
    found = queries(one_draw=True, ordered=True)
    again = held_out(LATER, shared=found.shared, ordered=True, assume_unseen=True)
    assert again.empirical_risk == pytest.approx(found.empirical_risk)


def test_the_nested_certificate_is_its_formula_at_the_smallest_size():
    tasks = pacjax.stack_tasks(pairs(seed=1, sizes=[12] * 38 + [20, 9, 3]))
    found = nested(tasks)
    details, share = found.details, 0.045 / 2
    assert (found.num_tasks, found.num_left_out, details["task_size"]) == (40, 1, 9)
    total_kl = details["hyper_kl"] + 40 * details["task_kl"]
    multi_task = pac_bayes(details["risk_bound"], total_kl, 40 * 9, share)
    wanted = pac_bayes(multi_task, details["hyper_kl"], 40, share)
    assert found.bound == pytest.approx(wanted, rel=1e-9)
    assert found.empirical_risk < details["risk_bound"]
    assert found.bound <= nested(tasks, method="theorem_3").bound
    assert nested(tasks, method="catoni").bound <= nested(tasks, method="theorem_4").bound


def test_nested_measures_the_gibbs_risk_and_the_kl_of_each_posterior():
    episodes = pacjax.split_tasks(KEY, LATER, 4, ordered=True)
    found = nested(episodes, None, num_draws=4000)
    shared, risks, kls = found.shared, [], []
    kl = jax.jit(GP.kl)
    for episode, task in zip(episodes, LATER, strict=True):
        posterior = GP.adapt(KEY, shared, episode.data)
        risks.append(gibbs_risk(posterior, task.data))
        kls.append(kl(posterior))
    assert found.details["task_size"] == 12
    assert found.details["task_kl"] == pytest.approx(np.mean(kls), rel=1e-3)
    assert found.empirical_risk == pytest.approx(np.mean(risks), abs=0.01)


def gibbs_risk(posterior, data):
    """The chance that a GP's draw misses by more than 1.5, in closed form."""
    prediction = jax.device_get(GP.predict(posterior, data.x))
    noise = np.asarray(jax.jit(GP.sample)(KEY, posterior, data.x).stds)
    error, spread = prediction.mean - data.y, np.sqrt(prediction.stds**2 - noise**2)[:, 0]
    return np.mean(norm.sf(1.5, error, spread) + norm.cdf(-1.5, error, spread))


def test_a_tasks_own_certificate_is_its_formula_and_ignores_padding():
    x, y, _ = NEW[0].data
    posterior, found = GP.adapt(KEY, centre(), NEW[0].data), own()
    assert found.details["task_kl"] == pytest.approx(float(jax.jit(GP.kl)(posterior)), rel=1e-3)
    assert gibbs_risk(posterior, NEW[0].data) < found.details["risk_bound"]
    wanted = pac_bayes(found.details["risk_bound"], found.details["task_kl"], 12, 0.045)
    assert found.bound == pytest.approx(wanted, rel=1e-9)
    padded = pacjax.Data(np.vstack([x, [[np.nan, 0]]]), np.append(y, 99), np.arange(13) < 12)
    assert own(padded, posterior=posterior) == found


def test_classifiers_get_held_out_certificates_and_their_own():
    shared = untrained(CLASSIFIER, toy_tasks("classification"))
    new = toy_tasks("classification", seed=1, sizes=[12] * 40)
    found = pacjax.certify(KEY, CLASSIFIER, shared, new, 4, loss=losses.zero_one())
    accuracy = pacjax.evaluate(KEY, CLASSIFIER, shared, new, 4).accuracy.mean
    assert found.empirical_risk == pytest.approx(1 - accuracy)
    large = toy_tasks("classification", seed=2, sizes=[6000])[0].data
    data = pacjax.Data(large.x[:300], large.y[:300])
    posterior = CLASSIFIER.adapt(KEY, shared, data)
    found = certify_task(KEY, CLASSIFIER, shared, data, loss=losses.zero_one(), posterior=posterior)
    draw = jax.jit(jax.vmap(lambda key: CLASSIFIER.sample(key, posterior, large.x[300:]).label))
    error = np.mean(draw(jax.random.split(KEY, 100)) != large.y[300:])
    assert error < found.bound < min(error + 0.25, 0.99)


def test_covers_count_dependent_tasks_and_rows_as_fewer():
    cover = cover_groups(np.arange(40) // 2)
    found = held_out(cover=cover)
    assert found.bound == pytest.approx(invert(found.empirical_risk, math.log(20) / 20))
    assert "one set of the cover" in str(found)
    found = queries(cover=cover, one_draw=True)
    budget = (found.details["hyper_kl"] + math.log(2 * math.sqrt(20) / 0.05)) / 20
    assert found.bound == pytest.approx(invert(found.empirical_risk, budget))
    rows = cover_groups(np.arange(480) // 2)
    assert nested().bound < nested(cover=cover).bound < nested(cover=cover, row_cover=rows).bound


def test_a_hyper_posterior_can_be_saved_and_still_knows_what_it_saw(tmp_path):
    learner, state, _ = wrapped()
    pacjax.save(tmp_path / "model", learner, state)
    loaded = pacjax.load(tmp_path / "model", learner)[1]
    assert_trees_equal(loaded.params, state.shared.params)
    centres = (shared.frozen["hyper_prior"].centre for shared in (loaded, state.shared))
    assert_trees_equal(*(centre[:2] for centre in centres))
    for tasks in (EARLY, LATER):
        with pytest.raises(ValueError, match="trained or validated on this task"):
            require_unseen(tasks[:1], loaded, "It", "")


def test_training_and_validation_tasks_are_refused_even_reordered():
    shared = pacjax.fit(KEY, GP, EARLY, ADAM, 0, validation=LATER, tune=False)[0].shared
    for seed in (0, 1):
        x, y = pairs(seed=seed, sizes=[12])[0]
        tasks = pacjax.stack_tasks([*pairs(seed=2, sizes=[12] * 39), (x[::-1], y[::-1])])
        with pytest.raises(ValueError, match=r"1 of these 40 tasks \(the first is task 39\)"):
            held_out(tasks, shared=shared)
        assert held_out(tasks, shared=shared, assume_unseen=True).num_tasks == 40
    with pytest.raises(ValueError, match="prior was trained or validated on this task"):
        own(EARLY[3].data)


@pytest.mark.parametrize("route", ["queries", "one draw", "nested"])
def test_tasks_that_the_hyper_prior_or_its_scaling_saw_are_refused(route):
    # The centre took no step, so its scaling is all that depends on these tasks.
    with pytest.raises(ValueError, match="hyper-prior, with its scaling, was trained"):
        ROUTES[route](EARLY)


@pytest.mark.parametrize("tasks", [EARLY, LATER], ids=["hyper-prior", "hyper-posterior"])
def test_held_out_refuses_whatever_a_hyper_posterior_or_its_draw_saw(tasks):
    with pytest.raises(ValueError, match="trained or validated on 40"):
        on_training(pacjax.certify, tasks)
    with pytest.raises(ValueError, match="trained or validated on 40"):
        held_out(tasks, shared=queries(one_draw=True).shared)


def test_a_centre_without_a_record_is_refused():
    learner = pacjax.gaussian_hyper_posterior(GP, centre()._replace(seen=None), loss=LOSS)
    with pytest.raises(ValueError, match="no record"):
        certify_queries(KEY, learner, learner.init(KEY, None)[0], LATER, loss=LOSS)


def test_points_and_particles_are_refused_with_the_route_that_works():
    for certify in (certify_queries, certify_nested):
        with pytest.raises(ValueError, match=r"particles.*Use pacjax.certify on held-out tasks"):
            certify(KEY, GP, centre(), NEW, loss=LOSS)
    maml = pacjax.maml(base.point())
    with pytest.raises(ValueError, match=r"particles.*certify_queries"):
        certify_nested(KEY, maml, centre(), NEW, loss=LOSS)
    with pytest.raises(ValueError, match=r"particles.*pacjax.certify on held-out"):
        certify_task(KEY, maml, centre(), NEW[0].data, loss=LOSS)


@routes
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loss": lambda prediction, y: (prediction.mean - y) ** 2}, r"unbounded.*min\(loss, M\)"),
        ({"loss": lambda prediction, y: 0 * y - 0.1}, r"A loss is -0.1.*in \[0, 1\]"),
        ({"loss": lambda prediction, y: y * np.nan}, "A loss is nan"),
        ({"loss": lambda prediction, y: 0.5}, "one value for each row"),
        ({"loss": losses.zero_one()}, "needs a classifier"),
        ({"delta": 0}, "between 0 and 1"),
        ({"delta": 95}, "pass 0.05"),
    ],
)
def test_what_cannot_be_certified_is_refused(route, keywords, message):
    with pytest.raises(ValueError, match=message):
        route(**keywords)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: held_out(shots=12), "Use fewer shots"),
        (lambda: held_out(method="hoeffding"), "choose from"),
        (lambda: held_out(cover=cover_groups([0, 1])), "of 2 tasks, but there are 40"),
        (lambda: held_out(cover=cover_groups(range(40)), method="betting"), "independent"),
        (lambda: held_out(toy_tasks(seed=3), cover=cover_groups(range(10))), "cannot be left out"),
        (lambda: nested(cover=cover_groups(range(40)), method="catoni"), "independent"),
        (lambda: certificates.held_out_betting([0.5, 2.0], delta=0.1), "A loss is 2"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_nan_is_never_scored_as_a_hit():
    y = NEW.data.y.reshape(40, 12).copy()
    y[:, -1] = np.nan
    with pytest.raises(ValueError, match="A target is nan"):
        held_out(pacjax.TaskSet.from_arrays(NEW.data.x.reshape(40, 12, 2), y), ordered=True)
    posterior = GP.adapt(KEY, centre(), NEW[0].data)
    features = jax.tree.map(lambda a: a * np.nan, posterior.adapted.features)
    broken = posterior._replace(adapted=posterior.adapted._replace(features=features))
    with pytest.raises(FloatingPointError, match="not finite"):
        own(posterior=broken)


def test_a_posterior_from_another_prior_is_refused():
    with pytest.raises(ValueError, match="Adapt it from that `shared`"):
        own(posterior=GP.adapt(KEY, untrained(GP, NEW), NEW[0].data))


def test_every_call_of_a_long_measurement_draws_afresh(monkeypatch):
    predictions = []

    def recording(prediction, y):
        predictions.append(np.asarray(prediction.mean).tobytes())
        return LOSS(prediction, y)

    monkeypatch.setattr("pacjax.certificates.hypotheses.ROWS_PER_CALL", 1)
    monkeypatch.setattr("pacjax.certificates.training_tasks.ROWS_PER_CALL", 1)
    own(loss=recording, num_draws=3)
    queries(loss=recording, num_draws=120)
    assert len(set(predictions)) == len(predictions) == 6


def test_a_loss_without_a_gradient_is_refused_for_training():
    learner = pacjax.gaussian_hyper_posterior(GP, centre(), loss=LOSS.function, support_size=4)
    with pytest.raises(ValueError, match="no gradient"):
        jax.eval_shape(pacjax.trainer(learner, ADAM).step, wrapped()[1], LATER)
