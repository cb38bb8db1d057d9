"""Losses in [0, 1], which is what a certificate can bound.

Any function `(prediction, y) -> one value for each row` that stays in [0, 1] will do. Those here
also say in words what they measure. With several outputs, a row's loss is their mean;
`of_output` picks one.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.predictions import Classification, outlyingness, ranks
from pacjax.data.checks import require_count, require_positive, require_probability
from pacjax.data.naming import stored_as
from pacjax.data.task import AnyArray

__all__ = [
    "Loss",
    "clipped_squared_error",
    "interval_miss",
    "of_output",
    "relative_tolerance",
    "tolerance",
    "zero_one",
]

LossFunction: TypeAlias = Callable[[Any, AnyArray], AnyArray]
Arguments = ParamSpec("Arguments")
# Keeps the smooth loss finite where the true value is zero.
_TINY = 1e-20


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

    @property
    def predictor(self) -> str:
        """What it judges: "mean", "label", "interval", "label set", or any of the "prediction"."""
        return getattr(self.function, "predictor", "prediction")

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle cannot store a stock loss's closures, so it repeats the call.
        call, original = getattr(self.function, "_made_by", (None, None))
        if call and original is self:
            return call, ()
        return type(self), (self.function, self.description, self.smooth)


def _stock(factory: Callable[Arguments, Loss]) -> Callable[Arguments, Loss]:
    @functools.wraps(factory)
    def build(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Loss:
        loss = factory(*args, **kwargs)
        vars(loss.function)["_made_by"] = functools.partial(build, *args, **kwargs), loss
        return loss

    return build


def as_loss(loss: LossFunction) -> Loss:
    """Any function as a `Loss`."""
    return loss if isinstance(loss, Loss) else Loss(loss, "the expected loss")


def judging(predictor: str, loss: Loss) -> Loss:
    """State a new loss's `predictor`. As a field, it would change the settings in saved files."""
    vars(loss.function)["predictor"] = predictor
    return loss


@_stock
def tolerance(limit: float | Sequence[float]) -> Loss:
    """One where the predictive mean is off by more than `limit`, in the targets' units.

    Several outputs may each have their own limit.

    Returns:
        A `Loss` in [0, 1], from a regression's prediction and targets to a value for each target.

    >>> prediction = pacjax.Regression(means=np.array([[10.0], [10.0]]), stds=np.ones((2, 1)))
    >>> loss = pacjax.losses.tolerance(1.0)
    >>> loss(prediction, np.array([10.5, 13.0])).astype(float).tolist()
    [0.0, 1.0]
    """
    limits, words = _for_each_output("tolerance", limit)
    return _exceeds(
        "mean",
        lambda prediction, y: abs(_errors(prediction, y, limits)),
        limits,
        limits / 10,
        f"the chance that a prediction is off by more than {words}",
    )


@_stock
def relative_tolerance(share: float) -> Loss:
    """One where the predictive mean is off by more than this share of the true value, such as 0.1.

    Where the true value is zero, every other prediction is wrong.

    Returns:
        A `Loss` in [0, 1], from a regression's prediction and targets to a value for each target.

    >>> prediction = pacjax.Regression(means=np.array([[10.0], [10.0]]), stds=np.ones((2, 1)))
    >>> loss = pacjax.losses.relative_tolerance(0.1)
    >>> loss(prediction, np.array([10.5, 13.0])).astype(float).tolist()
    [0.0, 1.0]
    """
    require_positive(relative_tolerance=share)

    def excess(prediction: Any, y: AnyArray) -> AnyArray:
        return abs(_of_numbers(prediction).mean - y) - share * abs(y)

    loss = Loss(
        lambda prediction, y: excess(prediction, y) > 0,
        f"the chance that a prediction is off by more than {100 * share:g}% of the true value",
        lambda prediction, y: jax.nn.sigmoid(
            10 * excess(prediction, y) / (share * (abs(y) + _TINY))
        ),
    )
    return judging("mean", loss)


@_stock
def interval_miss(level: float = 0.95) -> Loss:
    """One where the target lies outside its central interval of probability `level`.

    Returns:
        A `Loss` in [0, 1], from a regression's prediction and targets to a value for each target.

    >>> prediction = pacjax.Regression(means=np.array([[10.0], [10.0]]), stds=np.ones((2, 1)))
    >>> loss = pacjax.losses.interval_miss(0.95)
    >>> loss(prediction, np.array([10.5, 13.0])).astype(float).tolist()
    [0.0, 1.0]
    """
    require_probability(level=level)
    return _exceeds(
        "interval",
        lambda prediction, y: outlyingness(*ranks(_of_numbers(prediction), y)),
        level / 2,
        (1 - level) / 10,
        f"the chance that a target falls outside its {100 * level:g}% interval",
    )


@_stock
def clipped_squared_error(scale: float | Sequence[float]) -> Loss:
    """`min((error / scale)^2, 1)` of the predictive mean. Fix `scale` before seeing the tasks.

    Several outputs may each have their own scale.

    Returns:
        A `Loss` in [0, 1], from a regression's prediction and targets to a value for each target.

    >>> prediction = pacjax.Regression(means=np.array([[10.0], [10.0]]), stds=np.ones((2, 1)))
    >>> loss = pacjax.losses.clipped_squared_error(1.0)
    >>> loss(prediction, np.array([10.5, 13.0])).astype(float).tolist()
    [0.25, 1.0]
    """
    scales, words = _for_each_output("scale", scale)
    loss = Loss(
        lambda prediction, y: jnp.minimum((_errors(prediction, y, scales) / scales) ** 2, 1),
        f"the expected value of min((error / {words})^2, 1)",
    )
    return judging("mean", loss)


@_stock
def zero_one() -> Loss:
    """One where the likeliest label is wrong.

    Returns:
        A `Loss`, from a classifier's prediction and labels `[rows]` to `[rows]`.

    >>> prediction = pacjax.Classification(np.log([[0.9, 0.1], [0.9, 0.1]]))
    >>> loss = pacjax.losses.zero_one()
    >>> loss(prediction, np.array([0, 1])).astype(float).tolist()
    [0.0, 1.0]
    """
    loss = Loss(
        lambda prediction, y: _of_labels(prediction).label != y,
        "the chance that a predicted label is wrong",
        lambda prediction, y: -jnp.expm1(_of_labels(prediction).log_prob(y)),
    )
    return judging("label", loss)


@_stock
def of_output(index: int, loss: LossFunction) -> Loss:
    """`loss` for just one of several outputs, counted from 0.

    Returns:
        A `Loss`, from a regression's prediction and targets `[rows, outputs]` to `[rows]`.
    """
    require_count(0, index=index)
    whole = as_loss(loss)

    def chosen(function: LossFunction, prediction: Any, y: AnyArray) -> AnyArray:
        values = function(prediction, y)
        if values.ndim != 2 or index >= values.shape[1]:
            raise ValueError(
                f"The loss has shape {values.shape}, so it has no output {index}. Count from 0, "
                "and pass a loss with a value for each row and output."
            )
        return values[:, index]

    function = functools.update_wrapper(functools.partial(chosen, whole), whole.function)
    smooth = whole.smooth and functools.partial(chosen, whole.smooth)
    return Loss(function, f"{whole.description}, for output {index} alone", smooth)


def _for_each_output(name: str, values: Any) -> tuple[Any, str]:
    """One positive number or an array of them, and the same in words."""
    for value in np.ravel(values).tolist():
        require_positive(**{name: value})
    words = ", ".join(f"{value:g}" for value in np.ravel(values))
    if np.ndim(values) == 0:
        return values, words
    return np.ravel(values).astype(float), f"its output's {name} ({words})"


def _errors(prediction: Any, y: AnyArray, units: Any) -> AnyArray:
    if np.ndim(units) and len(units) != (outputs := y.shape[-1] if y.ndim > 1 else 1):
        raise ValueError(
            f"The loss was given {len(units)} numbers, but a row's target has {outputs}. Pass one "
            "for each output, or a single one for all."
        )
    return _of_numbers(prediction).mean - y


def _exceeds(
    predictor: str, score: LossFunction, limit: AnyArray, softness: AnyArray, description: str
) -> Loss:
    loss = Loss(
        lambda prediction, y: score(prediction, y) > limit,
        description,
        lambda prediction, y: jax.nn.sigmoid((score(prediction, y) - limit) / softness),
    )
    return judging(predictor, loss)


def _of_labels(prediction: Any) -> Classification:
    if not isinstance(prediction, Classification):
        raise ValueError("zero_one needs a classifier. For numbers, use losses.tolerance(t).")
    return prediction


def _of_numbers(prediction: Any) -> Any:
    if isinstance(prediction, Classification):
        raise ValueError("This loss is for numbers. For a classifier, use losses.zero_one().")
    return prediction
