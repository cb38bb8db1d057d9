"""The members' weights in the mean: a softmax of terms, so they can differ from row to row."""

from collections.abc import Callable

import numpy as np

from pacjax.auto.stack import terms
from pacjax.auto.stack.facts import Facts
from pacjax.auto.stack.scored import Scored
from pacjax.auto.stack.terms import Term
from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


def _size_gap(facts: Facts) -> AnyArray:
    """The squared log ratio of a context's mean to that of training."""
    xp, ratio = namespace(facts.std), facts.context.average / facts.reference["centre"]
    return (facts.context.size > 0) * xp.log(xp.clip(ratio, 0.1, 10)) ** 2


TERMS = {
    "member": Term(lambda facts: facts.ones, 1.0, per_member=True),
    "relative_std": Term(lambda facts: facts.log_ratios, 0.0, -1.0),
    "member_by_size": Term(lambda facts: facts.context.log_size, per_member=True),
    "member_by_size_gap": Term(_size_gap, per_member=True),
}
# The prior of the weights counts as this many rows of the members' log scores, up to a limit.
_PRIOR_ROWS, _LEAST_SCORE = 15, 0.4
# The quiet part of a season decides a log score, and says little of the errors at its peak.
_PRIOR_ROWS_OF_BACKTESTS = 5


def applied(coefficients: Arrays, facts: Facts) -> Facts:
    """With the `weights` and the `mean`."""
    logits = sum(terms.contributions(TERMS, coefficients, facts))
    facts = facts._replace(weights=special(namespace(logits)).softmax(logits, axis=1))
    return facts._replace(mean=facts.weighted(facts.means))


def fit(facts: Facts, sized: Facts, scored: Scored, design: str, powers: np.ndarray) -> Arrays:
    """By `squared_error`, from a prior that follows how well each member knows its own errors.

    A few large errors decide a squared error, and by itself it would follow their luck. The
    `sized` facts are those of the rows at their own size. `powers` are those of the members' links.
    """
    loss = squared_error(sized.std, scored)

    def in_logits(parts: list[np.ndarray]) -> tuple[float, np.ndarray]:
        weights = special(np).softmax(sum(parts), axis=1)
        mean = np.sum(weights * facts.means, axis=1, keepdims=True)
        value, slope = loss(mean)
        return value, slope * weights * (facts.means - mean)

    rows = _PRIOR_ROWS_OF_BACKTESTS if design == "backtests" else _PRIOR_ROWS
    member = TERMS["member"]._replace(mean=rows * _log_scores(sized, scored))
    chosen = terms.fitted(TERMS | {"member": member})
    if design == "backtests" and powers.min() == 0 and scored.are_amounts:
        # A far larger or smaller series has a season in proportion, which only a logarithm knows.
        gap = TERMS["member_by_size_gap"]
        chosen["member_by_size_gap"] = gap._replace(std=0.3, mean=-powers)
    return terms.fit(chosen, facts, facts.means.shape[1], in_logits, scored.effective_size())


def _log_scores(facts: Facts, scored: Scored) -> np.ndarray:
    """Of each member, as a Laplace distribution of the best width. The highest is zero."""
    weights = scored.weights() * (scored.context.size > 0) + 1e-12
    errors = np.abs(facts.means - scored.y[:, None]) / (facts.std * np.exp(facts.log_ratios))
    scores = -np.log(np.average(errors, 0, weights) + 1e-3) - np.average(
        facts.log_ratios, 0, weights
    )
    return np.maximum(scores - scores.max(), -_LEAST_SCORE)


def squared_error(std: np.ndarray, scored: Scored) -> Callable:
    """Of `[rows, 1]` means: the log of the weighted RMSE, by size of context, and its slopes.

    A row's weight falls with `std`, which its own target has no part in. So the loss is least at
    the true mean.
    """
    sizes, shares = np.unique(scored.context.size, return_inverse=True)[1], scored.weights()
    weights, shares = shares / (std[:, 0] / np.median(std)) ** 2, np.bincount(sizes, shares)
    least = 1e-8 * np.bincount(sizes, weights * std[:, 0] ** 2)

    def loss(mean: np.ndarray) -> tuple[float, np.ndarray]:
        errors = mean[:, 0] - scored.y
        totals = np.bincount(sizes, weights * errors**2) + least
        slopes = (shares / totals)[sizes] * weights * errors
        return float(shares @ np.log(totals / least)) / 2, slopes[:, None]

    return loss
