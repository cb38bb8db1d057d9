"""The stack of a numeric target: first the mean, then the width about it, then the distribution.

Its arrays are the coefficients of the regressions in `TERMS` that it has, the `reference` of
`Facts`, and the `distribution`.
"""

import functools
from typing import NamedTuple

import numpy as np

from pacjax import trees
from pacjax.auto import families
from pacjax.auto.families import UNLIMITED, Moments, choosing
from pacjax.auto.stack import bias, last_value, presence, weights, width
from pacjax.auto.stack.context import Context
from pacjax.auto.stack.facts import Facts, Predictions
from pacjax.auto.stack.scored import Scored
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays

# By regression, in the order in which they apply, the terms that a stack may have.
TERMS = {
    "presence": presence.TERMS,
    "bias": bias.TERMS,
    "weights": weights.TERMS,
    "last_value": last_value.TERMS,
    "width": width.TERMS,
}
# A member with less of the weight than this is dropped.
_LEAST_WEIGHT = 0.04
# So is one that predicts less than this share of both the actual total and the first member's.
_LEAST_TOTAL = 1 / 3


class Training(NamedTuple):
    """What a stack is fitted to.

    Attributes:
        predictions: The members', `[rows, members, fields]`.
        parts: What each member predicts: the "target", the "amount" above zero, or its "presence".
        powers: See `Formula.power`.
        y, sizes: All training targets, and what they are proportional to.
        design: Of the episodes: each task is "left out" alone, or in "folds", or in "backtests".
        step: That of a calendar, or zero.
        only_rises, size_role: See `Problem`.
    """

    predictions: np.ndarray
    parts: np.ndarray
    powers: np.ndarray
    scored: Scored
    y: np.ndarray
    sizes: np.ndarray
    num_tasks: int
    family: str
    ordered: bool
    design: str
    step: float
    only_rises: bool
    size_role: str | None


def predict(stack: Arrays, predictions: AnyArray, context: Context) -> Regression:
    """From the members' `[rows, members, fields]` predictions."""
    facts, moments = combined(stack, predictions, context)
    return families.distribution(stack["distribution"], moments, facts.context)


def combined(
    stack: Arrays, predictions: AnyArray, context: Context, *, at_own_size: bool = True
) -> tuple[Facts, Moments]:
    """All but the distribution. A stack in the making gets as far as it can."""
    found, *hurdle = _of_target(stack, predictions, context)
    if "bias" in stack:
        found = bias.removed(stack, found, context)
    facts, mean = Facts.of(found, context, stack["reference"]), None
    if "weights" in stack:
        facts = weights.applied(stack["weights"], facts)
        mean = last_value.mean(stack["last_value"], facts) if "last_value" in stack else facts.mean
    if at_own_size and found.size_factors is not None:
        sized = Facts.of(found.at_own_size(), context, stack["reference"])
        facts = sized._replace(weights=facts.weights, mean=facts.mean)
    if "width" in stack:
        size = facts.context.row_size
        return facts, Moments(mean * size, width.of(stack["width"], facts) * size, size, *hurdle)
    return facts, Moments(mean, None)


def fit(
    generator: np.random.Generator, training: Training, num_judged: int
) -> tuple[str, Arrays, np.ndarray]:
    """The family that it chose, the stack, and the members that it keeps."""
    scored, sound = training.scored, _are_sound(training)
    training = _of_members(training, sound)
    parts, stack = training.parts, _fit_weights(training)
    shares = scored.weights() @ combined(stack, training.predictions, scored.context)[0].weights
    kept = np.r_[shares >= _LEAST_WEIGHT, np.ones(len(parts) - len(shares), bool)]
    # The first stands in for others, and a hurdle needs both of its parts.
    kept[0] = kept[np.argmax((parts[: len(shares)] == "amount") * (1 + shares))] = True
    if not kept.all():
        training = _of_members(training, kept)
        stack = _fit_weights(training)

    so_far = functools.partial(combined, stack, training.predictions, scored.context)
    # The last of rows of unlike sizes says little.
    is_plain = training.ordered and training.size_role is None
    if is_plain and (found := last_value.fit(so_far()[0], scored)):
        stack["last_value"] = found
    facts, moments = so_far()
    are_events = training.size_role in ("exposure", "trials") and not (training.y % 1).any()
    stack["width"] = width.fit(facts, scored, moments.mean, are_events, training.design)
    # Evenly spaced draws repeat the weights with less noise than independent ones.
    levels = (np.arange(num_judged) + generator.random()) / num_judged
    rows = np.searchsorted(np.cumsum(scored.weights())[:-1], levels)
    moments = trees.map(lambda leaf: leaf[rows], so_far()[1])
    about = training.y, scored.target[rows], moments, training.only_rises, training.size_role
    family, part = choosing.choose(training.family, *about)
    if training.design == "backtests" and scored.context.size.any():
        (arrays,), (facts, whole) = part.values(), so_far()
        mean, std = whole.mean / whole.size, whole.std / whole.size * arrays["widths"].mean()
        stack["width"]["intercept"] += width.unproven_narrowing(facts, scored, mean, std)
    # Episodes cannot show how little a few tasks say of the variance between tasks.
    stack["reference"]["small_sample"] = width.student_factor(training.num_tasks - 1) - 1
    sound[sound] = kept
    return family, stack | {"distribution": part}, sound


def _are_sound(training: Training) -> np.ndarray:
    """Which members have not collapsed towards zero, as one may where most targets are zero.

    Such a member is also sure of itself, so it would take the weight of the others.
    """
    shares = training.scored.weights() * training.scored.context.row_size
    means = shares @ training.predictions[..., 0]
    is_low = means < _LEAST_TOTAL * min(means[0], shares @ training.scored.y)
    return ~(is_low & (training.parts == "target") & (training.y.min() >= 0) & (means[0] > 0))


def _of_members(training: Training, kept: np.ndarray) -> Training:
    own = {"parts": training.parts[kept], "powers": training.powers[kept]}
    return training._replace(predictions=training.predictions[:, kept], **own)


def reference_of(y: np.ndarray) -> Arrays:
    """That of `Facts`, as far as the training targets tell."""
    reference = {"centre": y.mean(), "unit": y.std() or 1.0, "low": -UNLIMITED * (y.min() < 0)}
    return reference | {
        "log_std": 0.0,
        "step": 0.0,
        "reach": 1e4,
        "high": abs(y).max(),
        "largest_log_ratio": 10.0,
        "small_sample": 0.0,
    }


def _fit_weights(training: Training) -> Arrays:
    """The stack as far as the members' weights."""
    predictions, parts, powers, scored, y, sizes, *_ = training
    reference = reference_of(y / sizes) | {"step": training.step}
    stack: Arrays = {"reference": reference}
    if "amount" in parts and "presence" in parts:
        reference["is_conditional"] = parts[parts != "presence"] == "amount"
        stack["presence"] = presence.fit(predictions[:, parts == "presence", 0], scored)
    found = _of_target(stack, predictions, scored.context)[0]
    stack["bias"] = bias.fit(found, reference, scored, training.design)
    facts = sized = combined(stack, predictions, scored.context, at_own_size=False)[0]
    if found.size_factors is not None:
        sized = combined(stack, predictions, scored.context)[0]
    reference["log_std"] = np.log(facts.std).mean()
    return stack | {
        "weights": weights.fit(facts, sized, scored, training.design, powers[parts != "presence"])
    }


def _of_target(stack: Arrays, predictions: AnyArray, context: Context) -> tuple:
    found = Predictions.of(predictions)
    return presence.combined(stack, found, context) if "presence" in stack else (found,)
