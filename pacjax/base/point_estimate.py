"""A network with one set of weights for each task."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax

from pacjax.base.interface import example_row
from pacjax.base.likelihoods import Likelihood, squared_error
from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork, init_sized
from pacjax.networks.masks import Mask, merge, select
from pacjax.networks.mlp import dense


class PointLearner(NamedTuple):
    """A network and its loss, with `params["weights"]` and `params["likelihood"]`.

    Attributes:
        init, scaling, predict: See `BaseLearner`; the posterior is the task's own weights.
        start: `(params) ->` the weights that adapt, as every task starts with them.
        loss_on: `(params, data) ->` the mean loss over real rows, as a function of a task's own
            weights. Work that does not depend on those is done here, once.
    """

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, PyTree, jax.Array], Prediction]
    start: Callable[[PyTree], PyTree]
    loss_on: Callable[[PyTree, Data], Callable[[PyTree], jax.Array]]
    config: Config | None = None

    def loss(self, params: PyTree, weights: PyTree, data: Data) -> jax.Array:
        """The mean loss of a task's own `weights` over the real rows of `data`."""
        return self.loss_on(params, data)(weights)


@recorded
def point(
    network: AnyNetwork = MLP(), likelihood: Likelihood = squared_error(), *, adapted: Mask = None
) -> PointLearner:
    """A network whose weights are a point estimate, for regression or classification.

    Args:
        network: Anything that `pacjax.networks.as_network` takes.
        likelihood: The loss, such as `squared_error()`, `cross_entropy()` or `custom_loss(...)`.
        adapted: The weights that adapt to a task, by default all: names such as "head", or a
            function from the weights to a tree of booleans. All tasks share the others.
    """
    if not isinstance(likelihood, Likelihood):
        raise TypeError(
            f"{likelihood!r} is not a likelihood. Call one, as in pacjax.base.cross_entropy(), or "
            "wrap your own loss in pacjax.base.custom_loss."
        )
    model = as_network(network)

    def init(key: jax.Array, summary: Summary) -> PyTree:
        outputs = likelihood.num_outputs(summary)
        weights = init_sized(model, key, example_row(summary), outputs)
        return {"weights": weights, "likelihood": likelihood.init(outputs)}

    def start(params: PyTree) -> PyTree:
        return select(params["weights"], adapted)

    def outputs_on(params: PyTree, x: jax.Array) -> Callable[[PyTree], jax.Array]:
        shared = params["weights"]
        if model.body is None or jax.tree.leaves({**start(params), "head": None}):
            return lambda weights: model.apply(merge(weights, shared), x)
        features = model.body(shared, x)
        return lambda weights: dense(merge(weights["head"], shared["head"]), features)

    def predict(params: PyTree, weights: PyTree, x: jax.Array) -> Prediction:
        return likelihood.predict(params["likelihood"], outputs_on(params, x)(weights))

    def loss_on(params: PyTree, data: Data) -> Callable[[PyTree], jax.Array]:
        outputs = outputs_on(params, data.x)
        return lambda w: data.average(likelihood.loss(params["likelihood"], outputs(w), data.y))

    scaling = functools.partial(Scaling.from_summary, inputs=True, targets=likelihood.numeric)
    return PointLearner(init, scaling, predict, start, loss_on)
