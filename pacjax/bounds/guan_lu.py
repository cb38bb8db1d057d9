"""Guan & Lu's (2022) bounds on the transfer risk, for a loss in [0, 1].

The notation is that of `Observed`. Each holds with probability 1 - delta for all hyper-posteriors
at once, if tasks are independent, a task's examples are too, and the hyper-prior, the base learner
and all constants were fixed before seeing them.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pacjax.bounds.checks import require_catoni_constant, require_cover_weight, require_delta
from pacjax.bounds.meta_bound import MetaBound, Observed, Pooled, as_floats, pool
from pacjax.bounds.single_task import catoni_linear, pinsker, refined_pinsker
from pacjax.data.naming import stored_as


@stored_as("guan_lu_kl")
def guan_lu_kl(observed: Observed, *, delta: ArrayLike, as_printed: bool = False) -> MetaBound:
    """Theorem 3, the kl-bound.

        r + sqrt((K_H + ln(4 sqrt(n) / delta)) / (2 n)) + sqrt(2 D r / (n m)) + 2 D / (n m)
        D = K_H + K_S + ln(4 sqrt(n m) / delta)

    Each level gets delta / 2, so the constants are 4 where the paper prints 2. `as_printed` gives
    the paper's figure, for which its proof gives only 1 - 2 delta.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.

    >>> seen = Observed(empirical_risk=0.05, task_kl=2, task_size=100, hyper_kl=5, num_tasks=100)
    >>> print(f"{guan_lu_kl(seen, delta=0.05).value:.3f}")
    0.381
    """
    require_delta(delta)
    return _kl_bound(pool(observed), 1, 1, delta if as_printed else delta / 2)


@stored_as("guan_lu_chromatic")
def guan_lu_chromatic(
    observed: Observed, *, delta: ArrayLike, chi_tasks: ArrayLike, chi_samples: ArrayLike
) -> MetaBound:
    """Theorem 6: Theorem 3 with n / `chi_tasks` tasks and n m / `chi_samples` examples.

    `chi_tasks` must cover the tasks *with their samples*, so two tasks that share rows are
    dependent. `chi_samples` covers the examples, given the tasks.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    require_cover_weight(chi_tasks=chi_tasks, chi_samples=chi_samples)
    return _kl_bound(pool(observed), chi_tasks, chi_samples, delta / 2)


@stored_as("guan_lu_catoni")
def guan_lu_catoni(
    observed: Observed, *, delta: ArrayLike, c1: ArrayLike = 2.0, c2: ArrayLike = 3.0
) -> MetaBound:
    """Theorem 4, the Catoni bound. With a = C / (C - 1) for each constant, it is

        a1 a2 ln(C1) ln(C2) r + a1 (K_H + ln(2 / delta)) / n
                              + a1 a2 ln(C1) (K_H + K_S + ln(2 / delta)) / (n m)

    The paper's constants multiply r by 2.28, so with them it never approaches the risk.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    return _catoni_bound(pool(observed), delta, c1, c2)


def guan_lu_gibbs(
    log_partition_sum: ArrayLike,
    *,
    hyper_kl: ArrayLike,
    num_tasks: ArrayLike,
    task_size: ArrayLike,
    delta: ArrayLike,
    c1: ArrayLike = 2.0,
) -> MetaBound:
    """Corollary 1: Theorem 4 at C2 = e, for Gibbs posteriors with beta = m.

    `log_partition_sum` is the hyper-posterior's mean of sum_i ln Z(S_i, prior), which stands for
    -(n m r + K_S). So the `empirical` term includes the tasks' KLs. It is a guarantee only for
    exact Gibbs posteriors and exact ln Z.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    total, n, m = as_floats(log_partition_sum, num_tasks, task_size)
    observed = Observed(
        empirical_risk=-total / (n * m), task_kl=0.0, task_size=m, hyper_kl=hyper_kl, num_tasks=n
    )
    return _catoni_bound(pool(observed, unit_loss=False), delta, c1, math.e)


def guan_lu_gibbs_weight(*, task_size: ArrayLike, c1: ArrayLike = 2.0) -> jax.Array:
    """Corollary 2's tau = 1 / (1 + m (e - 1) / (e ln C1)).

    `guan_lu_gibbs` is least for the hyper-posterior ~ hyper-prior * exp(+tau sum_i ln Z).

    Returns:
        tau, a scalar between 0 and 1.
    """
    require_catoni_constant(c1=c1)
    return jnp.log(c1) / (jnp.log(c1) + task_size * (1 - 1 / math.e))


def _kl_bound(
    tasks: Pooled, chi_tasks: ArrayLike, chi_samples: ArrayLike, share: ArrayLike
) -> MetaBound:
    environment = pinsker(0.0, tasks.hyper_kl, num_samples=tasks.n / chi_tasks, delta=share)
    multi_task = refined_pinsker(
        tasks.risk, tasks.total_kl, num_samples=tasks.n * tasks.m / chi_samples, delta=share
    )
    return MetaBound(tasks.risk, environment, multi_task - tasks.risk)


def _catoni_bound(tasks: Pooled, delta: ArrayLike, c1: ArrayLike, c2: ArrayLike) -> MetaBound:
    require_delta(delta)
    require_catoni_constant(c1=c1, c2=c2)
    share = delta / 2
    outer, inner = (c * jnp.log(c) / (c - 1) for c in as_floats(c1, c2))
    task = catoni_linear(0.0, tasks.total_kl, num_samples=tasks.n * tasks.m, delta=share, c=c2)
    environment = catoni_linear(0.0, tasks.hyper_kl, num_samples=tasks.n, delta=share, c=c1)
    return MetaBound(outer * inner * tasks.risk, environment, outer * task)
