"""The two parts of a hurdle model, put together.

The last members predict whether an amount is above zero, and a logistic regression combines them.
Some of the others see only amounts above zero, and are multiplied by that probability.
"""

import numpy as np

from pacjax.auto.stack import terms
from pacjax.auto.stack.context import Context
from pacjax.auto.stack.facts import Predictions
from pacjax.auto.stack.scored import Scored
from pacjax.auto.stack.terms import Term
from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# The facts are the members' logits.
TERMS = {
    "intercept": Term(lambda logits: 1 + 0 * logits[:, :1], 0.1),
    "average_member": Term(lambda logits: logits.mean(axis=1, keepdims=True), 0.15, 1.0),
    "second_member": Term(lambda logits: logits[:, -1:] - logits[:, :1], 0.3),
}
_LEAST = 1e-4
# With more, nearly all of an amount's mean would lie beyond its interval.
_MOST_VARIATION = 8.0


def combined(
    stack: Arrays, found: Predictions, context: Context
) -> tuple[Predictions, AnyArray, AnyArray]:
    """The predictions of the target, and the `presence` and `variation` of `Moments`."""
    xp, is_conditional = namespace(found), stack["reference"]["is_conditional"] > 0
    count = len(is_conditional)
    logit = sum(terms.contributions(TERMS, stack["presence"], _logits(found.means[:, count:])))
    presence = xp.clip(special(xp).expit(logit), _LEAST, 1 - _LEAST)
    # Below zero, other members stand in for those that see only amounts.
    share = xp.where(is_conditional & (context.lowest >= 0)[:, None], presence, 1)
    found = Predictions(*(None if field is None else field[:, :count] for field in found))
    means, stds = found[:2]
    ratios = xp.log(stds / (abs(means) + 1e-30))
    variation = xp.exp((is_conditional * ratios).sum(axis=1, keepdims=True) / is_conditional.sum())
    stds = xp.sqrt(share) * xp.hypot(stds, xp.sqrt(1 - share + 1e-12) * means)
    if found.size_factors is not None:
        # The chance of a zero is raised to the power of the exposure.
        usual, presence = presence, -xp.expm1(xp.log1p(-presence) * context.row_size[:, None])
        rarer = xp.where(is_conditional, xp.sqrt(usual / presence), 1)
        found = found._replace(size_factors=found.size_factors * rarer)
        presence = xp.minimum(presence, 1 - _LEAST)
    found = found._replace(means=share * means, stds=stds)
    return found, presence, xp.minimum(variation, _MOST_VARIATION)


def fit(probabilities: np.ndarray, scored: Scored) -> Arrays:
    """By log loss."""
    weights, is_zero = scored.weights()[:, None], scored.y[:, None] <= 0
    sizes = scored.context.row_size[:, None]

    def loss(parts: list[np.ndarray]) -> tuple[float, np.ndarray]:
        of_zero, logits = sizes * np.logaddexp(0, sum(parts)) + 1e-300, sum(parts)
        values = np.where(is_zero, of_zero, -np.log(-np.expm1(-of_zero)))
        slopes = np.where(is_zero, 1, -np.exp(values - of_zero)) * special(np).expit(logits)
        return np.sum(weights * values), weights * sizes * slopes

    return terms.fit(TERMS, _logits(probabilities), 1, loss, scored.effective_size())


def _logits(probabilities: AnyArray) -> AnyArray:
    xp = namespace(probabilities)
    return special(xp).logit(xp.clip(probabilities, _LEAST, 1 - _LEAST))
