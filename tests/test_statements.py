"""A certificate's words. Most tests first show that a wider claim than the printed one is false."""

import functools
import math

import jax
import numpy as np
import optax
import pytest
from scipy.special import rel_entr
from scipy.stats import binom

import pacjax
from experiments.certificates.uneven import RIGHT, UNTRAINED
from pacjax import losses
from pacjax.certificates import cover_groups, held_out_betting, held_out_kl, refuting
from tests.linear import LINEAR
from tests.support import KEY, pairs, toy_tasks

# The learner's prediction plays no part.
TARGET_AS_LOSS = losses.Loss(lambda prediction, y: y, "the risk")


def with_losses(targets, seed=0):
    rng = np.random.default_rng(seed)
    return pacjax.stack_tasks([(rng.random((len(y), 1)), np.array(y, float)) for y in targets])


def certify(tasks, shots=2, shared=UNTRAINED, loss=TARGET_AS_LOSS, **keywords):
    return pacjax.certify(KEY, RIGHT, shared, tasks, shots, loss=loss, **keywords)


def test_a_bound_for_random_rows_says_that_it_is_none_for_the_first():
    # The target rises in time, so the first rows mislead.
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 30)
    tasks = pacjax.stack_tasks(
        [(time[:, None], 3 * time - 1.5 + rng.normal(0, 0.1, 30)) for _ in range(200)]
    )
    at_random, first = (
        certify(tasks, 5, loss=losses.tolerance(2.0), ordered=ordered) for ordered in (False, True)
    )
    assert at_random.bound < 0.06 < 0.2 < first.empirical_risk
    assert (at_random.context, first.context, first.shots) == ("random", "first", 5)
    assert "to 5 of its rows picked at random, is at most" in str(at_random)
    assert "or for adapting to the first rows" in str(at_random)
    assert "to its first 5 rows, is at most" in str(first)


def test_it_says_that_tasks_weigh_equally_since_most_rows_can_be_wrong():
    tasks = with_losses([[0] * 4] * 198 + [[1] * 800] * 2)
    found = certify(tasks)
    assert found.bound < 0.06 < 0.6 < tasks.data.y.mean()
    assert (found.weighting, found.independent, found.num_independent) == ("tasks", "tasks", 200)
    assert "tasks weigh equally, whatever their number of rows" in str(found)


def pool_of(rng, hard):
    """Classes whose one feature is the loss of their examples."""
    x = np.stack([np.repeat(hard, 4), rng.random(4 * len(hard))], axis=1).astype(np.float32)
    return pacjax.Pool.from_labels(x, np.repeat(np.arange(len(hard)), 4))


def certify_episodes(pool, num_tasks=None, shared=UNTRAINED, **keywords):
    tasks = pacjax.sample_episodes(KEY, pool, num_tasks, ways=2, shots=1, queries=1, **keywords)
    return pacjax.certify(KEY, ECHO, shared, tasks, loss=lambda prediction, y: prediction.mean)


ECHO = RIGHT._replace(predict=lambda context, x: pacjax.Regression(x[:, :1], 1 + 0 * x[:, :1]))


def test_episodes_of_one_pool_certify_that_pool_and_disjoint_ones_new_classes():
    rng = np.random.default_rng(0)
    pools = [pool_of(rng, rng.random(20) < 0.3) for _ in range(25)]
    further = [certify_episodes(pool, 300) for pool in pools]
    apart = [certify_episodes(pool, disjoint=True) for pool in pools]
    assert sum(found.bound < 0.3 for found in further) >= 6
    assert sum(f.bound < pool.x[:, 0].mean() for f, pool in zip(further, pools, strict=True)) <= 2
    assert min(found.bound for found in apart) > 0.3
    assert further[0].population == "episodes of one pool"
    assert "on a further episode from this pool of 20 classes" in str(further[0])
    assert "it says nothing of other classes" in str(further[0])
    assert (apart[0].population, apart[0].num_independent) == ("episodes of new classes", 10)
    assert "new task" not in str(further[0]) + str(apart[0])


@pytest.mark.parametrize("source", ["sampler", "episodes", "iterator", "validation"])
def test_a_pool_that_training_drew_from_is_refused(source):
    pool = pool_of(np.random.default_rng(0), np.zeros(12))
    used, kept, other = pacjax.split_classes(KEY, pool, [4, 4, 4])
    settings = {"ways": 2, "shots": 1, "queries": 1}
    draw = functools.partial(pacjax.sample_episodes, jax.random.key(1), **settings)
    tasks, validation = {
        "sampler": (pacjax.episode_sampler(used, **settings), None),
        "episodes": (draw(used, 4), None),
        "iterator": (iter([draw(used, 4)] * 80), None),
        "validation": (draw(other, 4), draw(used, 4)),
    }[source]
    per_step = None if source == "iterator" else 4
    state, _ = pacjax.fit(
        KEY, LINEAR, tasks, optax.sgd(0.01), 0, tasks_per_step=per_step, validation=validation
    )
    known = 4 if validation is None else 8
    with pytest.raises(ValueError, match=f"episodes of {known} of this pool's 12 classes"):
        certify_episodes(pool, 20, state.shared)
    assert certify_episodes(kept, 20, state.shared).num_tasks == 20


def test_a_hyper_priors_centre_is_stored_with_an_entry_for_each_task():
    pool = pool_of(np.random.default_rng(0), np.zeros(12))
    tasks = pacjax.sample_episodes(KEY, pool, 5, ways=2, shots=1, queries=1)
    centre = pacjax.trainer(LINEAR, optax.sgd(0.1)).init(KEY, tasks).shared
    wrapped = pacjax.gaussian_hyper_posterior(LINEAR, centre, loss=losses.tolerance(1.0))
    shared, _ = jax.eval_shape(wrapped.init, KEY, pacjax.data.summarize(tasks))
    assert shared.frozen["hyper_prior"].centre.seen.shape == (5, 2)


@pytest.mark.parametrize("num_rows", [2, 3, 12])
def test_four_tasks_repeated_are_not_a_thousand(num_rows):
    repeated = with_losses([[0] * num_rows] * 4)[np.tile(np.arange(4), 250)]
    assert certify(repeated, 1, assume_unseen=True).bound < 0.003
    with pytest.raises(ValueError, match="996 of these 1,000 tasks repeat another"):
        certify(repeated, 1)
    covered = certify(repeated, 1, cover=cover_groups(np.tile(np.arange(4), 250)))
    assert covered.bound == pytest.approx(1 - 0.05 ** (1 / 4))
    assert covered.num_independent == 4
    assert "count as 4 independent ones" in str(covered)


def test_small_discrete_tasks_that_repeat_by_chance_pass():
    rng = np.random.default_rng(0)
    x, y = rng.integers(2, size=(1000, 3, 1)), rng.random((1000, 3)) < rng.random((1000, 1))
    assert certify(pacjax.TaskSet.from_arrays(1.0 * x, 1.0 * y)).num_tasks == 1000


def test_training_tasks_with_a_row_removed_are_refused():
    training = pairs(sizes=[8] * 10)
    shared = pacjax.trainer(LINEAR, optax.sgd(0.1)).init(KEY, pacjax.stack_tasks(training)).shared
    tasks = pacjax.stack_tasks(
        [*pairs(seed=1, sizes=[7] * 5), *[(x[1:], y[1:]) for x, y in training]]
    )
    with pytest.raises(ValueError, match=r"10 of these 15 tasks \(the first is task 5\)"):
        certify(tasks, shared=shared, loss=losses.tolerance(1.0))
    assert certify(tasks[:5], shared=shared, loss=losses.tolerance(1.0)).num_tasks == 5


def test_a_claim_about_new_groups_counts_groups():
    # A third of all groups are hopeless, and four groups miss those a fifth of the time.
    tasks, groups = with_losses([[0] * 4] * 200), np.repeat(list("abcd"), 50)
    assert certify(tasks).bound < 1 / 3
    assert "tasks that share a group" in str(certify(tasks))
    found = certify(tasks, groups=groups)
    assert found.bound == pytest.approx(1 - 0.05 ** (1 / 4))
    assert (found.population, found.num_independent) == ("tasks of new groups", 4)
    assert "on 200 tasks in 4 groups" in str(found)
    assert "About 6 more groups" in str(found)
    assert "no other task of them, in training or in an earlier calibration" in str(found)


def test_groups_weigh_equally_and_keep_to_their_tasks_when_some_are_left_out():
    tasks = with_losses([[1], [1] * 4, [0] * 4, [0] * 9, [0] * 4])
    found = certify(tasks, groups=["gone", "a", "b", "b", "b"])
    assert (found.empirical_risk, found.num_independent, found.num_left_out) == (0.5, 2, 1)
    with pytest.raises(ValueError, match="2 labels for 5 tasks"):
        certify(tasks, groups=["a", "b"])


def test_certificates_need_no_cpu_device(monkeypatch):
    devices = jax.local_devices

    def without_cpu(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
        return devices()

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    found = certify(with_losses([[0] * 4] * 30), method="kl")
    assert found.bound == pytest.approx(1 - 0.05 ** (1 / 30), rel=1e-12)


def auto(values, delta=0.05):
    return refuting.least_refuted(refuting.by_either, np.asarray(values, float), delta)


@pytest.mark.parametrize("count", [1, 10, 29, 30, 31, 1000])
def test_without_a_mistake_auto_is_the_least_that_any_method_can_certify(count):
    assert auto([0] * count) == pytest.approx(1 - 0.05 ** (1 / count), rel=1e-9)


@pytest.mark.parametrize("risk", [0.01, 0.05, 0.3])
def test_auto_has_no_step_and_stays_near_the_better_bound(risk):
    counts = [*range(2, 60), 100, 1000]
    found = np.array([auto([risk] * n) for n in counts])
    kl = [held_out_kl(risk, num_tasks=n, delta=0.05) for n in counts]
    best = np.minimum(kl, [held_out_betting([risk] * n, delta=0.05) for n in counts])
    assert (np.diff(found) < 0).all()
    assert (found < 1.15 * best).all()


@pytest.mark.parametrize("count", [5, 30, 200])
@pytest.mark.parametrize("delta", [0.05, 0.5])
@pytest.mark.parametrize("values", [(0, 1), (0.1, 1), (0, 0.3)])
def test_auto_is_false_at_most_delta_of_the_time(count, delta, values):
    errors, chances = np.arange(count + 1), np.linspace(0.001, 0.999, 500)[:, None]
    bounds = np.array([auto(np.repeat(values, [count - k, k]), delta) for k in errors])
    risks = values[0] + chances * (values[1] - values[0])
    assert (binom.pmf(errors, count, chances) * (bounds < risks)).sum(axis=1).max() <= delta


@pytest.mark.parametrize("method", ["auto", "kl", "betting"])
def test_the_tasks_said_to_halve_the_gap_do(method):
    sample = [[0] * 3] * 9 + [[1] * 3]
    found = certify(with_losses(sample * 5), method=method)
    assert f"About {found.more_to_halve_gap} more tasks like these would halve" in str(found)
    copies = (50 + found.more_to_halve_gap) / 10
    fewer, more = (
        certify(with_losses(sample * n), method=method).bound
        for n in (math.ceil(copies) - 1, math.ceil(copies))
    )
    assert more <= (0.1 + found.bound) / 2 < fewer


def test_it_says_that_tasks_may_not_be_added_until_the_bound_pleases():
    counts = np.arange(1, 2001)
    means = (np.random.default_rng(0).random((1000, 2000)) < 0.3).cumsum(axis=1) / counts
    divergence = rel_entr(means, 0.3) + rel_entr(1 - means, 0.7)
    is_false = (means < 0.3) & (counts * divergence >= math.log(20))
    assert is_false.mean(axis=0).max() < 0.05 < 0.08 < is_false.any(axis=1).mean()
    assert "or how many of them to use" in str(certify(with_losses([[0] * 4] * 9), method="kl"))


@pytest.mark.parametrize("unit", [1, 1e-25])
def test_a_relative_tolerance_is_a_share_of_the_true_value(unit):
    means, y = np.array([109.0, 111, -91, -89, 0, 1e-3]), np.array([100.0, 100, -100, -100, 0, 0])
    prediction = pacjax.Regression(unit * means[:, None], np.ones((6, 1)))
    assert losses.relative_tolerance(0.1)(prediction, unit * y).tolist() == [False, True] * 3


@pytest.mark.parametrize(
    ("loss", "predictor"),
    [
        (losses.tolerance(1.0), "mean"),
        (losses.relative_tolerance(0.1), "mean"),
        (losses.interval_miss(0.9), "interval"),
        (lambda prediction, y: 0 * y, "prediction"),
    ],
)
def test_the_claim_comes_first_and_the_facts_are_fields(loss, predictor):
    found = certify(toy_tasks(), loss=loss)
    lines, fields = str(found).splitlines(), found.to_dict()
    assert lines[0].startswith("With 95% confidence, ")
    assert lines[-3:] == ["This assumes that:", *(f"- {line}" for line in fields["assumptions"])]
    wanted = "new tasks", "random", 2, "tasks", 9, predictor
    names = "population", "context", "shots", "weighting", "num_independent", "predictor"
    assert tuple(fields[name] for name in names) == wanted


def test_a_given_query_is_not_called_a_tasks_other_rows():
    episodes = pacjax.split_tasks(KEY, with_losses([[0] * 9] * 5), 4)
    for shots in (None, 2):
        assert "the rows to predict are chosen as they were here" in str(certify(episodes, shots))
