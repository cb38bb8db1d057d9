"""One call from tasks to a certificate, on a learner whose risk is known exactly."""

import pickle

import jax
import numpy as np
import optax
import pytest
from scipy.stats import binom

import pacjax
from experiments.certificates.one_call import LOSS, MEMORISER, SGD, margin
from pacjax import losses
from tests.support import KEY

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4, 2))
TASKS = pacjax.TaskSet.from_arrays(X, X @ [0.5, -0.5] + RNG.normal(0, 0.2, (90, 4)))


def certified(tasks=TASKS, optimizer=SGD, num_steps=100, **options):
    options = {"shots": 1, "loss": LOSS} | options
    return pacjax.fit_certified(KEY, MEMORISER, tasks, optimizer, num_steps, **options)


def is_seen(shared, task):
    try:
        pacjax.certificates.checks.require_unseen(TASKS[[task]], shared, "It", "")
    except ValueError:
        return True
    return False


def test_a_learner_that_memorises_gets_bounds_that_hold():
    margins = np.array([margin(seed, delta=0.1) for seed in range(30)])
    assert np.sum(margins < 0) <= binom.ppf(0.999, 30, 0.1)
    assert margins.mean() < 0.15


def test_whole_groups_train_or_certify():
    _, shared, certificate = certified(groups=np.arange(90) // 10, tasks_per_step=50)
    seen = np.reshape([is_seen(shared, task) for task in range(90)], (9, 10))
    assert sorted(seen.sum(axis=1)) == [0] * 6 + [10] * 3
    assert (certificate.num_tasks, certificate.num_independent) == (60, 6)


def test_trying_all_tasks_pays_for_the_choice_and_returns_what_it_certifies(tmp_path):
    steep = pacjax.TaskSet.from_arrays(20 * X, TASKS.data.y.reshape(90, 4))
    _, _, plain = certified(steep, num_steps=0, delta=0.025)
    _, shared, found = certified(steep, num_steps=0, try_all_tasks=True)
    assert found.bound < found.details["held_out_bound"] - 0.1 == plain.bound - 0.1
    assert sum(found.delta_spent.values()) == pytest.approx(found.delta) == 0.05
    assert found.delta_spent["tasks"] == pytest.approx(0.05 / 6)
    np.testing.assert_allclose(shared.params, [[0.025, -0.025]], atol=0.012)
    pacjax.save(tmp_path / "model", MEMORISER, shared, tasks=steep)
    np.testing.assert_array_equal(
        pacjax.load(tmp_path / "model", MEMORISER)[1].params, shared.params
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": losses.zero_one()}, "needs a classifier"),
        ({"loss": losses.tolerance([1, 2])}, "given 2 numbers, but a row's target has 1"),
        ({"shots": 4}, "No task has 4 rows"),
        ({"delta": 5}, "delta=5"),
        ({"tasks": TASKS[[*range(90), 3]]}, "repeat another"),
        ({"tasks": TASKS[:1]}, "cannot both train and certify"),
        ({"groups": np.arange(90) // 2, "try_all_tasks": True}, "only if held out"),
    ],
)
def test_a_mistake_is_refused_before_training(options, message):
    with pytest.raises(ValueError, match=message):
        certified(optimizer=optax.sgd(np.nan), **options)


def test_each_output_is_judged_in_its_own_units():
    prediction = pacjax.Regression(np.zeros((2, 3, 1)), np.ones((2, 3, 1)))
    y, limits = np.array([[50, 0.5, 200], [150, 2.0, 50]]), [100, 1, 100]
    loss = losses.tolerance(limits)
    np.testing.assert_array_equal(loss(prediction, y), [[0, 0, 1], [1, 1, 0]])
    np.testing.assert_array_equal(loss.smooth(prediction, y).round(), loss(prediction, y))
    assert loss.description.endswith("its output's tolerance (100, 1, 100)")
    squares = losses.clipped_squared_error(np.array(limits))(prediction, y)
    np.testing.assert_allclose(squares, [[0.25, 0.25, 1], [1, 1, 0.25]])
    last = pickle.loads(pickle.dumps(losses.of_output(2, loss)))
    np.testing.assert_array_equal(last(prediction, y), [1, 0])
    assert last.predictor == "mean"
    assert jax.jit(last.smooth)(prediction, y).shape == (2,)
    with pytest.raises(ValueError, match="no output 3"):
        losses.of_output(3, loss)(prediction, y)
    with pytest.raises(ValueError, match="tolerance=0"):
        losses.tolerance([1, 0])
