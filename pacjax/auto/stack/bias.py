"""Each member's bias, which is taken out of its mean.

A member with heavy tails finds the centre of skewed noise, and one with a link assumes normal noise
when it goes back to the target. The residuals of episodes show by how much each is off (Duan's
smearing). That is a multiple of the member's deviation, or of its mean where that is less.
"""

import numpy as np

from pacjax.auto.stack.context import Context
from pacjax.auto.stack.facts import Predictions
from pacjax.auto.stack.scored import Scored
from pacjax.auto.stack.terms import Term, contributions
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# Of a bias, in its unit. A mean stays above zero.
_RANGE = -0.9, 10.0


def _unit(found: Predictions, reference: Arrays) -> AnyArray:
    return namespace(found).clip(found.means - reference["low"], 0, found.stds)


# The facts are each member's unit, and whether the context is empty.
TERMS = {
    "without_context": Term(lambda facts: facts[0] * facts[1], np.inf, per_member=True),
    "with_context": Term(lambda facts: facts[0] * ~facts[1], np.inf, per_member=True),
}


def removed(stack: Arrays, found: Predictions, context: Context) -> Predictions:
    """The predictions without it."""
    facts = _unit(found, stack["reference"]), context.size[:, None] == 0
    change = sum(contributions(TERMS, stack["bias"], facts))
    # An amount's deviation goes with its mean.
    amounts = namespace(change).maximum(found.means - stack["reference"]["low"], 1e-30)
    return found._replace(means=found.means + change, stds=found.stds * (1 + change / amounts))


def fit(found: Predictions, reference: Arrays, scored: Scored) -> Arrays:
    """Without a context, so that each member's predictions add up to the targets' total.

    With one, rows count by their precision, and the estimate is shrunk by its standard error.
    """
    residuals, units = scored.y[:, None] - found.means, _unit(found, reference)
    is_empty = scored.context.size[:, None] == 0
    weights = scored.weights()[:, None] * ~is_empty / np.median(found.stds, axis=1, keepdims=True)

    def ratio(weights: np.ndarray, parts: np.ndarray) -> np.ndarray:
        return weights * parts / (np.sum(weights * units, axis=0) + 1e-300)

    estimates = ratio(weights, residuals).sum(axis=0)
    by_task = np.zeros((scored.task.max() + 1, len(estimates)))
    np.add.at(by_task, scored.task, ratio(weights, residuals - estimates * units))
    noise = np.sum(by_task**2, axis=0) / (estimates**2 + 1e-300)
    biases = {
        "without_context": ratio(is_empty * scored.shares[:, None], residuals).sum(axis=0),
        "with_context": estimates * np.maximum(1 - noise, 0),
    }
    return {name: np.clip(values, *_RANGE) for name, values in biases.items()}
