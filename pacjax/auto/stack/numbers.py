"""The stack of a numeric target: first the mean, then the width about it, then the distribution.

Its arrays are the coefficients of `weights`, `width` and for a forecast `last_value`, the
`reference` of `Facts`, and the `distribution`.
"""

import numpy as np

from pacjax.auto import families
from pacjax.auto.families import choosing
from pacjax.auto.stack import last_value, weights, width
from pacjax.auto.stack.context import Context
from pacjax.auto.stack.facts import Facts
from pacjax.auto.stack.scored import Scored
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# By regression, the terms that a stack may have.
TERMS = {"weights": weights.TERMS, "last_value": last_value.TERMS, "width": width.TERMS}


def predict(stack: Arrays, predictions: AnyArray, context: Context) -> Regression:
    """From the members' `[rows, members, 3]` predictions."""
    facts = facts_of(stack, predictions, context)
    mean = last_value.mean(stack["last_value"], facts) if "last_value" in stack else facts.mean
    part = choosing.without_broken_limits(stack["distribution"], facts.context)
    return families.distribution(part, mean, width.of(stack["width"], facts))


def fit(
    generator: np.random.Generator,
    predictions: np.ndarray,
    scored: Scored,
    y: np.ndarray,
    family: str,
    ordered: bool,
    num_judged: int,
) -> tuple[str, Arrays]:
    """The family that it chose, and the stack. `y` are all training targets."""
    reference = {"centre": scored.y.mean(), "unit": scored.y.std() or 1.0}
    facts = Facts.of(predictions, scored.context, reference)
    reference["log_std"] = np.mean(np.log(facts.std))
    stack = {"reference": reference, "weights": weights.fit(facts, scored)}
    facts = _with_mean(stack, facts)
    stack |= {"last_value": last_value.fit(facts, scored)} if ordered else {}
    mean = last_value.mean(stack["last_value"], facts) if ordered else facts.mean
    stack["width"] = width.fit(facts, scored, mean)
    # Evenly spaced draws repeat the weights with less noise than independent ones.
    levels = (np.arange(num_judged) + generator.random()) / num_judged
    rows = np.searchsorted(np.cumsum(scored.weights())[:-1], levels)
    std = width.of(stack["width"], facts)
    family, part = choosing.choose(family, y, scored.y[rows], mean[rows], std[rows])
    return family, stack | {"distribution": part}


def facts_of(stack: Arrays, predictions: AnyArray, context: Context) -> Facts:
    """With the members' weighted mean."""
    return _with_mean(stack, Facts.of(predictions, context, stack["reference"]))


def _with_mean(stack: Arrays, facts: Facts) -> Facts:
    shares = weights.of(stack["weights"], facts)
    return facts._replace(mean=(shares * facts.means).sum(axis=1, keepdims=True))
