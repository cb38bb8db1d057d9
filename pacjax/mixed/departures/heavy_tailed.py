"""Priors with heavy tails on a task's level and scale, and on each row.

With a small probability, a task has a level from a Cauchy distribution, or another unit, or one row
that is a gross error. Each of these has a closed-form evidence, in which the noise may be larger
too. Each is then applied in as far as it is probable, so an ordinary context changes little.

A model that fits its training tasks badly would find such departures in many of them. So its
`penalties` lower the three prior odds until it finds each in one training context in two hundred.
"""

import math
from typing import NamedTuple

import numpy as np

from pacjax.core.arrays import column_squares, logsumexp, matvec, namespace, special
from pacjax.data.task import AnyArray
from pacjax.mixed.departures.interface import Departure, Departures, Evidence
from pacjax.mixed.likelihoods.task_noise import WIDE, log_student
from pacjax.mixed.priors import Arrays

# The prior probabilities of another level, of a gross error, of another scale, and of larger noise.
_SHIFTED, _GROSS, _SCALED, _NOISY = 0.02, 0.003, 0.005, 0.1
_LOG_SCALE_VARIANCE, _FALSE_ALARMS = 4.0, 0.005
# A departure is applied as one value, which serves neither side of an even chance. So odds are
# squared, which makes that rarer.
_SHARPNESS = 2


class _Hypotheses(NamedTuple):
    """About some whitened residuals.

    Attributes:
        evidences: `[3, ..., 1]`; of an ordinary task, of another level, and of an error in the row
            that `is_worst`.
        variances, squares: For the last two, the variance of their direction, and the squared
            residual along it in that unit.
    """

    evidences: AnyArray
    variances: AnyArray
    squares: AnyArray
    is_worst: AnyArray


def _find(arrays: Arrays, evidence: Evidence) -> Departure:
    xp, penalties = namespace(evidence.root), arrays["penalties"]
    usual, log_scale, scaled = _with_another_scale(evidence)
    log_odds = scaled - logsumexp(usual.evidences, axis=0) - penalties[2]
    scale = xp.exp(evidence.is_scalable * log_scale * special(xp).expit(_SHARPNESS * log_odds))
    found = _hypotheses(evidence, scale)
    # A context of one row has nothing to set that row against.
    can_discount = (_dot(evidence.mask, 1) > 1) & evidence.has_outliers
    shifted, gross = _log_odds(found)
    log_odds = xp.stack(
        [shifted - penalties[0], xp.where(can_discount, gross - penalties[1], -1e9)]
    )
    shares, others = (special(xp).expit(sign * _SHARPNESS * log_odds) for sign in (1, -1))
    # The variance that shrinks a direction as much as the posterior mean over hypotheses does.
    level, outlier = (
        found.variances * shares * (found.squares - 1) / (others * found.squares + shares)
    )
    return Departure(level, scale, shares[1] * found.is_worst, outlier * found.is_worst)


def _learn(evidences: list[Evidence]) -> Arrays:
    def of_contexts(evidence: Evidence) -> np.ndarray:
        usual, _, scaled = _with_another_scale(evidence)
        (shifted, gross), size = _log_odds(usual), _dot(evidence.mask, 1)
        scaled = scaled - logsumexp(usual.evidences, axis=0)
        return np.stack([shifted, np.where(size > 1, gross, -1e9), scaled])[:, size > 0]

    log_odds = map(of_contexts, evidences)
    largest = [
        np.quantile(a, 1 - _FALSE_ALARMS, axis=1, method="lower") for a in log_odds if a.size
    ]
    return {"penalties": np.max([np.full(3, -1), *largest], axis=0) + 1}


def _log_odds(found: _Hypotheses) -> tuple[AnyArray, AnyArray]:
    """Of another level, and of a gross error, each against the other two hypotheses."""
    (ordinary, shifted, gross), add = found.evidences, namespace(found.evidences).logaddexp
    return shifted - add(ordinary, gross), gross - add(ordinary, shifted)


def _hypotheses(evidence: Evidence, scale: AnyArray) -> _Hypotheses:
    """For a task of this scale."""
    root, mask, xp = evidence.root, evidence.mask, namespace(evidence.root)
    residuals, size = evidence.whitened(evidence.values / scale - evidence.mean), _dot(mask, 1)
    weighted, precisions = matvec(root.mT, residuals), column_squares(root)
    worst = xp.argmax(weighted**2 / (precisions + ~mask), axis=-1, keepdims=True)
    is_worst = (xp.arange(mask.shape[-1]) == worst) & mask
    directions = xp.stack([root.sum(axis=-1), evidence.whitened(1.0 * is_worst)])
    precision = _dot(directions, directions) + (size == 0)
    along = _dot(directions, residuals) / precision
    rest, count = _dot(*[residuals - along * directions] * 2), xp.maximum(size - 1, 0)
    noise = xp.maximum(rest / xp.maximum(count, 1), 1)
    normal = math.log1p(-_NOISY) - (rest + count * math.log(2 * math.pi)) / 2
    of_rest = xp.logaddexp(normal, math.log(_NOISY) + log_student(rest, count, *WIDE))
    # The latent value has about unit variance, which sets the width of the Cauchy distributions.
    squares, width = along**2 * precision, precision + 25
    free = of_rest - xp.log(math.pi**2 * width) / 2 - xp.log1p(squares / width)
    ordinary = of_rest[0] - (squares[0] / noise[0] + xp.log(2 * math.pi * noise[0])) / 2
    gross = math.log(_GROSS) if evidence.has_outliers else -1e9
    evidences = xp.stack([ordinary, free[0] + math.log(_SHIFTED), free[1] + gross])
    return _Hypotheses(evidences, noise / precision, xp.maximum(squares / noise, 1), is_worst)


def _with_another_scale(evidence: Evidence) -> tuple[_Hypotheses, AnyArray, AnyArray]:
    """The hypotheses at the usual scale, the likeliest other log scale, and that one's evidence.

    The log scale has a normal prior, and is integrated out by Laplace's method.
    """
    values, mean = evidence.whitened(evidence.values), evidence.whitened(evidence.mean)
    # A target of zero is the same in every unit.
    xp, count = namespace(values), _dot(evidence.mask, abs(evidence.values) > 1e-5)
    own = _dot(values, values) + 1e-6
    ratio = _dot(values, mean) / own
    factor = xp.clip((ratio + xp.sqrt(ratio**2 + 4 * count / own + 1e-12)) / 2, 1e-4, 1e4)
    curvature = 1 + _LOG_SCALE_VARIANCE * (factor**2 * own + count)
    log_scale = -xp.log(factor) * (1 - 1 / curvature)
    found = _hypotheses(evidence, xp.exp(log_scale)).evidences[0] - count * log_scale
    found += math.log(_SCALED) - (log_scale**2 / _LOG_SCALE_VARIANCE + xp.log(curvature)) / 2
    return _hypotheses(evidence, 1.0), log_scale, found


def _dot(a: AnyArray, b: AnyArray) -> AnyArray:
    return (a * b).sum(axis=-1, keepdims=True)


DEPARTURES = Departures(_find, {"penalties": np.zeros(3)}, _learn)
