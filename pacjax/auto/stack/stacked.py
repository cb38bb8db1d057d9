"""A stack of either kind."""

import numpy as np

from pacjax.auto.stack import labels, numbers, weights
from pacjax.auto.stack.context import Context
from pacjax.auto.stack.facts import Facts
from pacjax.core.predictions import Classification, Prediction
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


def predict(stack: Arrays, predictions: AnyArray, context: Context) -> Prediction:
    """Of rows, from the members' `[rows, members, ...]` predictions."""
    if "distribution" in stack:
        return numbers.predict(stack, predictions, context)
    return Classification(labels.log_probs(stack, predictions, context))


def shares(stack: Arrays, predictions: np.ndarray, context: Context) -> np.ndarray:
    """`[rows, members]`: how much each member counts."""
    if "distribution" in stack:
        return weights.of(stack["weights"], Facts.of(predictions, context, stack["reference"]))
    return np.broadcast_to(stack["powers"], predictions.shape[:2])
