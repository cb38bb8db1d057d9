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


def fit(found: Predictions, reference: Arrays, scored: Scored, design: str) -> Arrays:
    """So that each member's residuals add up to zero, as far as the episodes can tell.

    Args:
        design: How the episodes kept their tasks from the members; see `numbers.Training`.
    """
    residuals, units = scored.y[:, None] - found.means, _unit(found, reference)
    is_empty = scored.context.size[:, None] == 0

    def estimate(weights: np.ndarray, *, shrunk: bool, towards: AnyArray = 0) -> np.ndarray:
        totals = np.sum(weights * units, axis=0)
        weights = weights / np.where(totals > 0, totals, np.inf)
        biases = np.sum(weights * residuals, axis=0)
        by_task = np.zeros((scored.task.max() + 1, len(biases)))
        np.add.at(by_task, scored.task, weights * (residuals - biases * units))
        noise = shrunk * np.sum(by_task**2, axis=0) / ((biases - towards) ** 2 + 1e-300)
        return np.clip(towards + (biases - towards) * np.maximum(1 - noise, 0), *_RANGE)

    # Tasks that are left out one by one balance each other, so their total has no chance in it.
    shares = scored.shares * scored.context.row_size
    without = estimate(is_empty * shares[:, None], shrunk=design != "left out")
    stds = np.median(found.at_own_size().stds, axis=1, keepdims=True)
    precisions = scored.weights()[:, None] / stds
    # A context says little where targets are mostly zero, and then leaves the bias as it is.
    expected = without * np.average(
        units < found.stds, 0, (scored.weights() * ~is_empty[:, 0]) + 1e-300
    )
    with_context = estimate(~is_empty * precisions, shrunk=True, towards=expected)
    if design == "backtests":
        # Series err together, and a few origins cannot tell a bias from chance. But rare falls
        # widen a link's normal, whose mean is then too high for all.
        with_context = np.minimum(with_context, 0) * scored.are_amounts
    return {"without_context": without, "with_context": with_context}
