"""A network with independent Gaussian weights."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from pacjax.base.likelihoods import Likelihood, gaussian
from pacjax.base.point_estimate import point, require_shared_head
from pacjax.bounds import kl_diagonal
from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.needs import Needs
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary
from pacjax.data.checks import require_count
from pacjax.data.naming import stored_as, stored_fields
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork
from pacjax.networks.noise import normal_like


@stored_fields(mean="mean", log_var="log_var")
class Diagonal(NamedTuple):
    """A diagonal Gaussian over a network's weights."""

    mean: PyTree
    log_var: PyTree

    def draw(self, key: jax.Array) -> PyTree:
        """Reparametrised weights."""
        noise = normal_like(key, self.mean)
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
        sample, kl, needs: See `GibbsLearner`.
        sample_rows: Like `sample`, with independent weights for each row. Only an `MLP` has it.
    """

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, MeanFieldPosterior, jax.Array], Prediction]
    risk: Callable[[jax.Array, PyTree, Diagonal, Data], jax.Array]
    sample: Callable[[jax.Array, PyTree, MeanFieldPosterior, jax.Array], Prediction]
    kl: Callable[[PyTree, MeanFieldPosterior], jax.Array]
    sample_rows: Callable[[jax.Array, PyTree, MeanFieldPosterior, jax.Array], Prediction] | None
    config: Config | None = None
    needs: Needs | None = None


@stored_as("mean_field")
@recorded
def mean_field(
    network: AnyNetwork = MLP(),
    likelihood: Likelihood = gaussian(),
    *,
    standardize: bool = True,
    initial_log_var: float = -7.0,
    num_draws: int | None = 16,
) -> MeanFieldLearner:
    """A network whose prior and posteriors are diagonal Gaussians.

    An `MLP` trains by local reparameterisation; other networks draw their weights.

    Args:
        network, likelihood, standardize: See `point`.
        initial_log_var: Where the log-variances of the prior and the posteriors start.
        num_draws: A prediction is the equal mixture of this many networks drawn from the
            posterior. With None it is that of the mean network, which no Gibbs bound covers.

    Returns:
        A `MeanFieldLearner`, for `mlap`.

    >>> learner = pacjax.mlap(pacjax.base.mean_field(pacjax.networks.MLP((64,)), num_draws=32))
    """
    require_count(num_draws=num_draws)
    require_shared_head(likelihood, "mean_field")
    model = as_network(network)
    single = point(model, likelihood, standardize=standardize)

    def init(key: jax.Array, summary: Summary) -> PyTree:
        params = single.init(key, summary)
        weights = params.pop("weights")
        log_var = optax.tree.full_like(weights, initial_log_var)
        return {**params, "prior": Diagonal(weights, log_var)}

    def risk(key: jax.Array, params: PyTree, weights: Diagonal, data: Data) -> jax.Array:
        if model.noisy is None:
            outputs = model.apply(weights.draw(key), data.x)
        else:
            outputs = model.noisy(key, weights.mean, jax.tree.map(jnp.exp, weights.log_var), data.x)
        return data.average(likelihood.loss(params["likelihood"], outputs, data.y))

    def sample(
        key: jax.Array, params: PyTree, posterior: MeanFieldPosterior, x: jax.Array
    ) -> Prediction:
        return likelihood.predict(params["likelihood"], model.apply(posterior.weights.draw(key), x))

    def sample_rows(
        key: jax.Array, params: PyTree, posterior: MeanFieldPosterior, x: jax.Array
    ) -> Prediction:
        assert model.noisy is not None
        mean, log_var = posterior.weights
        outputs = model.noisy(key, mean, jax.tree.map(jnp.exp, log_var), x)
        return likelihood.predict(params["likelihood"], outputs)

    def predict(params: PyTree, posterior: MeanFieldPosterior, x: jax.Array) -> Prediction:
        if num_draws is None:
            return likelihood.predict(params["likelihood"], model.apply(posterior.weights.mean, x))
        keys = jax.random.split(posterior.key, num_draws)
        return jax.vmap(lambda key: sample(key, params, posterior, x))(keys).pooled()

    return MeanFieldLearner(
        init,
        single.scaling,
        predict,
        risk,
        sample,
        lambda params, posterior: posterior.weights.kl(params["prior"]),
        None if model.noisy is None else sample_rows,
        needs=single.needs,
    )
