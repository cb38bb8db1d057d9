"""Each held-out bound as a test of "the risk is at least u", on the losses of independent units.

A bound is the least u that its test refutes. Calibrating and planning ask about one u only.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import betaincc, rel_entr

_STAKES = 0.5 ** np.arange(8)[:, None]

# `(losses, counts, risk, delta) ->` whether losses that occur `counts` times each refute `risk`.
Test = Callable[[np.ndarray, np.ndarray, float, float], bool]


def by_kl(losses: np.ndarray, counts: np.ndarray, risk: float, delta: float) -> bool:
    """Chernoff's inequality."""
    mean = min(losses @ counts / counts.sum(), 1.0)
    divergence = rel_entr(mean, risk) + rel_entr(1 - mean, 1 - risk)
    return mean < risk and counts.sum() * divergence >= -math.log(delta)


def by_betting(losses: np.ndarray, counts: np.ndarray, risk: float, delta: float) -> bool:
    """Whether the wealth of `held_out_betting` reaches 1 / delta."""
    with np.errstate(divide="ignore"):
        growth = np.log1p(_STAKES * ((risk - losses) / (1 - risk)))
    log_wealth = np.logaddexp.reduce(np.sum(growth * counts, axis=1)) - math.log(len(_STAKES))
    return log_wealth >= -math.log(delta)


def by_binomial(losses: np.ndarray, counts: np.ndarray, risk: float, delta: float) -> bool:
    """Clopper and Pearson's exact test, for losses of 0 or 1."""
    errors = losses @ counts
    return errors < counts.sum() and betaincc(errors + 1, counts.sum() - errors, risk) <= delta


def by_either(losses: np.ndarray, counts: np.ndarray, risk: float, delta: float) -> bool:
    """kl and betting, with delta shared between them by a rule that never sees the losses.

    kl gets the share floor / n, where floor = ln(delta) / ln(1 - risk) is the least number of
    units that could refute this risk. So it has all of delta where only flawless units would do,
    and betting has nearly all where there are units to spare.

    What refutes a risk refutes every higher one: betting's share grows with the risk, and the
    margin of kl's test is convex in -ln(1 - risk) and at most zero where its share is 1.
    """
    share = min(math.log(delta) / math.log1p(-risk) / counts.sum(), 1.0)
    if by_kl(losses, counts, risk, share * delta):
        return True
    return share < 1 and by_betting(losses, counts, risk, (1 - share) * delta)


def least_refuted(test: Test, losses: np.ndarray, delta: float) -> float:
    """The upper confidence bound that a test gives."""
    values, counts = np.unique(losses, return_counts=True)
    low, high = 0.0, 1.0
    # The upper end is always a valid bound; 52 halvings keep the middle below 1.
    for _ in range(52):
        middle = (low + high) / 2
        low, high = (low, middle) if test(values, counts, middle, delta) else (middle, high)
    return high


def least_whole(suffices: Callable[[int], object], most: int) -> int | None:
    """The least number from 1 to `most` that suffices, if every larger one does too."""
    if not suffices(most):
        return None
    low, high = 0, most
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(middle) else (middle, high)
    return high
