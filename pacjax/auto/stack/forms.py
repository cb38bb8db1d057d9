"""Choosing the form of the predictive distribution, and its width, by the held-out likelihood."""

from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.optimize` on first use, which predictions never make.

from pacjax.auto import settings
from pacjax.auto.families import FAMILIES, SHAPES, UNLIMITED, count, share, student
from pacjax.auto.families.interface import Form
from pacjax.auto.member.frame import Arrays
from pacjax.auto.stack.scored import Context, Scored
from pacjax.core.arrays import namespace
from pacjax.core.predictions import Regression
from pacjax.data.task import AnyArray


class Chosen(NamedTuple):
    """A family, the key of its shape in `SHAPES`, and the arrays that `distribution` takes."""

    family: str
    shape: str
    params: Arrays


def distribution(shape: str, params: Arrays, mean: AnyArray, width: AnyArray) -> Regression:
    """For rows with these means and widths."""
    return SHAPES[shape](params, mean[:, None], width[:, None] * params["widths"])


def without_broken_limits(params: Arrays, context: Context) -> Arrays:
    """A limit that training suggested is none for a task whose context lies beyond it."""
    where, seen = namespace(params, context).where, context.size > 0
    low = where(seen & (context.lowest < params["low"]), -UNLIMITED, params["low"])
    high = where(seen & (context.highest > params["high"]), UNLIMITED, params["high"])
    return params | {"low": low[:, None], "high": high[:, None]}


def options(family: str, y: np.ndarray) -> list[tuple[str, Form]]:
    """The forms of a family, or for "auto" those that keep to the training targets' range."""
    if family != "auto":
        return [(family, form) for form in FAMILIES[family].forms(y)]
    if share.looks_like(y):
        return options("share", y)
    low, high = _limits(y)
    shape = "normal" if (low, high) == (-UNLIMITED, UNLIMITED) else "clipped"
    found = [
        (name, form._replace(shape=shape, low=low, high=high))
        for name, form in options("normal", y) + options("student", y)
    ]
    if low == 0 and high == UNLIMITED:
        found += options("positive", y)
    if count.looks_like(y) and high == UNLIMITED:
        found += options("count", y)
    return found


def choose(
    generator: np.random.Generator,
    family: str,
    y: np.ndarray,
    scored: Scored,
    mean: np.ndarray,
    width: np.ndarray,
    num_judged: int = settings.JUDGED_ROWS,
) -> Chosen:
    """The best of the `options`, given all training targets `y`."""
    # Evenly spaced draws repeat the weights with less noise than independent ones.
    levels = (np.arange(num_judged) + generator.random()) / num_judged
    rows = np.searchsorted(np.cumsum(scored.weights)[:-1], levels)
    truth, mean, width, offered = scored.y[rows], mean[rows], width[rows], options(family, y)
    has_counts = any(name == "count" for name, _ in offered)

    def judged(name: str, form: Form) -> tuple[float, Chosen]:
        def params(log_factor: float) -> Arrays:
            widths = np.exp(log_factor) * student.widths(form.degrees, form.num_components)
            return {"low": form.low, "high": form.high, "shift": form.shift, "widths": widths}

        def loss(log_factor: float) -> float:
            found = distribution(form.shape, params(log_factor), mean, width)
            if has_counts and name != "count":
                # A density is rounded, to be comparable with a count's probabilities.
                masses = found.cdf(truth + 0.5) - found.cdf(truth - 0.5)
                return -float(np.mean(np.log(masses + 1e-12)))
            return -float(np.mean(np.maximum(found.log_prob(truth), -np.log(width) - 25)))

        best = scipy.optimize.minimize_scalar(loss, bounds=(-1, 1.5), options={"xatol": 0.02})
        return best.fun - _bonus(name, form, y), Chosen(name, form.shape, params(best.x))

    return min((judged(*option) for option in offered), key=lambda pair: pair[0])[1]


def _bonus(family: str, form: Form, y: np.ndarray) -> float:
    bonus = settings.SIMPLICITY_BONUS * ((form.num_components == 1) + (family == "normal"))
    if family == "count":
        is_small = y.min() <= settings.LARGEST_SMALL_COUNT
        bonus += settings.SMALL_COUNT_BONUS if is_small else settings.COUNT_BONUS
    return bonus


def _limits(y: np.ndarray) -> tuple[float, float]:
    """Zero for a target that is never negative, and any end at which the values pile up."""
    low, high, (least_share, least_number) = y.min(), y.max(), settings.LEAST_PILE
    least = max(least_share * len(y), least_number)
    piles = [np.sum(y == end) >= least and low < high for end in (low, high)]
    near_zero = 0 <= low < 10 * (high - low)
    return low if piles[0] else 0.0 if near_zero else -UNLIMITED, high if piles[1] else UNLIMITED
