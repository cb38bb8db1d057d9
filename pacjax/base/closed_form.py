"""What the base learners with an exact normal posterior have in common."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from pacjax.base.interface import GibbsLearner
from pacjax.core.learner import PyTree, Terms
from pacjax.core.predictions import Regression
from pacjax.data import Data, Scaling, Summary

Pair = tuple[jax.Array, jax.Array]


def closed_form(
    init: Callable[[jax.Array, Summary], PyTree],
    adapt: Callable[[jax.Array, PyTree, Data, jax.Array], PyTree],
    marginals: Callable[[PyTree, PyTree, jax.Array], Pair],
    noise: Callable[[PyTree], jax.Array] | None,
    standardize: bool,
) -> GibbsLearner:
    """A `GibbsLearner` for the Gaussian log-likelihood, or without `noise` the squared error.

    Args:
        adapt: Its result's `conditioned` has each output's `kl` and `log_partition`.
        marginals: `(params, posterior, x) ->` the function's `[rows, outputs]` mean and variance.
        noise: `(params) ->` each output's noise variance.
    """

    def loss_shape(params: PyTree) -> Pair:
        """v for each output and c, in a row's loss: sum((y - f)^2 / (2 v)) + c."""
        if noise is None:
            return jnp.asarray(0.5), jnp.zeros(())
        return noise(params), 0.5 * jnp.sum(jnp.log(2 * jnp.pi * noise(params)))

    def with_noise(
        params: PyTree, posterior: PyTree, mean: jax.Array, variance: jax.Array
    ) -> Regression:
        variance += noise(params) if noise else posterior.conditioned.noise_variance
        return Regression(mean[..., None], jnp.sqrt(variance)[..., None])

    def predict(params: PyTree, posterior: PyTree, x: jax.Array) -> Regression:
        return with_noise(params, posterior, *marginals(params, posterior, x))

    def sample(key: jax.Array, params: PyTree, posterior: PyTree, x: jax.Array) -> Regression:
        # Rows are drawn from their marginals, which is all that a mean of row losses depends on.
        # `pacjax.joint` draws them together.
        mean, variance = marginals(params, posterior, x)
        drawn = mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape)
        return with_noise(params, posterior, drawn, jnp.zeros_like(variance))

    def kl(params: PyTree, posterior: PyTree) -> jax.Array:
        return jax.vmap(lambda output: output.kl)(posterior.conditioned).sum()

    def log_partition(
        key: jax.Array, params: PyTree, data: Data, temperature: jax.Array
    ) -> tuple[jax.Array, Terms]:
        quadratic = adapt(key, params, data, temperature).conditioned.log_partition.sum()
        return quadratic - temperature * data.size * loss_shape(params)[1], {}

    def support_objective(
        key: jax.Array,
        params: PyTree,
        support: Data,
        data: Data,
        support_temperature: jax.Array,
        temperature: jax.Array,
    ) -> jax.Array:
        posterior = adapt(key, params, support, support_temperature)
        mean, variance = marginals(params, posterior, data.x)
        scale, offset = loss_shape(params)
        risk = data.average((((data.y - mean) ** 2 + variance) / (2 * scale)).sum(axis=1)) + offset
        return risk + kl(params, posterior) / (temperature * data.size)

    scaling = functools.partial(Scaling.from_summary, inputs=standardize, targets=True)
    return GibbsLearner(init, scaling, predict, adapt, log_partition, support_objective, sample, kl)
