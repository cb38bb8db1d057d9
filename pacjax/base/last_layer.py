"""Learned features under a Bayesian last layer."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.base.closed_form import Pair, closed_form
from pacjax.base.interface import GibbsLearner, example_row
from pacjax.base.kernels import PACE
from pacjax.base.likelihoods import noise_std
from pacjax.core.config import recorded
from pacjax.core.learner import PyTree
from pacjax.data import Data, Summary
from pacjax.data.checks import require_count, require_width
from pacjax.data.inputs import count_rows, flat_rows, row_size
from pacjax.data.naming import stored_as
from pacjax.inference.conditioning import Weights, condition_weights
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork
from pacjax.xla import map_leading

# Wider rows, such as images, reach the last layer through the network alone.
MAX_LINEAR_INPUTS = 64


class HeadPosterior(NamedTuple):
    """Of the last layer, with a leading axis of outputs."""

    conditioned: Weights


@stored_as("linear_head")
@recorded
def linear_head(
    network: AnyNetwork = MLP((32, 32), activation="gelu"),
    *,
    num_features: int = 12,
    linear: bool = True,
    standardize: bool = True,
) -> GibbsLearner:
    """Bayesian linear regression on learned features (ALPaCA; Harrison et al., 2018), exactly.

    The features are the network's outputs, a constant and the inputs. Each output has its own
    noise, and its own prior mean and variance for every feature's weight. Time is linear in a
    task's rows, and a posterior's size does not depend on them.

    Args:
        network, standardize: See `point`.
        num_features: The outputs of a network that leaves its width open.
        linear: Whether the inputs are features too, if a row has at most 64.

    Returns:
        A `GibbsLearner` for numbers, for `pacoh`, `gohp`, `pacmaml` or `marginal_likelihood`.

    >>> learner = pacjax.pacoh(pacjax.base.linear_head())
    """
    require_count(num_features=num_features)
    model = as_network(network)
    inputs = standardize and not model.raw_inputs

    def basis(weights: PyTree, x: jax.Array) -> jax.Array:
        """Each kind of feature starts with a share of the variance, however many it has."""
        kinds = [(0.3, flat_rows(model.apply(weights, x))), (0.5, jnp.ones((count_rows(x), 1)))]
        if linear and not model.raw_inputs and row_size(x) <= MAX_LINEAR_INPUTS:
            kinds.append((0.5, flat_rows(x)))
        return jnp.hstack([share * part / max(part.shape[1], 1) ** 0.5 for share, part in kinds])

    def init(key: jax.Array, summary: Summary) -> PyTree:
        x, outputs = example_row(summary, inputs), summary.y_mean.size
        weights = model.init(key, x, num_features)
        zeros = jnp.zeros((outputs, jax.eval_shape(basis, weights, x).shape[1]))
        head = {"means": zeros, "log_stds": zeros, "log_noise": jnp.zeros(outputs)}
        return {"features": weights, **head}

    def prior(params: PyTree, x: jax.Array) -> Pair:
        """The `[outputs, rows]` mean, and the features whose weights are standard normal."""
        features = basis(params["features"], x)
        require_width(features.shape[1], params["means"].shape[1])
        mean = jnp.matmul(PACE * params["means"], features.T, precision="highest")
        return mean, features * jnp.exp(PACE * params["log_stds"])[:, None]

    def noise(params: PyTree) -> jax.Array:
        return noise_std(PACE * params["log_noise"]) ** 2

    def adapt(key: jax.Array, params: PyTree, data: Data, temperature: jax.Array) -> HeadPosterior:
        def of_output(features: jax.Array, residual: jax.Array, variance: jax.Array) -> Weights:
            return condition_weights(features, residual, data.real, variance / temperature)

        mean, features = prior(params, data.x)
        return HeadPosterior(map_leading(of_output, features, data.y.T - mean, noise(params)))

    def moments(params: PyTree, posterior: HeadPosterior, x: jax.Array) -> Pair:
        mean, features = prior(params, x)
        shift, root = map_leading(Weights.at, posterior.conditioned, features)
        return mean + shift, root

    def marginals(params: PyTree, posterior: HeadPosterior, x: jax.Array) -> Pair:
        mean, root = moments(params, posterior, x)
        return mean.T, jnp.sum(root**2, axis=-1).T

    def joint(params: PyTree, posterior: HeadPosterior, x: jax.Array) -> Pair:
        mean, root = moments(params, posterior, x)
        return mean, jnp.matmul(root, root.mT, precision="highest")

    exact = closed_form(init, adapt, marginals, noise, inputs)
    return exact._replace(needs=model.needs, joint=joint)
