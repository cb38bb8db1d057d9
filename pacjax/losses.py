"""Losses in [0, 1], which is what a certificate can bound.

Any function `(prediction, y) -> one value for each row` that stays in [0, 1] will do. Those here
also say in words what they measure. With several outputs, a row's loss is their mean.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from pacjax.core.predictions import Classification, outlyingness, ranks
from pacjax.data.checks import require_positive, require_probability
from pacjax.data.naming import stored_as
from pacjax.data.task import AnyArray

__all__ = ["Loss", "clipped_squared_error", "interval_miss", "tolerance", "zero_one"]

LossFunction: TypeAlias = Callable[[Any, AnyArray], AnyArray]


@stored_as("Loss")
@dataclasses.dataclass(frozen=True)
class Loss:
    """A function `(prediction, y) -> [rows]`, with a phrase that names its expectation.

    `smooth` is a differentiable stand-in to train on, if `function` is a step. It is never
    certified.
    """

    function: LossFunction
    description: str
    smooth: LossFunction | None = None

    def __call__(self, prediction: Any, y: AnyArray) -> AnyArray:
        return self.function(prediction, y)


def tolerance(limit: float) -> Loss:
    """One where the predictive mean is off by more than `limit`, in the targets' units."""
    require_positive(tolerance=limit)
    return _exceeds(
        lambda prediction, y: abs(_of_numbers(prediction).mean - y),
        limit,
        limit / 10,
        f"the chance that a prediction is off by more than {limit:g}",
    )


def interval_miss(level: float = 0.95) -> Loss:
    """One where the target lies outside its central interval of probability `level`."""
    require_probability(level=level)
    return _exceeds(
        lambda prediction, y: outlyingness(*ranks(_of_numbers(prediction), y)),
        level / 2,
        (1 - level) / 10,
        f"the chance that a target falls outside its {100 * level:g}% interval",
    )


def clipped_squared_error(scale: float) -> Loss:
    """`min((error / scale)^2, 1)` of the predictive mean. Fix `scale` before seeing the tasks."""
    require_positive(scale=scale)
    return Loss(
        lambda prediction, y: jnp.minimum(((_of_numbers(prediction).mean - y) / scale) ** 2, 1),
        f"the expected value of min((error / {scale:g})^2, 1)",
    )


def zero_one() -> Loss:
    """One where the likeliest label is wrong."""
    return Loss(
        lambda prediction, y: _of_labels(prediction).label != y,
        "the chance that a predicted label is wrong",
        lambda prediction, y: -jnp.expm1(_of_labels(prediction).log_prob(y)),
    )


def _exceeds(score: LossFunction, limit: float, softness: float, description: str) -> Loss:
    return Loss(
        lambda prediction, y: score(prediction, y) > limit,
        description,
        lambda prediction, y: jax.nn.sigmoid((score(prediction, y) - limit) / softness),
    )


def _of_labels(prediction: Any) -> Classification:
    if not isinstance(prediction, Classification):
        raise ValueError("zero_one needs a classifier. For numbers, use losses.tolerance(t).")
    return prediction


def _of_numbers(prediction: Any) -> Any:
    if isinstance(prediction, Classification):
        raise ValueError("This loss is for numbers. For a classifier, use losses.zero_one().")
    return prediction
