"""How a network's outputs become losses and predictions."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from pacjax.bounds import surrogates
from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.predictions import Classification, Prediction, Regression
from pacjax.data import Summary
from pacjax.data.checks import require_count, require_probability
from pacjax.data.naming import stored_as
from pacjax.inference.surrogates import gradient_only


class Likelihood(NamedTuple):
    """A loss, with the prediction that goes with it.

    Attributes:
        num_outputs: `(summary) ->` the width that the network needs.
        init: `(outputs) -> params`, shared by all tasks and not adapted.
        loss: `(params, outputs, y) -> [rows]`.
        predict: `(params, outputs) -> prediction`.
        numeric: Whether targets are numbers, to be standardised, or class labels.
        head: The settings of `class_means`, if each task builds its own last layer.
    """

    num_outputs: Callable[[Summary], int]
    init: Callable[[int], PyTree]
    loss: Callable[[PyTree, jax.Array, jax.Array], jax.Array]
    predict: Callable[[PyTree, jax.Array], Prediction]
    numeric: bool
    head: Any = None
    config: Config | None = None


def noise_std(log_noise: jax.Array) -> jax.Array:
    """Observation noise in standard units: about 0.3 at the start, and never below 1e-3."""
    return 1e-3 + 0.3 * jnp.exp(log_noise)


@stored_as("gaussian")
@recorded
def gaussian() -> Likelihood:
    """The Gaussian negative log-likelihood in standard units, with a learned noise.

    Returns:
        A `Likelihood` for outputs and targets of `[rows, outputs]`.

    >>> base = pacjax.base.point(likelihood=pacjax.base.gaussian())
    """

    def loss(params: PyTree, outputs: jax.Array, y: jax.Array) -> jax.Array:
        noise = noise_std(params["log_noise"])
        return (((y - outputs) / noise) ** 2 + jnp.log(2 * jnp.pi * noise**2)).sum(axis=-1) / 2

    def predict(params: PyTree, outputs: jax.Array) -> Regression:
        stds = jnp.broadcast_to(noise_std(params["log_noise"]), outputs.shape)
        return Regression(outputs[..., None], stds[..., None])

    return Likelihood(
        lambda summary: summary.y_mean.size,
        lambda outputs: {"log_noise": jnp.zeros(outputs)},
        loss,
        predict,
        numeric=True,
    )


@stored_as("custom_loss")
@recorded
def custom_loss(
    loss: Callable[[jax.Array, jax.Array], jax.Array], predictions: Likelihood = gaussian()
) -> Likelihood:
    """Train the network on your own `loss(outputs, y) -> [rows]`.

    Intervals need a noise level, which such a loss lacks. So it carries a term of value zero whose
    gradient fits one to the residuals by maximum likelihood, and does not reach the network.

    Args:
        loss: Numeric targets reach it in standard units, as `[rows, outputs]`.
        predictions: How to read the outputs: `gaussian()`, or `cross_entropy()` for logits.

    Returns:
        `predictions`, with your loss in place of its own.

    >>> huber = pacjax.base.custom_loss(lambda out, y: optax.huber_loss(out, y).sum(axis=-1))
    >>> base = pacjax.base.point(likelihood=huber)
    """

    def with_misfit(params: PyTree, outputs: jax.Array, y: jax.Array) -> jax.Array:
        values = loss(outputs, y)
        if jnp.shape(values) != y.shape[:1]:
            raise ValueError(
                f"The loss returned shape {jnp.shape(values)} for {len(y)} rows. Return one value "
                "for each row: sum over outputs, and do not average over rows."
            )
        if not params:
            return values
        misfit = predictions.loss(params, jax.lax.stop_gradient(outputs), y)
        return values + gradient_only(misfit)

    return predictions._replace(loss=with_misfit)


@stored_as("squared_error")
@recorded
def squared_error() -> Likelihood:
    """The squared error in standard units, summed over outputs. See `custom_loss` for the noise.

    Returns:
        A `Likelihood` for outputs and targets of `[rows, outputs]`.

    >>> base = pacjax.base.point(likelihood=pacjax.base.squared_error())
    """
    return custom_loss(lambda outputs, y: ((y - outputs) ** 2).sum(axis=-1))


@stored_as("cross_entropy")
@recorded
def cross_entropy(num_classes: int | None = None) -> Likelihood:
    """Softmax classification. By default the classes run up to the largest training label.

    Returns:
        A `Likelihood` for logits `[rows, classes]` and labels `[rows]`.

    >>> base = pacjax.base.point(likelihood=pacjax.base.cross_entropy(5))
    """
    require_count(2, num_classes=num_classes)

    def num_outputs(summary: Summary) -> int:
        if summary.num_classes is None:
            raise ValueError("A classifier needs y as [rows] integer labels from 0 up. Recode it.")
        if num_classes is not None and num_classes < summary.num_classes:
            raise ValueError(
                f"num_classes={num_classes}, but there is a label {summary.num_classes - 1}. "
                "Labels count from 0: raise num_classes, or omit it."
            )
        return num_classes or summary.num_classes

    def predict(params: PyTree, outputs: jax.Array) -> Classification:
        return Classification(jax.nn.log_softmax(outputs))

    return Likelihood(
        num_outputs,
        lambda outputs: {},
        lambda params, outputs, y: -predict(params, outputs).log_prob(y),
        predict,
        numeric=False,
    )


@stored_as("bounded_cross_entropy")
@recorded
def bounded_cross_entropy(num_classes: int | None = None, *, p_min: float = 1e-4) -> Likelihood:
    """Softmax classification with a loss in [0, 1]; see `pacjax.bounds.bounded_cross_entropy`.

    Returns:
        A `Likelihood` for logits `[rows, classes]` and labels `[rows]`.

    >>> base = pacjax.base.point(likelihood=pacjax.base.bounded_cross_entropy(5))
    """
    require_probability(p_min=p_min)
    loss = functools.partial(surrogates.bounded_cross_entropy, p_min=p_min)
    return custom_loss(loss, cross_entropy(num_classes))
