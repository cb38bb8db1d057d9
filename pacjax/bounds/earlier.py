"""The earlier bounds that Guan & Lu (2022, Table 5) compare with, for a loss in [0, 1].

The notation is that of `Observed`, and the assumptions are those of `pacjax.bounds.guan_lu`.
"""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pacjax.bounds.checks import require_delta
from pacjax.bounds.meta_bound import MetaBound, Observed, Pooled, pool
from pacjax.bounds.single_task import pinsker, refined_pinsker
from pacjax.data.naming import stored_as


@stored_as("pentina_lampert")
def pentina_lampert(observed: Observed, *, delta: ArrayLike) -> MetaBound:
    """The bound of Pentina & Lampert (2014).

        r + (K_H + 1/8 + ln(2 / delta)) / sqrt(n)
          + (K_H + K_S + ln(2 / delta)) / (n sqrt(m)) + 1 / (8 sqrt(m))

    Both levels use Hoeffding's lemma, so it does not speed up at a small risk.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    return _hoeffding(pool(observed), jnp.log(2 / delta))


@stored_as("rothfuss")
def rothfuss(observed: Observed, *, delta: ArrayLike) -> MetaBound:
    """Rothfuss et al. (2021): `pentina_lampert` with ln(1 / delta) for ln(2 / delta).

    It is `ding` at lambda = sqrt(n) and beta = sqrt(m). The term 1 / (8 sqrt(m)) is not divided by
    n: that version is false.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    return _hoeffding(pool(observed), -jnp.log(delta))


@stored_as("amit_meir")
def amit_meir(observed: Observed, *, delta: ArrayLike) -> MetaBound:
    """Amit & Meir (2018, Theorem 2), which uses each task's own KL and size.

        r + sqrt((K_H + ln(2 n / delta)) / (2 (n - 1)))
          + mean_i sqrt((K_H + K_i + ln(2 n m_i / delta)) / (2 (m_i - 1)))

    The theorem needs n and m_i of 2 or more. A count of 1 gets a finite term above 1, which is
    trivially true.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    tasks = pool(observed)

    def gap(kl: jax.Array, count: jax.Array, delta: ArrayLike) -> jax.Array:
        return jnp.sqrt((kl + jnp.log(count / delta)) / (2 * jnp.maximum(count - 1, 0.25)))

    of_tasks = gap(tasks.hyper_kl + tasks.kls, tasks.sizes, delta / (2 * tasks.n))
    return MetaBound(tasks.risk, gap(tasks.hyper_kl, tasks.n, delta / 2), tasks.mean(of_tasks))


@stored_as("amit_meir_seeger")
def amit_meir_seeger(observed: Observed, *, delta: ArrayLike) -> MetaBound:
    """The "Seeger" variant of `amit_meir`.

        r + sqrt((K_H + ln(4 sqrt(n) / delta)) / (2 n)) + mean_i (sqrt(2 e_i r_i) + 2 e_i)
        e_i = (K_H + K_i + ln(4 n sqrt(m_i) / delta)) / m_i

    It has the union over tasks that the authors' code leaves out.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    tasks = pool(observed)
    kls, share = tasks.hyper_kl + tasks.kls, delta / (2 * tasks.n)
    of_tasks = refined_pinsker(tasks.risks, kls, num_samples=tasks.sizes, delta=share)
    environment = pinsker(0.0, tasks.hyper_kl, num_samples=tasks.n, delta=delta / 2)
    return MetaBound(tasks.risk, environment, tasks.mean(of_tasks - tasks.risks))


def _hoeffding(tasks: Pooled, confidence: jax.Array) -> MetaBound:
    environment = (tasks.hyper_kl + confidence + 1 / 8) / jnp.sqrt(tasks.n)
    task = ((tasks.total_kl + confidence) / tasks.n + 1 / 8) / jnp.sqrt(tasks.m)
    return MetaBound(tasks.risk, environment, task)
