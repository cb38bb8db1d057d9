"""Choosing the predictive distribution, and a last factor on its width, by the log score."""

import numpy as np
import scipy  # It loads `scipy.optimize` on first use, which predictions never make.

from pacjax.auto.families import FAMILIES, UNLIMITED, count, distribution, share, student
from pacjax.auto.families.interface import Candidate
from pacjax.auto.stack.context import Context
from pacjax.core.arrays import namespace
from pacjax.mixed.priors import Arrays

# What a distribution must lose by, in log score a row, before a less natural one is chosen.
_SIMPLICITY_BONUS, _COUNT_BONUS, _SMALL_COUNT_BONUS = 0.005, 0.02, 0.25
# Whole numbers that reach down to this are very likely counts.
_SMALL_COUNT = 2
# The share and number of rows at an end that make it a limit.
_LEAST_PILE = 0.02, 5


def without_broken_limits(part: Arrays, context: Context) -> Arrays:
    """A limit that training suggested is none for a task whose context lies beyond it."""
    if not (arrays := part.get("clipped")):
        return part
    where, seen = namespace(arrays, context).where, context.size > 0
    low = where(seen & (context.lowest < arrays["low"]), -UNLIMITED, arrays["low"])
    high = where(seen & (context.highest > arrays["high"]), UNLIMITED, arrays["high"])
    return {"clipped": arrays | {"low": low, "high": high}}


def candidates(family: str, y: np.ndarray) -> list[tuple[str, Candidate]]:
    """Those of a family, or for "auto" those that keep to the training targets' range."""
    if family != "auto":
        return [(family, one) for one in FAMILIES[family].candidates(y)]
    if share.looks_like(y):
        return candidates("share", y)
    low, high = _limits(y)
    name = "normal" if (low, high) == (-UNLIMITED, UNLIMITED) else "clipped"
    found = [
        (family, one._replace(name=name, low=low, high=high))
        for family, one in candidates("normal", y) + candidates("student", y)
    ]
    if low == 0 and high == UNLIMITED:
        found += candidates("positive", y)
    if count.looks_like(y) and high == UNLIMITED:
        found += candidates("count", y)
    return found


def choose(
    family: str, y: np.ndarray, truth: np.ndarray, mean: np.ndarray, std: np.ndarray
) -> tuple[str, Arrays]:
    """The family and distribution under which `truth` is likeliest. `y` are training's targets."""
    offered = candidates(family, y)
    has_counts = any(family == "count" for family, _ in offered)

    def judged(family: str, one: Candidate) -> tuple[float, str, Arrays]:
        def part(log_factor: float) -> Arrays:
            widths = np.exp(log_factor) * student.widths(one.degrees, one.num_components)
            return {
                one.name: {"low": one.low, "high": one.high, "shift": one.shift, "widths": widths}
            }

        def loss(log_factor: float) -> float:
            found = distribution(part(log_factor), mean, std)
            if has_counts and not found.is_discrete:
                # A density is rounded, to be comparable with a count's probabilities.
                masses = found.cdf(truth + 0.5) - found.cdf(truth - 0.5)
                return -float(np.mean(np.log(masses + 1e-12)))
            return -float(np.mean(np.maximum(found.log_prob(truth), -np.log(std[:, 0]) - 25)))

        best = scipy.optimize.minimize_scalar(loss, bounds=(-1, 1.5), options={"xatol": 0.02})
        return best.fun - _bonus(family, one, y), family, part(best.x)

    return min((judged(*pair) for pair in offered), key=lambda found: found[0])[1:]


def _bonus(family: str, one: Candidate, y: np.ndarray) -> float:
    bonus = _SIMPLICITY_BONUS * ((one.num_components == 1) + (family == "normal"))
    if family == "count":
        bonus += _SMALL_COUNT_BONUS if y.min() <= _SMALL_COUNT else _COUNT_BONUS
    return bonus


def _limits(y: np.ndarray) -> tuple[float, float]:
    """Zero for a target that is never negative, and any end at which the values pile up."""
    low, high, (least_share, least_number) = y.min(), y.max(), _LEAST_PILE
    least = max(least_share * len(y), least_number)
    piles = [np.sum(y == end) >= least and low < high for end in (low, high)]
    near_zero = 0 <= low < 10 * (high - low)
    return low if piles[0] else 0.0 if near_zero else -UNLIMITED, high if piles[1] else UNLIMITED
