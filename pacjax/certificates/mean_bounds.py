"""Upper confidence bounds on an expected loss, from independent losses such as held-out tasks'.

Each holds with probability 1 - delta for losses in [0, 1], if it was chosen before seeing them.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv

from pacjax.bounds import kl_inverse, monte_carlo_risk
from pacjax.bounds.checks import require_cover_weight, require_delta
from pacjax.certificates.precision import host_float64
from pacjax.certificates.refuting import by_betting, least_refuted
from pacjax.data.checks import require_count

# The share of delta that pays for measuring a randomised predictor by drawing from it.
SAMPLING_SHARE = 0.1


def held_out_kl(mean_loss: float, *, num_tasks: int, delta: float, chi: float = 1.0) -> float:
    """Chernoff's bound, `kl_inverse(mean_loss, chi ln(1 / delta) / num_tasks)`.

    `chi` is the weight of a cover of dependent tasks.

    Returns:
        The upper bound on the expected loss, in [0, 1].

    >>> print(f"{held_out_kl(0.05, num_tasks=100, delta=0.05):.3f}")
    0.122
    """
    require_delta(delta)
    require_count(num_tasks=num_tasks)
    require_cover_weight(chi=chi)
    require_unit_losses(mean_loss)
    with host_float64():
        return float(kl_inverse(float(mean_loss), -math.log(delta) * chi / num_tasks))


def clopper_pearson(errors: int, *, num_tasks: int, delta: float) -> float:
    """The exact binomial bound, for tasks whose whole loss is 0 or 1.

    Returns:
        The upper bound on the expected loss, in [0, 1].
    """
    require_delta(delta)
    require_count(num_tasks=num_tasks)
    require_count(0, errors=errors)
    require_unit_losses(errors / num_tasks)
    return 1.0 if errors == num_tasks else float(betainccinv(errors + 1, num_tasks - errors, delta))


def held_out_betting(losses: ArrayLike, *, delta: float) -> float:
    """The least u at which betting against "the risk is at least u" multiplies wealth by 1 / delta.

        wealth(u) = mean over c = 1, 1/2, ..., 1/128 of prod_i (1 - c + c (1 - x_i) / (1 - u))

    Each product has expectation at most 1 if u is at most the risk, so Markov's inequality applies.
    The bound tightens when tasks are about equally hard.

    Returns:
        The upper bound on the expectation of `losses`, `[tasks]`, in [0, 1].
    """
    require_delta(delta)
    return least_refuted(by_betting, require_unit_losses(losses), delta)


def sampled_mean_bound(losses: np.ndarray, *, delta: float) -> float:
    """Bound the mean expectation of independent draws: the better of kl and betting, at delta / 2.

    The draws need not share one distribution. For a fixed sum of expectations, the expected
    wealth is greatest when they are equal.
    """
    with host_float64():
        chernoff = float(monte_carlo_risk(losses.mean(), num_draws=losses.size, delta=delta / 2))
    return min(chernoff, held_out_betting(losses, delta=delta / 2))


def require_unit_losses(losses: ArrayLike) -> np.ndarray:
    """The losses in float64, refused unless all lie in [0, 1]."""
    values = np.asarray(losses, np.float64)
    outside = ~((values >= 0) & (values <= 1))
    if outside.any():
        raise ValueError(
            f"A loss is {values[outside][0]:g}, but only losses in [0, 1] can be "
            "certified: no sample rules out a rare huge value of an unbounded one. Use one from "
            "pacjax.losses, or min(loss, M) / M with M fixed before seeing the tasks."
        )
    return values
