"""The Gaussian-process base learner."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.base.interface import GibbsLearner, example_row
from pacjax.base.kernels import Kernel, deep
from pacjax.base.likelihoods import noise_std
from pacjax.core.config import recorded
from pacjax.core.learner import PyTree, Terms
from pacjax.core.needs import combined, for_part
from pacjax.core.predictions import Regression
from pacjax.data import Data, Scaling, Summary
from pacjax.data.inputs import count_rows
from pacjax.data.naming import stored_as
from pacjax.inference.conditioning import Conditioned, condition
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork, init_sized
from pacjax.xla import map_leading

# One matrix of this side takes 4 GiB, and a factorisation holds several.
MAX_ROWS = 2**15


class GPPosterior(NamedTuple):
    """The context's kernel features and their factorisation, with a leading axis of outputs."""

    features: PyTree
    conditioned: Conditioned


@stored_as("gp")
@recorded
def gp(
    mean: AnyNetwork = MLP(),
    kernel: Kernel = deep(),
    *,
    learn_noise: bool = True,
    standardize: bool = True,
) -> GibbsLearner:
    """A Gaussian-process prior, whose Gibbs posterior and log partition are exact.

    Several outputs are independent given the prior. They share the mean network, and each has its
    own kernel parameters and noise. Time grows with the cube of a task's rows, of which it takes
    at most 32,768.

    The networks can overfit a few dozen small tasks, and intervals are then too narrow, for one
    output or many. More tasks, `validation` in `fit` and a lower `hyper_prior_std` all help, and
    `pacjax.calibrate` guarantees the coverage.

    Args:
        mean: The mean network, or None for the pooled mean of the targets.
        kernel: One of `pacjax.base.kernels`, or your own `Kernel`.
        learn_noise: If true, the loss is the Gaussian negative log-likelihood with a learned
            noise, so ln Z at temperature 1 is the marginal likelihood (Rothfuss et al., 2021). If
            false, it is the squared error, and the noise variance is 1 / (2 temperature) in
            standard units (Ding et al., 2021).
        standardize: See `point`.

    Returns:
        A `GibbsLearner`, for `pacoh`, `gohp`, `pacmaml` or `marginal_likelihood`.

    >>> learner = pacjax.pacoh(pacjax.base.gp(None, pacjax.base.kernels.squared_exponential()))
    """
    network = None if mean is None else as_network(mean)
    needs = combined({"mean": network.needs if network else None, "kernel": kernel.needs})

    def init(key: jax.Array, summary: Summary) -> PyTree:
        x, outputs = example_row(summary, standardize), summary.y_mean.size
        keys = jax.random.split(key, outputs + 1)
        params = {"kernel": jax.vmap(kernel.init, (0, None))(keys[1:], x)}
        if network is not None:
            params["mean"] = init_sized(network, keys[0], x, outputs)
        if learn_noise:
            params["log_noise"] = jnp.zeros(outputs)
        return params

    def prior_mean(params: PyTree, x: jax.Array) -> jax.Array:
        if network is None:
            return jnp.zeros((count_rows(x), 1))
        return network.apply(params["mean"], for_part(x, "mean"))

    def loss_shape(params: PyTree) -> tuple[jax.Array, jax.Array]:
        """v for each output and c, in a row's loss: sum((y - f)^2 / (2 v)) + c."""
        if not learn_noise:
            return jnp.asarray(0.5), jnp.zeros(())
        variance = noise_std(params["log_noise"]) ** 2
        return variance, 0.5 * jnp.sum(jnp.log(2 * jnp.pi * variance))

    def adapt(key: jax.Array, params: PyTree, data: Data, temperature: jax.Array) -> GPPosterior:
        if isinstance(data.y.shape[0], int) and len(data.y) > MAX_ROWS:
            raise ValueError(
                f"A Gaussian process conditions on at most {MAX_ROWS:,} rows of a task, but got "
                f"{len(data.y):,}. Pass a sample of them (in fit, set max_rows), or use "
                "pacjax.fit_auto or a network."
            )

        def fit_output(kernel_params: PyTree, residual: jax.Array, noise: jax.Array) -> GPPosterior:
            features = kernel.embed(kernel_params, for_part(data.x, "kernel"))
            gram = kernel.gram(kernel_params, features, features)
            return GPPosterior(features, condition(gram, residual, data.real, noise))

        residuals = (data.y - prior_mean(params, data.x)).T
        noise = jnp.broadcast_to(loss_shape(params)[0] / temperature, len(residuals))
        return map_leading(fit_output, params["kernel"], residuals, noise)

    def marginals(
        params: PyTree, posterior: GPPosterior, x: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        def of_output(kernel_params: PyTree, posterior: GPPosterior) -> tuple[jax.Array, jax.Array]:
            features = kernel.embed(kernel_params, for_part(x, "kernel"))
            cross = kernel.gram(kernel_params, posterior.features, features)
            return posterior.conditioned.marginals(cross, kernel.diagonal(kernel_params, features))

        shift, variance = jax.vmap(of_output, out_axes=1)(params["kernel"], posterior)
        return prior_mean(params, x) + shift, variance

    def joint(params: PyTree, posterior: GPPosterior, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        def of_output(kernel_params: PyTree, posterior: GPPosterior) -> jax.Array:
            features = kernel.embed(kernel_params, for_part(x, "kernel"))
            cross = kernel.gram(kernel_params, posterior.features, features)
            among = kernel.gram(kernel_params, features, features)
            return posterior.conditioned.covariance(cross, among)

        covariance = jax.vmap(of_output)(params["kernel"], posterior)
        return marginals(params, posterior, x)[0].T, covariance

    def with_noise(
        params: PyTree, posterior: GPPosterior, mean: jax.Array, variance: jax.Array
    ) -> Regression:
        noise = loss_shape(params)[0] if learn_noise else posterior.conditioned.noise_variance
        return Regression(mean[..., None], jnp.sqrt(variance + noise)[..., None])

    def predict(params: PyTree, posterior: GPPosterior, x: jax.Array) -> Regression:
        return with_noise(params, posterior, *marginals(params, posterior, x))

    def sample(key: jax.Array, params: PyTree, posterior: GPPosterior, x: jax.Array) -> Regression:
        # Rows are drawn from their marginals, which is all that a mean of row losses depends on.
        # `pacjax.joint` draws them together.
        mean, variance = marginals(params, posterior, x)
        drawn = mean + jnp.sqrt(variance) * jax.random.normal(key, mean.shape)
        return with_noise(params, posterior, drawn, jnp.zeros_like(variance))

    def kl(params: PyTree, posterior: GPPosterior) -> jax.Array:
        return jax.vmap(lambda output: output.kl)(posterior.conditioned).sum()

    def log_partition(
        key: jax.Array, params: PyTree, data: Data, temperature: jax.Array
    ) -> tuple[jax.Array, Terms]:
        conditioned = adapt(key, params, data, temperature).conditioned
        quadratic = jax.vmap(lambda output: output.log_partition)(conditioned).sum()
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
        noise, offset = loss_shape(params)
        risk = data.average((((data.y - mean) ** 2 + variance) / (2 * noise)).sum(axis=1)) + offset
        return risk + kl(params, posterior) / (temperature * data.size)

    scaling = functools.partial(Scaling.from_summary, inputs=standardize, targets=True)
    functions = init, scaling, predict, adapt, log_partition, support_objective, sample, kl
    return GibbsLearner(*functions, needs=needs, joint=joint)
