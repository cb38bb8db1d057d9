"""How far a forecast moves towards the context's last value: a logistic function of terms.

No normal prior can say that some tasks are at rest, and will stay exactly where they are.
"""

import numpy as np

from pacjax.auto.stack import terms, weights
from pacjax.auto.stack.facts import Facts
from pacjax.auto.stack.scored import Scored
from pacjax.auto.stack.terms import Term
from pacjax.core.arrays import namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays


def _gap(facts: Facts) -> AnyArray:
    return (facts.context.last - facts.mean) / facts.std


def _log(values: AnyArray) -> AnyArray:
    return namespace(values).log(0.1 + values) + 0.7


def _tanh(values: AnyArray) -> AnyArray:
    return namespace(values).tanh(values)


TERMS = {
    "intercept": Term(lambda f: f.ones, 2.0, -3.0),
    "gap": Term(lambda f: _tanh(_gap(f)), 1.0),
    "distance": Term(lambda f: _log(abs(_gap(f))), 1.0),
    "volatility": Term(lambda f: (f.context.size > 1) * _log(f.context.volatility / f.std), 1.0),
    "rise": Term(lambda f: _tanh((f.context.last - f.context.average) / f.std), 1.0),
    "level": Term(
        lambda f: _tanh((f.context.last - f.reference["centre"]) / f.reference["unit"]), 1.0
    ),
    "size": Term(lambda f: f.context.log_size, 1.0),
}


def mean(coefficients: Arrays, facts: Facts) -> AnyArray:
    """`[rows, 1]`."""
    logits = sum(terms.contributions(TERMS, coefficients, facts))
    return facts.mean + special(namespace(logits)).expit(logits) * _way(facts)


def fit(facts: Facts, scored: Scored) -> Arrays:
    """All terms but the intercept get their say in as far as tasks do repeat a value exactly."""
    resting = scored.weights() @ ((scored.y == scored.context.last) & (scored.context.size > 0))
    chosen = {name: term._replace(std=0.15 + 2.5 * resting) for name, term in TERMS.items()}
    chosen["intercept"] = TERMS["intercept"]
    loss, way = weights.error_loss(facts.mean[:, 0], scored, 0.35), _way(facts)

    def in_logits(parts: list[np.ndarray]) -> tuple[float, np.ndarray]:
        share = special(np).expit(sum(parts))
        value, slope = loss(facts.mean + share * way)
        return value, slope * way * share * (1 - share)

    return terms.fit(chosen, facts, 1, in_logits, scored.effective_size())


def _way(facts: Facts) -> AnyArray:
    return (facts.context.size > 0) * (facts.context.last - facts.mean)
