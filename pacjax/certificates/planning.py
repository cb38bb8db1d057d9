"""How many tasks a certificate will take."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from scipy.special import betaincc

from pacjax.bounds import binary_kl, log_xi
from pacjax.bounds.checks import require_delta
from pacjax.certificates.precision import host_float64
from pacjax.certificates.refuting import Test, by_betting, least_whole
from pacjax.data.checks import require_count, require_probability

MAX_TASKS = 10**12
MAX_QUERIES = 10**6


@dataclasses.dataclass(frozen=True)
class Plan:
    """The number of tasks at which a certificate is expected to reach `target`.

    Attributes:
        num_tasks: For each method.
        floor: No valid method can do with fewer, even if it sees no error at all.
    """

    target: float
    risk: float
    delta: float
    num_tasks: dict[str, int]
    floor: int

    def __str__(self) -> str:
        needs = ", ".join(f"{count:,} with {name}" for name, count in self.num_tasks.items())
        return (
            f"To certify {self.target:g} at delta={self.delta:g} when the loss measures "
            f"{self.risk:g}, the tasks needed are about {needs}. No method can do with fewer than "
            f"{self.floor:,}, even without a single error."
        )


def plan(
    target: float,
    *,
    risk: float,
    delta: float = 0.05,
    num_queries: int = 1,
    hyper_kl: float | None = None,
) -> Plan:
    """How many tasks it takes to certify `target`, if the measured loss comes out at `risk`.

    It is an estimate: about half of all samples measure more than their true risk. The floor is
    exact: a share `target` of hopeless tasks goes unseen in n with probability (1 - target)^n.

    Args:
        num_queries: The rows scored in each task, with a 0-1 loss. Only betting gains from more.
            Its figure is for equally hard tasks; unequal ones act like fewer queries.
        hyper_kl: Also plan `certify_queries` with one draw, at this K_H.

    Returns:
        A `Plan`, with the `num_tasks` of each method and their `floor`.

    >>> plan(0.1, risk=0.05).num_tasks["kl"], plan(0.1, risk=0.05).floor
    (180, 29)
    """
    require_probability(target=target)
    require_delta(delta)
    require_count(num_queries=num_queries)
    if not 0 <= risk < target:
        raise ValueError(
            f"risk={risk}, but it must be from 0 to below target={target}: no number of tasks "
            "certifies less than the loss that they measure."
        )
    if hyper_kl is not None and not hyper_kl >= 0:
        raise ValueError(f"hyper_kl={hyper_kl}, but a KL divergence is zero or more.")
    confidence, queries = -math.log(delta), min(num_queries, MAX_QUERIES)
    # Imported here, since loading it would slow the start of every command.
    from scipy.stats import binom

    chances = binom.pmf(np.arange(queries + 1), queries, risk)
    # Losses too rare to be met would otherwise ruin the boldest bet.
    errors = np.flatnonzero(chances > 1e-12)
    with host_float64():
        gap = float(binary_kl(risk, target))
        suffices: dict[str, Callable[[int], object]] = {
            "betting": lambda n: by_betting(errors / queries, n * chances[errors], target, delta),
            "kl": lambda n: n * gap >= confidence,
        }
        if num_queries == 1:
            suffices["clopper_pearson"] = lambda n: (
                betaincc(n * risk + 1, n - n * risk, target) <= delta
            )
        if hyper_kl is not None:
            suffices["certify_queries"] = lambda n: (
                n * gap >= hyper_kl + log_xi(float(n)) + confidence
            )
        counts = {name: _least(test) for name, test in suffices.items()}
    return Plan(target, risk, delta, counts, math.ceil(confidence / -math.log1p(-target)))


def more_to_halve_gap(
    test: Test, losses: np.ndarray, bound: float, delta: float, chi: float
) -> int | None:
    """How many more units, with losses like these, bring a bound half way to their mean."""
    values, counts = np.unique(losses, return_counts=True)
    target, shares = (losses.mean() + bound) / 2, counts / len(losses) / chi
    if target >= 1:
        return None
    total = least_whole(lambda n: test(values, n * shares, target, delta), MAX_TASKS)
    return total and total - len(losses)


def _least(suffices: Callable[[int], object]) -> int:
    if (count := least_whole(suffices, MAX_TASKS)) is None:
        raise ValueError(f"That would take over {MAX_TASKS:,} tasks. Aim further above the risk.")
    return count
