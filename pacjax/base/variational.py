"""A network with independent Gaussian weights."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from pacjax.base.likelihoods import Likelihood, squared_error
from pacjax.base.point_estimate import point
from pacjax.bounds import kl_diagonal
from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary
from pacjax.data.checks import require_count
from pacjax.networks import MLP


class Diagonal(NamedTuple):
    """A diagonal Gaussian over a network's weights."""

    mean: PyTree
    log_var: PyTree

    def draw(self, key: jax.Array) -> PyTree:
        """Reparametrised weights."""
        noise = optax.tree.random_like(key, self.mean)
        return jax.tree.map(lambda m, v, e: m + jnp.exp(v / 2) * e, *self, noise)

    def kl(self, prior: "Diagonal", prior_noise: ArrayLike = 0.0) -> jax.Array:
        """KL(self || prior); see `kl_diagonal`."""
        leaves = jax.tree.map(lambda *a: kl_diagonal(*a, prior_noise=prior_noise), *self, *prior)
        return jnp.asarray(optax.tree.sum(leaves))


class MeanFieldPosterior(NamedTuple):
    """A task's distribution over weights, and the key of the draws that its predictions mix."""

    weights: Diagonal
    key: jax.Array


class MeanFieldLearner(NamedTuple):
    """A mean-field network. `params["prior"]` is a `Diagonal`.

    Attributes:
        init, scaling, predict: See `BaseLearner`.
        risk: `(key, params, diagonal, data) ->` an unbiased estimate of the mean loss.
        sample, kl: See `GibbsLearner`.
    """

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, MeanFieldPosterior, jax.Array], Prediction]
    risk: Callable[[jax.Array, PyTree, Diagonal, Data], jax.Array]
    sample: Callable[[jax.Array, PyTree, MeanFieldPosterior, jax.Array], Prediction]
    kl: Callable[[PyTree, MeanFieldPosterior], jax.Array]
    config: Config | None = None


@recorded
def mean_field(
    network: nn.Module = MLP(),
    likelihood: Likelihood = squared_error(),
    *,
    initial_log_var: float = -6.0,
    num_samples: int = 16,
) -> MeanFieldLearner:
    """A network whose prior and posteriors are diagonal Gaussians.

    A prediction is the equal mixture of `num_samples` networks drawn from the posterior.
    """
    require_count(num_samples=num_samples)
    single = point(network, likelihood)

    def init(key: jax.Array, summary: Summary) -> PyTree:
        params = single.init(key, summary)
        weights = params.pop("weights")
        log_var = optax.tree.full_like(weights, initial_log_var)
        return {**params, "prior": Diagonal(weights, log_var)}

    def sample(
        key: jax.Array, params: PyTree, posterior: MeanFieldPosterior, x: jax.Array
    ) -> Prediction:
        return single.predict(params, posterior.weights.draw(key), x)

    def predict(params: PyTree, posterior: MeanFieldPosterior, x: jax.Array) -> Prediction:
        keys = jax.random.split(posterior.key, num_samples)
        return jax.vmap(lambda key: sample(key, params, posterior, x))(keys).pooled()

    return MeanFieldLearner(
        init,
        single.scaling,
        predict,
        lambda key, params, weights, data: single.loss(params, weights.draw(key), data),
        sample,
        lambda params, posterior: posterior.weights.kl(params["prior"]),
    )
