"""The Gaussian-process base learner."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.base.closed_form import closed_form
from pacjax.base.interface import GibbsLearner, example_row
from pacjax.base.kernels import Kernel, add, affine, deep
from pacjax.base.likelihoods import noise_std
from pacjax.core.config import recorded
from pacjax.core.learner import PyTree
from pacjax.core.needs import combined, for_part
from pacjax.data import Data, Summary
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
    kernel: Kernel = add(deep(variance=0.2), affine()),
    *,
    learn_noise: bool = True,
    standardize: bool = True,
) -> GibbsLearner:
    """A Gaussian-process prior, whose Gibbs posterior and log partition are exact.

    Several outputs are independent given the prior. They share the mean network, and each has its
    own kernel parameters and noise. Time grows with the cube of a task's rows, of which it takes
    at most 32,768.

    Args:
        mean: The mean network, or None for the pooled mean of the targets.
        kernel: One of `pacjax.base.kernels`, or your own `Kernel`. The papers' is `deep()`.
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

    def noise(params: PyTree) -> jax.Array:
        return noise_std(params["log_noise"]) ** 2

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
        variances = (noise(params) if learn_noise else 0.5) / temperature
        variances = jnp.broadcast_to(variances, len(residuals))
        return map_leading(fit_output, params["kernel"], residuals, variances)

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

    exact = closed_form(init, adapt, marginals, noise if learn_noise else None, standardize)
    return exact._replace(needs=needs, joint=joint)
