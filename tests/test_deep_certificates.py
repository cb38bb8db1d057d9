"""What makes a large network's certificate cheap and tight: a draw for each row, natural steps."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import binom

import pacjax
from pacjax import base, losses
from pacjax.base.variational import Diagonal
from pacjax.certificates import certify_task
from pacjax.inference import minimize
from pacjax.networks import MLP
from tests.support import KEY, toy_tasks

BASE = base.mean_field(MLP((4,)), base.cross_entropy(), initial_log_var=-1.0)
LEARNER = pacjax.mlap(BASE, inner_steps=2, inner_rate=0.1, inner_optimizer=base.natural_gradient)
# Equal rows: one hypothesis is right on all of them, or on none.
SAME = pacjax.Data(np.ones((50, 2), np.float32), np.zeros(50, np.int32))


@functools.cache
def adapted():
    state = jax.jit(pacjax.trainer(LEARNER, optax.sgd(0.1)).init)(KEY, toy_tasks("classification"))
    return state, LEARNER.adapt(KEY, state.shared, SAME)


@functools.cache
def mistakes(name):
    """`[20000, 2]`: whether each of many draws gets each of two equal rows wrong."""
    posterior, sample = adapted()[1], getattr(LEARNER, name)
    draw = jax.jit(jax.vmap(lambda key: sample(key, posterior, SAME.x[:2]).label != 0))
    return np.asarray(draw(jax.random.split(KEY, 20_000)))


def certify(key=KEY, learner=LEARNER, data=SAME, **keywords):
    state, posterior = adapted()
    loss = losses.zero_one()
    return certify_task(
        key, learner, state.shared, data, loss=loss, posterior=posterior, **keywords
    )


def test_a_draw_for_each_row_errs_as_often_as_whole_networks_but_independently():
    whole, by_row = mistakes("sample"), mistakes("sample_rows")
    assert 0.2 < whole.mean() < 0.8
    assert by_row.mean() == pytest.approx(whole.mean(), abs=0.015)
    assert np.corrcoef(whole.T)[0, 1] > 0.99
    assert abs(np.corrcoef(by_row.T)[0, 1]) < 0.025


def test_the_sampling_error_is_paid_for_and_needs_independent_rows():
    truth, keys = mistakes("sample").mean(), jax.random.split(KEY, 40)

    def misses(learner):
        found = [certify(key, learner, num_draws=200, delta=0.1) for key in keys]
        return sum(each.details["risk_bound"] < truth for each in found)

    allowed = binom.ppf(0.999, len(keys), 0.01)
    assert misses(LEARNER) <= allowed < misses(LEARNER._replace(sample_rows=LEARNER.sample))


def test_draws_are_whole_passes_over_the_real_rows():
    found = certify(num_draws=151)
    assert found.details["num_draws"] == 200
    x, y = np.vstack([SAME.x, [[np.nan, 0]]]), np.append(SAME.y, 1)
    assert certify(data=pacjax.Data(x, y, np.arange(51) < 50), num_draws=151) == found


def test_rows_that_would_share_weights_or_a_particle_are_not_drawn_apart():
    pair = lambda key, x: jnp.zeros((2, 3)), lambda weights, x: x @ weights
    assert pacjax.mlap(base.mean_field(pair)).sample_rows is None
    parts = {"task_terms": None, "objective": None, "adapt": None}
    assert pacjax.recipe(BASE, **parts, num_particles=2).sample_rows is None


def test_natural_steps_find_the_exact_posterior_at_any_scale():
    # Bayes' rule for three weights, whose deviations differ ten thousand-fold.
    std, seen, precision = (
        np.array([0.01, 1, 100]),
        np.array([0.02, -1, 300]),
        np.array([1, 3, 0.5]),
    )
    prior = Diagonal(jnp.zeros(3), jnp.log(std**2))

    @jax.jit
    def fitted(scale):
        def loss(key, q):
            misfit = precision * ((q.mean - seen) ** 2 + jnp.exp(q.log_var)) / std**2
            return scale * (misfit.sum() / 2 + q.kl(prior))

        optimizer = base.natural_gradient(optax.cosine_decay_schedule(0.3, 100))
        return minimize(KEY, loss, prior, optimizer, 100)

    for scale in (1e-3, 1e3):
        found = fitted(scale)
        np.testing.assert_allclose(found.mean, seen * precision / (1 + precision), rtol=0.01)
        np.testing.assert_allclose(np.exp(found.log_var), std**2 / (1 + precision), rtol=0.01)


def test_natural_steps_are_saved_and_refuse_other_weights(tmp_path):
    pacjax.save(tmp_path / "model", LEARNER, adapted()[0])
    assert pacjax.load(tmp_path / "model")[0].config == LEARNER.config
    optimizer, weights = base.natural_gradient(1.0), np.ones(2)
    with pytest.raises(ValueError, match="mlap's inner_optimizer"):
        optimizer.update(weights, optimizer.init(weights), weights)
    with pytest.raises(ValueError, match="momentum=1"):
        base.natural_gradient(1.0, momentum=1)
