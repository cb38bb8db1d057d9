"""A network with one set of weights for each task."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax

from pacjax.base.interface import example_row
from pacjax.base.likelihoods import Likelihood, squared_error
from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import init_sized


class PointLearner(NamedTuple):
    """A network and its loss. `params["weights"]` is where every task starts.

    Attributes:
        init, scaling, predict: See `BaseLearner`; the posterior is the task's weights.
        loss: `(params, weights, data) ->` the mean loss over real rows.
    """

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, PyTree, jax.Array], Prediction]
    loss: Callable[[PyTree, PyTree, Data], jax.Array]
    config: Config | None = None


@recorded
def point(network: nn.Module = MLP(), likelihood: Likelihood = squared_error()) -> PointLearner:
    """A network whose weights are a point estimate, for regression or classification."""
    model = as_network(network)

    def init(key: jax.Array, summary: Summary) -> PyTree:
        outputs = likelihood.num_outputs(summary)
        weights = init_sized(model, key, example_row(summary), outputs)
        return {"weights": weights, "likelihood": likelihood.init(outputs)}

    def predict(params: PyTree, weights: PyTree, x: jax.Array) -> Prediction:
        return likelihood.predict(params["likelihood"], model.apply(weights, x))

    def loss(params: PyTree, weights: PyTree, data: Data) -> jax.Array:
        outputs = model.apply(weights, data.x)
        return data.average(likelihood.loss(params["likelihood"], outputs, data.y))

    scaling = functools.partial(Scaling.from_summary, inputs=True, targets=likelihood.numeric)
    return PointLearner(init, scaling, predict, loss)
