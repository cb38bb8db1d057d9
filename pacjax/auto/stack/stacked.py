"""A stack of either kind."""

import numpy as np

from pacjax.auto.stack import labels, numbers
from pacjax.auto.stack.context import Context
from pacjax.core.predictions import Classification, Prediction
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


def predict(stack: Arrays, predictions: AnyArray, context: Context) -> Prediction:
    """Of rows, from the members' `[rows, members, ...]` predictions."""
    if "distribution" in stack:
        return numbers.predict(stack, predictions, context)
    return Classification(labels.log_probs(stack, predictions, context))


def shares(stack: Arrays, predictions: np.ndarray, context: Context) -> np.ndarray:
    """`[rows, members]`: how much each member counts, apart from those of a presence."""
    if "distribution" in stack:
        return numbers.combined(stack, predictions, context)[0].weights
    return labels.powers(stack, context)
