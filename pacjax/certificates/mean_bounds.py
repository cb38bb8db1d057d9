"""Upper confidence bounds on the expected loss, from the losses of independent held-out tasks.

Each holds with probability 1 - delta for losses in [0, 1], if it was chosen before seeing them.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv, logsumexp

from pacjax.bounds import kl_inverse
from pacjax.certificates.precision import host_float64
from pacjax.data.checks import require_count, require_probability

_STAKES = 0.5 ** np.arange(8)[:, None]


def held_out_kl(mean_loss: float, *, num_tasks: int, delta: float) -> float:
    """Chernoff's bound, `kl_inverse(mean_loss, ln(1 / delta) / num_tasks)`.

    >>> print(f"{held_out_kl(0.05, num_tasks=100, delta=0.05):.3f}")
    0.122
    """
    require_probability(delta=delta)
    require_count(num_tasks=num_tasks)
    require_unit_losses(mean_loss)
    with host_float64():
        return float(kl_inverse(float(mean_loss), -math.log(delta) / num_tasks))


def clopper_pearson(errors: int, *, num_tasks: int, delta: float) -> float:
    """The exact binomial bound, for tasks whose whole loss is 0 or 1."""
    require_probability(delta=delta)
    require_count(num_tasks=num_tasks)
    require_count(0, errors=errors)
    require_unit_losses(errors / num_tasks)
    return 1.0 if errors == num_tasks else float(betainccinv(errors + 1, num_tasks - errors, delta))


def held_out_betting(losses: ArrayLike, *, delta: float) -> float:
    """The least u at which betting against "the risk is at least u" multiplies wealth by 1 / delta.

        wealth(u) = mean over c = 1, 1/2, ..., 1/128 of prod_i (1 - c + c (1 - x_i) / (1 - u))

    Each product has expectation at most 1 if u is at most the risk, so Markov's inequality applies.
    The bound tightens when tasks are about equally hard.
    """
    require_probability(delta=delta)
    gains = 1 - require_unit_losses(losses).ravel()
    low, high = 0.0, 1.0
    # The upper end is always a valid bound; 52 halvings keep the middle below 1.
    for _ in range(52):
        middle = (low + high) / 2
        with np.errstate(divide="ignore"):
            log_wealth = np.log(1 - _STAKES + _STAKES * gains / (1 - middle)).sum(axis=1)
        if logsumexp(log_wealth) >= math.log(len(_STAKES) / delta):
            high = middle
        else:
            low = middle
    return high


def require_unit_losses(losses: ArrayLike) -> np.ndarray:
    """The losses in float64, refused unless all lie in [0, 1]."""
    values = np.asarray(losses, np.float64)
    outside = ~((values >= 0) & (values <= 1))
    if outside.any():
        raise ValueError(
            f"A loss is {values[outside][0]:g}, but only losses in [0, 1] can be certified. Use "
            "one from pacjax.losses, or min(loss, M) / M with M fixed before seeing the tasks."
        )
    return values
