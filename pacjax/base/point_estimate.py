"""A network with one set of weights for each task."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.base.interface import Condition, example_row
from pacjax.base.likelihoods import Likelihood, squared_error
from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.needs import Needs
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Scaling, Summary
from pacjax.data.naming import stored_as
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork, Network, init_sized
from pacjax.networks.masks import Mask, merge, select
from pacjax.networks.mlp import dense


class PointLearner(NamedTuple):
    """A network and its loss, with `params["weights"]` and `params["likelihood"]`.

    Attributes:
        init, scaling, predict: See `BaseLearner`; the posterior is the task's own weights.
        start: `(params) ->` the weights that adapt, as every task starts with them.
        loss_on: `(params, data) ->` the mean loss over real rows, as a function of a task's own
            weights. Work that does not depend on those is done here, once.
        condition: With `class_means`, `(params, support) ->` the `params` that the others take.
        needs: See `GibbsLearner`.
    """

    init: Callable[[jax.Array, Summary], PyTree]
    scaling: Callable[[Summary], Scaling]
    predict: Callable[[PyTree, PyTree, jax.Array], Prediction]
    start: Callable[[PyTree], PyTree]
    loss_on: Callable[[PyTree, Data], Callable[[PyTree], jax.Array]]
    condition: Condition | None = None
    config: Config | None = None
    needs: Needs | None = None

    def loss(self, params: PyTree, weights: PyTree, data: Data) -> jax.Array:
        """The mean loss of a task's own `weights` over the real rows of `data`."""
        return self.loss_on(params, data)(weights)


@stored_as("point")
@recorded
def point(
    network: AnyNetwork = MLP(),
    likelihood: Likelihood = squared_error(),
    *,
    adapted: Mask = None,
    standardize: bool = True,
) -> PointLearner:
    """A network whose weights are a point estimate, for regression or classification.

    Args:
        network: Anything that `pacjax.networks.as_network` takes.
        likelihood: The loss, such as `squared_error()`, `cross_entropy()`, `class_means(...)` or
            `custom_loss(...)`.
        adapted: The weights that adapt to a task, by default all: names such as "head", or a
            function from the weights to a tree of booleans. All tasks share the others.
        standardize: Whether to standardise each column of the inputs. Turn it off for token ids,
            and for features whose scales matter. An encoder with layers to train never does.

    Returns:
        A `PointLearner`, for `maml`, `reptile` and their kin.

    >>> learner = pacjax.maml(pacjax.base.point(pacjax.networks.MLP((64, 64))))
    """
    if not isinstance(likelihood, Likelihood):
        raise TypeError(
            f"{likelihood!r} is not a likelihood. Call one, as in pacjax.base.cross_entropy(), or "
            "wrap your own loss in pacjax.base.custom_loss."
        )
    model = as_network(network)
    inputs = standardize and not model.raw_inputs
    scaling = functools.partial(Scaling.from_summary, inputs=inputs, targets=likelihood.numeric)
    if likelihood.head is not None:
        return _with_class_means(model, likelihood, adapted, scaling, inputs)

    def init(key: jax.Array, summary: Summary) -> PyTree:
        outputs = likelihood.num_outputs(summary)
        weights = init_sized(model, key, example_row(summary, inputs), outputs)
        return {"weights": weights, "likelihood": likelihood.init(outputs)}

    def start(params: PyTree) -> PyTree:
        return select(params["weights"], adapted)

    def outputs_on(params: PyTree, x: jax.Array) -> Callable[[PyTree], jax.Array]:
        shared = params["weights"]
        if model.body is None:
            return lambda weights: model.apply(merge(weights, shared), x)
        features = _features_on(model, shared, {**start(params), "head": None}, x)
        return lambda weights: dense(merge(weights["head"], shared["head"]), features(weights))

    def predict(params: PyTree, weights: PyTree, x: jax.Array) -> Prediction:
        return likelihood.predict(params["likelihood"], outputs_on(params, x)(weights))

    def loss_on(params: PyTree, data: Data) -> Callable[[PyTree], jax.Array]:
        outputs = outputs_on(params, data.x)
        return lambda w: data.average(likelihood.loss(params["likelihood"], outputs(w), data.y))

    return PointLearner(init, scaling, predict, start, loss_on, needs=model.needs)


def require_shared_head(likelihood: Likelihood, learner: str) -> None:
    """Refuse `class_means` where the prior covers the head, and so may not depend on the task."""
    if getattr(likelihood, "head", None) is not None:
        raise ValueError(
            f"{learner} cannot start its head from class means. Pass cross_entropy(), or use "
            "class_means with pacjax.base.point or pacjax.base.first_order."
        )


def _features_on(
    model: Network,
    shared: PyTree,
    part: PyTree,
    x: jax.Array,
    finish: Callable[[jax.Array], jax.Array] = jnp.asarray,
) -> Callable[[PyTree], jax.Array]:
    """The features of `x`, given a task's weights. Those differ from `shared` only in `part`."""
    body = model.body or model.apply
    if not jax.tree.leaves(part):
        fixed = finish(body(shared, x))
        return lambda weights: fixed
    rest = model.staged(shared, part, x) if model.staged else lambda weights: body(weights, x)
    return lambda weights: finish(rest(merge(weights, shared)))


def _with_class_means(
    model: Network,
    likelihood: Likelihood,
    adapted: Mask,
    scaling: Callable[[Summary], Scaling],
    inputs: bool,
) -> PointLearner:
    """The weights are a "body" and a "head", which is one log scale until it is conditioned."""

    def init(key: jax.Array, summary: Summary) -> PyTree:
        body = model.init(key, example_row(summary, inputs), likelihood.num_outputs(summary))
        if model.body is not None:
            body = {name: layer for name, layer in body.items() if name != "head"}
        return {"weights": {"body": body, "head": {"log_scale": jnp.zeros(())}}, "likelihood": {}}

    def condition(params: PyTree, support: Data) -> PyTree:
        body, log_scale = params["weights"]["body"], params["weights"]["head"]["log_scale"]
        features = likelihood.head.embed((model.body or model.apply)(body, support.x))
        head, classes = likelihood.head.start(log_scale, features, support)
        return {**params, "weights": {"body": body, "head": head, "classes": classes}}

    def start(params: PyTree) -> PyTree:
        return select({name: params["weights"][name] for name in ("body", "head")}, adapted)

    def outputs_on(params: PyTree, x: jax.Array) -> Callable[[PyTree], jax.Array]:
        shared = params["weights"]
        if "classes" not in shared:
            raise ValueError(
                "A head of class means needs a support set. In your own recipe, first take "
                "params = base.condition(params, support)."
            )
        features = _features_on(
            model, shared["body"], start(params)["body"], x, likelihood.head.embed
        )

        def outputs(weights: PyTree) -> jax.Array:
            found = features(weights["body"])
            return shared["classes"].logits(merge(weights["head"], shared["head"]), found)

        return outputs

    def predict(params: PyTree, weights: PyTree, x: jax.Array) -> Prediction:
        return likelihood.predict({}, outputs_on(params, x)(weights))

    def loss_on(params: PyTree, data: Data) -> Callable[[PyTree], jax.Array]:
        outputs, known = outputs_on(params, data.x), params["weights"]["classes"].known(data)
        return lambda w: known.average(likelihood.loss({}, outputs(w), data.y))

    return PointLearner(init, scaling, predict, start, loss_on, condition, needs=model.needs)
