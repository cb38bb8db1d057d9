"""Tighter bounds on the transfer risk than the papers', from the same one-level results.

The notation is that of `Observed`, and the assumptions are those of `pacjax.bounds.guan_lu`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from pacjax.bounds.checks import require_catoni_constant, require_delta
from pacjax.bounds.divergences import kl_inverse
from pacjax.bounds.meta_bound import MetaBound, Observed, pool
from pacjax.bounds.single_task import catoni_exact, chromatic_kl, kl_xi
from pacjax.data.naming import stored_as

# ln C = 2^(j / 2), for j = -12 to 6.
CATONI_GRID = tuple(np.exp(2 ** (np.arange(-12, 7) / 2)).tolist())


def query_kl(
    empirical_risk: ArrayLike,
    *,
    hyper_kl: ArrayLike,
    num_tasks: ArrayLike,
    delta: ArrayLike,
    chi_tasks: ArrayLike | None = None,
) -> MetaBound:
    """`kl_inverse(r, (K_H + ln(xi(n) / delta)) / n)`, for r measured on the tasks' query rows.

    The base learner must not see those rows, but the hyper-posterior may. No task's KL appears, so
    the base learner may be deterministic. With `chi_tasks`, the weight of a cover of dependent
    tasks, it is `chromatic_kl`.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.

    >>> print(f"{query_kl(0.05, hyper_kl=5.0, num_tasks=1000, delta=0.05).value:.3f}")
    0.090
    """
    bound = _kl_level(empirical_risk, hyper_kl, num_tasks, chi_tasks, delta)
    risk = jnp.asarray(empirical_risk, float)
    return _from_levels(risk, risk, bound)


@stored_as("nested_kl")
def nested_kl(
    observed: Observed,
    *,
    delta: ArrayLike,
    chi_tasks: ArrayLike | None = None,
    chi_samples: ArrayLike | None = None,
) -> MetaBound:
    """Theorem 3 without its relaxations, so never above it.

        u = kl_inverse(r, (K_H + K_S + ln(2 xi(n m) / delta)) / (n m))
        kl_inverse(u, (K_H + ln(2 xi(n) / delta)) / n)

    u = `empirical + task` bounds the risk on the observed tasks. A level that is given a chi (see
    `guan_lu_chromatic`) uses `chromatic_kl`.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    tasks = pool(observed)
    multi_task = _kl_level(tasks.risk, tasks.total_kl, tasks.n * tasks.m, chi_samples, delta / 2)
    bound = _kl_level(multi_task, tasks.hyper_kl, tasks.n, chi_tasks, delta / 2)
    return _from_levels(tasks.risk, multi_task, bound)


@stored_as("nested_catoni")
def nested_catoni(
    observed: Observed,
    *,
    delta: ArrayLike,
    c1_grid: ArrayLike | tuple[float, ...] = CATONI_GRID,
    c2_grid: ArrayLike | tuple[float, ...] = CATONI_GRID,
) -> MetaBound:
    """Theorem 4 without its relaxations: `catoni_exact` at each level, at its best C on a grid.

    The grids list C, not ln C, for the environment (`c1_grid`) and the tasks (`c2_grid`). Each
    level shares delta / 2 among its constants.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    require_catoni_constant(c1_grid=c1_grid, c2_grid=c2_grid)
    tasks = pool(observed)

    def level(risk: ArrayLike, kl: ArrayLike, count: jax.Array, grid: object) -> jax.Array:
        constants = jnp.ravel(jnp.asarray(grid, float))
        share = delta / (2 * len(constants))
        return catoni_exact(risk, kl, num_samples=count, delta=share, c=constants).min()

    multi_task = level(tasks.risk, tasks.total_kl, tasks.n * tasks.m, c2_grid)
    return _from_levels(tasks.risk, multi_task, level(multi_task, tasks.hyper_kl, tasks.n, c1_grid))


def monte_carlo_risk(
    sampled_risk: ArrayLike, *, num_draws: ArrayLike, delta: ArrayLike
) -> jax.Array:
    """`kl_inverse(sampled_risk, ln(1 / delta) / N)`, which bounds an r that had to be sampled.

    Each of the N draws needs its own prior and hypothesis, on a task drawn uniformly (or on every
    task equally often). Put the result in place of r, and take this delta out of the bound's.

    Returns:
        An upper bound on r in [0, 1]. Scalar arguments give a scalar.
    """
    require_delta(delta)
    return kl_inverse(sampled_risk, -jnp.log(delta) / jnp.asarray(num_draws, float))


def _kl_level(
    risk: ArrayLike, kl: ArrayLike, count: ArrayLike, chi: ArrayLike | None, delta: ArrayLike
) -> jax.Array:
    if chi is None:
        return kl_xi(risk, kl, num_samples=count, delta=delta)
    return chromatic_kl(risk, kl, num_samples=count, chi=chi, delta=delta)


def _from_levels(risk: jax.Array, multi_task: jax.Array, bound: jax.Array) -> MetaBound:
    task = multi_task - risk
    # Taken from the rounded sum, so that a vacuous bound adds up to exactly 1.
    return MetaBound(risk, bound - (risk + task), task)
