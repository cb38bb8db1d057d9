"""Guan & Lu's (2022) bounds on the transfer risk, for a loss in [0, 1]."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pacjax.bounds.single_task import refined_pinsker


class MetaBound(NamedTuple):
    """A bound on the transfer risk, as the sum of three terms.

    Attributes:
        empirical: The risk measured on the observed tasks.
        environment: The price of having seen finitely many tasks.
        task: The price of having seen finitely many examples of each.
    """

    empirical: jax.Array
    environment: jax.Array
    task: jax.Array

    @property
    def value(self) -> jax.Array:
        """The bound, not clipped to 1."""
        return self.empirical + self.environment + self.task


def guan_lu_kl(
    empirical_risk: ArrayLike,
    *,
    hyper_kl: ArrayLike,
    task_kl_sum: ArrayLike,
    num_tasks: ArrayLike,
    task_size: ArrayLike,
    delta: ArrayLike,
) -> MetaBound:
    """Theorem 3, for n = `num_tasks` tasks of at least m = `task_size` examples.

        r + sqrt((K_H + ln(4 sqrt(n) / delta)) / (2 n)) + sqrt(2 D r / (n m)) + 2 D / (n m)
        D = K_H + K_S + ln(4 sqrt(n m) / delta)

    Each level gets delta / 2, so the constants are 4 where the paper prints 2.
    """
    risk = jnp.asarray(empirical_risk, float)
    environment = (hyper_kl + jnp.log(4 * jnp.sqrt(num_tasks) / delta)) / (2 * num_tasks)
    multi_task = refined_pinsker(
        risk, hyper_kl + task_kl_sum, num_samples=num_tasks * task_size, delta=delta / 2
    )
    return MetaBound(risk, jnp.sqrt(environment), multi_task - risk)
