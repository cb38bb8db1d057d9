"""How a network's outputs become losses and predictions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.core.config import Config, recorded
from pacjax.core.learner import PyTree
from pacjax.core.predictions import Classification, Prediction, Regression
from pacjax.data import Summary
from pacjax.data.checks import require_count


class Likelihood(NamedTuple):
    """A loss, with the prediction that goes with it.

    Attributes:
        num_outputs: `(summary) ->` the width that the network needs.
        init: `(outputs) -> params`, shared by all tasks and not adapted.
        loss: `(params, outputs, y) -> [rows]`.
        predict: `(params, outputs) -> prediction`.
        numeric: Whether targets are numbers, to be standardised, or class labels.
    """

    num_outputs: Callable[[Summary], int]
    init: Callable[[int], PyTree]
    loss: Callable[[PyTree, jax.Array, jax.Array], jax.Array]
    predict: Callable[[PyTree, jax.Array], Prediction]
    numeric: bool
    config: Config | None = None


def noise_std(log_noise: jax.Array) -> jax.Array:
    """Observation noise in standard units: about 0.3 at the start, and never below 1e-3."""
    return 1e-3 + 0.3 * jnp.exp(log_noise)


@recorded
def squared_error() -> Likelihood:
    """The squared error in standard units, summed over outputs.

    Intervals need a noise level, which this loss lacks. So it carries a term of value zero whose
    gradient fits one to the residuals by maximum likelihood, and does not reach the network.
    """

    def loss(params: PyTree, outputs: jax.Array, y: jax.Array) -> jax.Array:
        squares, noise = (y - outputs) ** 2, noise_std(params["log_noise"])
        misfit = jax.lax.stop_gradient(squares) / (2 * noise**2) + jnp.log(noise)
        return (squares + (misfit - jax.lax.stop_gradient(misfit))).sum(axis=-1)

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


@recorded
def cross_entropy(num_classes: int | None = None) -> Likelihood:
    """Softmax classification. By default the classes run up to the largest training label."""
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
