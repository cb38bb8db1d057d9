"""Choosing the predictive distribution, and a last factor on its width, by the log score."""

import functools
import operator
from collections.abc import Callable

import numpy as np
import scipy.special

from pacjax import trees
from pacjax.auto.families import (
    FAMILIES,
    UNLIMITED,
    binomial,
    count,
    distribution,
    ordinal,
    share,
    student,
)
from pacjax.auto.families.interface import Candidate, Moments
from pacjax.mixed.priors import Arrays

# What a distribution must lose by, in log score a row, before a less natural one is chosen.
_SIMPLICITY_BONUS, _COUNT_BONUS, _SMALL_COUNT_BONUS = 0.005, 0.02, 0.25
# The share and number of rows at an end that make it a limit.
_LEAST_PILE, _LEAST_SCALE_ROWS = (0.02, 5), 100
# A limit is firm if, without it, this many training targets would be expected beyond it.
_EXPECTED_BEYOND = 3
# Of the logarithm of the last factor on the width.
_STEP, _RANGE = 0.15, (-1, 1.5)


def candidates(
    family: str,
    y: np.ndarray,
    *,
    has_presence: bool,
    is_near_one: bool,
    size_role: str | None = None,
) -> list[tuple[str, Candidate]]:
    """Those of a family, or for "auto" those that keep to the training targets' range."""

    def of(*families: str) -> list[tuple[str, Candidate]]:
        return [(name, one) for name in families for one in FAMILIES[name].candidates(y)]

    if size_role == "trials":
        return [("count", binomial.CANDIDATE)]
    if family != "auto":
        # The hurdle's members may have failed.
        return of("positive" if family == "hurdle" and not has_presence else family)
    (low, high), is_whole = _limits(y), (y == np.round(y)).all()
    if has_exposure := size_role == "exposure":
        # What is proportional to an exposure has no limit but zero.
        low, high = 0.0 if y.min() >= 0 else -UNLIMITED, UNLIMITED
    elif is_scale(y):
        return of("ordinal", *["count"] * count.looks_like(y))
    elif share.looks_like(y) and is_near_one:
        return of("share")
    name = "normal" if (low, high) == (-UNLIMITED, UNLIMITED) else "clipped"
    found = [(k, one._replace(name=name, low=low, high=high)) for k, one in of("normal", "student")]
    if low == 0 and high == UNLIMITED:
        found += of("positive", *["hurdle"] * has_presence)
    if has_exposure:
        return found + of(*["count"] * bool(is_whole and low == 0))
    if is_whole and high == UNLIMITED:
        # A scale may have a rare top, but then it has no zeros, and many rows to show it.
        may_be_scale = ordinal.looks_like(y) and bool(y.min() != 0) and len(y) >= _LEAST_SCALE_ROWS
        found += of(*["count"] * count.looks_like(y), *["ordinal"] * may_be_scale)
    return found + of(*["share"] * share.looks_like(y))


def is_scale(y: np.ndarray) -> bool:
    """Whether these training targets are whole numbers that pile up at a low top."""
    return ordinal.looks_like(y) and _limits(y)[1] < UNLIMITED


def choose(
    family: str,
    y: np.ndarray,
    truth: np.ndarray,
    moments: Moments,
    only_rises: bool = False,
    size_role: str | None = None,
) -> tuple[str, Arrays]:
    """The family and distribution under which `truth` is likeliest. `y` are training's targets."""
    mean, std = moments.mean[:, 0], moments.std[:, 0]

    def is_firm(limit: float, sign: int) -> bool:
        beyond = scipy.special.ndtr(sign * (mean - limit) / std).mean() * len(y)
        return bool(beyond >= _EXPECTED_BEYOND or limit in y)

    facts = {"has_presence": moments.presence is not None, "is_near_one": is_firm(1, 1)}
    offered = candidates(family, y, size_role=size_role, **facts)
    if only_rises:
        # Only this distribution can take the last value for a limit.
        kinds = ("normal", "student") if family == "auto" else (family,)
        plain = [
            one._replace(name="clipped", low=_limits(y)[0])
            for one in [Candidate("normal"), *student.with_tails(Candidate("normal"))]
        ]
        offered = [
            (kinds[-(one.num_components > 1)], one._replace(more={"rises": 1.0})) for one in plain
        ]
    score = operator.itemgetter(0)
    has_steps = any(name in ("count", "ordinal") for name, _ in offered)

    def loss(one: Candidate, log_factor: float) -> float:
        found = distribution({one.name: arrays_of(one, log_factor)}, moments)
        if has_steps and not found.is_discrete:
            # A density is rounded, to be comparable with a count's probabilities.
            masses = found.cdf(truth + 0.5) - found.cdf(truth - 0.5)
            return -float(np.mean(np.log(masses + 1e-12)))
        return -float(np.mean(np.maximum(found.log_prob(truth), -np.log(std) - 25)))

    def judged(
        name: str, one: Candidate, start: float = 0.0
    ) -> tuple[float, str, Candidate, float]:
        log_factor, least = _minimum(functools.partial(loss, one), start)
        return least - _bonus(name, one, y), name, one, log_factor

    found = sorted((judged(*pair) for pair in offered if pair[1].num_components == 1), key=score)
    heavy = [pair for pair in offered if pair[1].num_components > 1]
    # Heavy tails take long to judge, so only the two best get them, and only while they help.
    for last in found[:2] or [(np.inf, family, heavy[0][1], 0.0)]:
        for name, one in heavy:
            if (one.name, one.shift) == (last[2].name, last[2].shift):
                found.append(judged(name, one, last[3]))
                if found[-1][0] > last[0] + _SIMPLICITY_BONUS * (last[2].num_components == 1):
                    break
                last = found[-1]
    _, chosen, one, log_factor = min(found, key=score)
    is_stated = family != "auto"
    firm = [is_stated or is_firm(one.low, -1), is_stated or is_firm(one.high, 1)]
    # These two distributions reach their limits only if they are shifted.
    is_open = one.name in ("positive", "share") and not one.shift
    limits = {
        "firm": np.array(firm, float),
        "open": np.array([is_open, one.name == "share"], float),
    }
    return chosen, {one.name: trees.map(np.float64, arrays_of(one, log_factor)) | limits}


def arrays_of(one: Candidate, log_factor: float = 0.0) -> Arrays:
    """Of a distribution."""
    widths = np.exp(log_factor) * student.widths(one.degrees, one.num_components)
    return {"low": one.low, "high": one.high, "shift": one.shift, "widths": widths, **one.more}


def _minimum(function: Callable[[float], float], start: float) -> tuple[float, float]:
    """Where a smooth function of a log factor is least, and its value: by a parabola."""
    places = start + _STEP * np.arange(-1, 2)
    values = [*map(function, places)]
    while (side := int(np.argmin(values)) - 1) and _RANGE[0] < places[1] < _RANGE[1]:
        places = places + side * _STEP
        new = function(places[1 + side])
        values = [*values[1:], new] if side > 0 else [new, *values[:2]]
    slope, curvature = (values[2] - values[0]) / 2, values[0] - 2 * values[1] + values[2]
    shift = np.clip(-slope / max(curvature, 1e-12), -1, 1)
    return places[1] + _STEP * shift, values[1] + slope * shift + curvature * shift**2 / 2


def _bonus(family: str, one: Candidate, y: np.ndarray) -> float:
    bonus = _SIMPLICITY_BONUS * ((one.num_components == 1) + (family == "normal"))
    if family in ("count", "ordinal"):
        # Whole numbers that include ones and twos are very likely counts or steps.
        bonus += _SMALL_COUNT_BONUS if np.isin(y, (1, 2)).mean() > 0.005 else _COUNT_BONUS
    # The top of a scale is a limit, which the data must show.
    return bonus - _COUNT_BONUS * (family == "ordinal")


def _limits(y: np.ndarray) -> tuple[float, float]:
    """Zero for a target that is never negative, and any end at which the values pile up."""
    low, high, (least_share, least_number) = y.min(), y.max(), _LEAST_PILE
    least = max(least_share * len(y), least_number)
    piles = [np.sum(y == end) >= least and low < high for end in (low, high)]
    near_zero = 0 <= low < 10 * (high - low)
    return low if piles[0] else 0.0 if near_zero else -UNLIMITED, high if piles[1] else UNLIMITED
