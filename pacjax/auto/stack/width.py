"""How far a numeric target may lie from its mean: a log-linear regression of the errors' size."""

import numpy as np
import scipy.special

from pacjax.auto.stack import terms
from pacjax.auto.stack.facts import Facts
from pacjax.auto.stack.scored import Scored
from pacjax.auto.stack.terms import Term
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


def _average(values: AnyArray) -> AnyArray:
    return values.mean(axis=1, keepdims=True)


def _disagreement(facts: Facts) -> AnyArray:
    gaps = (facts.means - _average(facts.means)) / facts.std
    return namespace(gaps).log1p(_average(gaps**2)) / 2


def _weighted_disagreement(facts: Facts) -> AnyArray:
    xp = namespace(facts.std)
    std = facts.std * xp.exp(facts.weighted(facts.log_ratios))
    return xp.log1p(facts.weighted(((facts.means - facts.mean) / std) ** 2)) / 2


def _horizon(facts: Facts) -> AnyArray:
    """About zero for a few steps after the context, and zero without a calendar."""
    xp, step = namespace(facts.std), facts.reference["step"]
    steps = xp.clip(facts.context.lead, step, 50 * step) / (step + (step == 0))
    return (step > 0) * (facts.context.size > 0) * (xp.log(steps + (step == 0)) - 1.5)


def _small_sample(facts: Facts) -> AnyArray:
    """The variance that is not noise grows as Student's quantile does for this number of tasks."""
    share = facts.weighted(facts.task_shares)
    return namespace(share).log1p(share * facts.reference["small_sample"]) / 2


def _log_std(facts: Facts) -> AnyArray:
    xp = namespace(facts.std)
    return xp.clip(xp.log(facts.std) - facts.reference["log_std"], -2, 2)


def _volatility(facts: Facts) -> AnyArray:
    ratio = facts.context.volatility / facts.std
    return (facts.context.size > 1) * (namespace(ratio).log(0.5 + ratio) - 0.4)


TERMS = {
    "intercept": Term(lambda f: f.ones, 1.0),
    "weighted_member": Term(lambda f: f.weighted(f.log_ratios), 0.0, 1.0),
    "member": Term(lambda f: f.log_ratios - _average(f.log_ratios), 0.3, per_member=True),
    "weighted_disagreement": Term(_weighted_disagreement, 0.5, 0.5),
    "size": Term(lambda f: f.context.log_size, 0.1),
    "horizon": Term(_horizon, 0.15),
    "row_size": Term(lambda f: namespace(f.std).log(f.context.row_size).clip(-4, 8), 0.1),
    "small_sample": Term(_small_sample, 0.0, 1.0),
    "average_member": Term(lambda f: _average(f.log_ratios)),
    "no_context": Term(lambda f: f.context.size == 0),
    "log_std": Term(_log_std),
    "disagreement": Term(_disagreement),
    "volatility": Term(_volatility),
}


def student_factor(degrees: int) -> float:
    """On a variance from few values, with which a normal 95% interval is as wide as Student's."""
    return (scipy.special.stdtrit(max(degrees, 2), 0.975) / scipy.special.ndtri(0.975)) ** 2


def of(coefficients: Arrays, facts: Facts) -> AnyArray:
    """`[rows, 1]`, the deviation of each row's target."""
    xp, logarithm = namespace(facts.std), _total(terms.contributions(TERMS, coefficients, facts))
    # The coefficients know only tasks like the training ones, and would undo an inflation.
    return xp.maximum(facts.std * xp.exp(logarithm), facts.least_std)


def fit(facts: Facts, scored: Scored, mean: np.ndarray, are_events: bool, design: str) -> Arrays:
    """By the likelihood of errors with tails between the normal's and Laplace's."""
    # An exact target has no least width, and would drive it out of float32's range.
    errors, power = np.maximum(np.abs(scored.y[:, None] - mean) / facts.std, 0.01), 1.5
    weights = scored.weights()[:, None]
    if are_events:
        # A row that expects almost none has Poisson's width, whatever this one is.
        expected = abs(mean) * facts.context.row_size
        weights = weights * expected / (1 + expected)
        weights = weights / weights.sum()

    def loss(parts: list[np.ndarray]) -> tuple[float, np.ndarray]:
        logs = _total(parts)
        misfits = (errors * np.exp(-logs)) ** power
        return np.sum(weights * (misfits / power + logs)), weights * (1 - misfits)

    # Series differ in how much they move, and not only in their noise.
    more = {"volatility": TERMS["volatility"]._replace(std=0.5)} if design == "backtests" else {}
    return terms.fit(
        terms.fitted(TERMS) | more, facts, facts.means.shape[1], loss, scored.effective_size()
    )


def unproven_narrowing(facts: Facts, scored: Scored, mean: np.ndarray, std: np.ndarray) -> float:
    """Of backtests, the log factor that gives back what `std` takes off the members' by luck.

    In as far as all series err together, a few origins say less of the width than the members'
    whole history did.
    """
    is_forecast, errors = scored.context.size > 0, ((scored.y[:, None] - mean) / std)[:, 0]
    moments = np.c_[scored.time, scored.context.lead, scored.context.size][is_forecast]
    groups, errors = np.unique(moments, axis=0, return_inverse=True)[1].ravel(), errors[is_forecast]
    sums, squares, counts = (np.bincount(groups, a) for a in (errors, errors**2, None))
    correlation = np.sum(sums**2 - squares) / (np.sum(squares * (counts - 1)) + 1e-300)
    narrowing = np.mean((np.log(facts.std / std) + facts.weighted(facts.log_ratios))[is_forecast])
    return float(max(correlation, 0) ** 2 * max(narrowing, 0))


def _total(parts: list[AnyArray]) -> AnyArray:
    return sum(part.sum(axis=1, keepdims=True) for part in parts)
