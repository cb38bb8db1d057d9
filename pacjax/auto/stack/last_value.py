"""How far a forecast moves towards the context's last value: a logistic function of terms.

No normal prior can say that some tasks are at rest, and will stay exactly where they are.
"""

from collections.abc import Callable

import numpy as np

from pacjax.auto.stack import terms, weights
from pacjax.auto.stack.facts import Facts
from pacjax.auto.stack.scored import Scored
from pacjax.auto.stack.terms import Term
from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# In log-likelihood.
_LEAST_GAIN = 1.0
# The share of zeros, and the change in the total, up to which the median is close to the mean.
_MOST_ZEROS, _MOST_CHANGE = 0.02, 0.05


def _gap(facts: Facts) -> AnyArray:
    return (facts.context.last - facts.mean) / facts.std


def _log(values: AnyArray) -> AnyArray:
    return namespace(values).log(0.1 + values) + 0.7


def _tanh(values: AnyArray) -> AnyArray:
    return namespace(values).tanh(values)


TERMS = {
    "intercept": Term(lambda f: f.ones, 2.0, -3.0),
    "gap": Term(lambda f: _tanh(_gap(f))),
    "distance": Term(lambda f: _log(abs(_gap(f)))),
    "volatility": Term(lambda f: (f.context.size > 1) * _log(f.context.volatility / f.std), 1.0),
    "rise": Term(lambda f: _tanh((f.context.last - f.context.average) / f.std), 1.0),
    "level": Term(lambda f: _tanh((f.context.last - f.reference["centre"]) / f.reference["unit"])),
    "size": Term(lambda f: f.context.log_size, 1.0),
    # A row that is not after the context is no forecast.
    "within_context": Term(lambda f: f.context.lead <= 0, 0.0, -30.0),
}


def mean(coefficients: Arrays, facts: Facts) -> AnyArray:
    """`[rows, 1]`."""
    logits = sum(terms.contributions(TERMS, coefficients, facts))
    return facts.mean + special(namespace(logits)).expit(logits) * _way(facts)


def fit(facts: Facts, scored: Scored) -> Arrays | None:
    """None if it gains too little.

    Tasks at rest count for little in a squared error, so the episodes' RMSE is tried first. That
    rewards the median, and is used only where the two are close: for targets that are rarely zero,
    and if it leaves their total nearly as it is.
    """
    shares, way = scored.weights(), _way(facts)
    # The terms but the intercept are free in as far as tasks repeat a value exactly.
    freedom = 0.15 + 2.5 * shares @ ((scored.y == scored.context.last) & (scored.context.size > 0))
    chosen = {
        name: t._replace(std=t.std * freedom) for name, t in TERMS.items() if t.std is not None
    }
    chosen["intercept"] = TERMS["intercept"]

    def fitted(loss: Callable) -> Arrays | None:
        def in_logits(parts: list[np.ndarray]) -> tuple[float, np.ndarray]:
            share = special(np).expit(sum(parts))
            value, slope = loss(facts.mean + share * way)
            return value, slope * way * share * (1 - share)

        found = terms.fit(chosen, facts, 1, in_logits, scored.effective_size())
        gain = loss(facts.mean)[0] - loss(mean(found, facts))[0]
        return found if gain * scored.effective_size() > _LEAST_GAIN else None

    if shares @ (scored.y == 0) < _MOST_ZEROS:
        found = fitted(_episodes_rmse(facts.std, scored))
        change = shares @ (mean(found, facts) - facts.mean)[:, 0] if found else 0
        if abs(change) <= _MOST_CHANGE * shares @ abs(scored.y):
            return found
    return fitted(weights.squared_error(facts.std, scored))


def _episodes_rmse(std: np.ndarray, scored: Scored) -> Callable:
    """Like `weights.squared_error`, but the log of the mean over episodes of their RMSE."""
    sizes = np.unique(scored.context.size, return_inverse=True)[1]
    _, first, episodes = np.unique(scored.task * (sizes.max() + 1) + sizes, True, True)
    counts, shares = np.bincount(episodes), np.bincount(sizes, scored.weights())

    def loss(mean: np.ndarray) -> tuple[float, np.ndarray]:
        errors = mean[:, 0] - scored.y
        roots = np.sqrt(np.bincount(episodes, errors**2 + 1e-4 * std[:, 0] ** 2) / counts)
        totals = np.bincount(sizes[first], roots)
        slopes = (shares / totals)[sizes] * errors / (roots * counts)[episodes]
        return float(shares @ np.log(totals / std.mean())), slopes[:, None]

    return loss


def _way(facts: Facts) -> AnyArray:
    return (facts.context.size > 0) * (facts.context.last - facts.mean)
