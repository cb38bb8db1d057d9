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

TERMS = {
    "member": Term(lambda facts: facts.ones, 3.0, per_member=True),
    "member_by_size": Term(lambda facts: facts.context.log_size, 0.3, per_member=True),
    "relative_std": Term(lambda facts: facts.log_ratios, 0.5, -0.5),
}
# Errors that fewer than this share of the tasks make up count less against equal weights.
_EVEN, _LEAST_TRUST = 0.76, 0.015


def of(coefficients: Arrays, facts: Facts) -> AnyArray:
    """`[rows, members]`."""
    logits = sum(terms.contributions(TERMS, coefficients, facts))
    return special(namespace(logits)).softmax(logits, axis=1)


def fit(facts: Facts, scored: Scored) -> Arrays:
    """By the episodes' RMSE."""
    loss, count = error_loss(facts.means[:, 0], scored, 0.5), facts.means.shape[1]

    def in_logits(parts: list[np.ndarray]) -> tuple[float, np.ndarray]:
        weights = special(np).softmax(sum(parts), axis=1)
        mean = np.sum(weights * facts.means, axis=1, keepdims=True)
        value, slope = loss(mean)
        return value, slope * weights * (facts.means - mean)

    start = np.sum(of(terms.blank(TERMS, [*TERMS], count), facts) * facts.means, axis=1)
    trust = np.clip((_evenness(start, scored) / _EVEN) ** 4, _LEAST_TRUST, 1)
    return terms.fit(TERMS, facts, count, in_logits, trust * scored.effective_size())


def _evenness(mean: np.ndarray, scored: Scored) -> float:
    squares = scored.weights() * (mean - scored.y) ** 2
    totals = np.sort(np.bincount(scored.task, squares * (scored.context.size > 0)))
    if len(totals := totals[totals > 0]) < 2:
        return 1.0
    totals = np.minimum(totals / totals[-2 - len(totals) // 50], 1)
    return float(totals.mean() ** 2 / np.mean(totals**2))


def error_loss(first: np.ndarray, scored: Scored, power: float) -> Callable:
    """The log of a power mean of the episodes' squared errors, by size of context."""
    episode = np.unique(scored.episode, return_inverse=True)[1]
    counts = np.bincount(episode)
    _, groups = np.unique(np.bincount(episode, scored.context.size) / counts, return_inverse=True)
    shares = np.bincount(groups[episode], scored.weights())
    least = 1e-4 * np.median((first - scored.y) ** 2) + 1e-100

    def loss(mean: np.ndarray) -> tuple[float, np.ndarray]:
        errors = mean[:, 0] - scored.y
        squares = np.bincount(episode, errors**2) / counts + least
        totals = np.bincount(groups, squares**power)
        slopes = ((shares / totals)[groups] * squares ** (power - 1) / counts)[episode] * errors
        return float(shares @ np.log(totals)) / (2 * power), slopes[:, None]

    return loss
