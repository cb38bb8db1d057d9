"""Losses in [0, 1], which is what a certificate can bound.

Any function `(prediction, y) -> one value for each row` that stays in [0, 1] will do. Those here
also say in words what they measure. With several outputs, a row's loss is their mean.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from pacjax.core.predictions import Classification
from pacjax.data.checks import require_positive, require_probability
from pacjax.data.task import AnyArray

__all__ = ["Loss", "clipped_squared_error", "interval_miss", "tolerance", "zero_one"]


@dataclasses.dataclass(frozen=True)
class Loss:
    """A function `(prediction, y) -> [rows]`, with a phrase that names its expectation."""

    function: Callable[[Any, AnyArray], AnyArray]
    description: str

    def __call__(self, prediction: Any, y: AnyArray) -> AnyArray:
        return self.function(prediction, y)


def tolerance(limit: float) -> Loss:
    """One where the predictive mean is off by more than `limit`, in the targets' units."""
    require_positive(tolerance=limit)
    return Loss(
        lambda prediction, y: abs(_of_numbers(prediction).mean - y) > limit,
        f"the chance that a prediction is off by more than {limit:g}",
    )


def interval_miss(level: float = 0.95) -> Loss:
    """One where the target lies outside its central interval of probability `level`."""
    require_probability(level=level)
    return Loss(
        lambda prediction, y: abs(_of_numbers(prediction).cdf(y) - 0.5) > level / 2,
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

    def function(prediction: Any, y: AnyArray) -> AnyArray:
        if not isinstance(prediction, Classification):
            raise ValueError("zero_one needs a classifier. For numbers, use losses.tolerance(t).")
        return prediction.label != y

    return Loss(function, "the chance that a predicted label is wrong")


def _of_numbers(prediction: Any) -> Any:
    if isinstance(prediction, Classification):
        raise ValueError("This loss is for numbers. For a classifier, use losses.zero_one().")
    return prediction
