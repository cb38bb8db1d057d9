"""Ding et al.'s (2021) bounds on the transfer risk, whose loss may be unbounded."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from pacjax.bounds.checks import require_delta
from pacjax.bounds.meta_bound import MetaBound, Observed, as_floats, pool
from pacjax.data.checks import require_positive
from pacjax.data.naming import stored_as


class Tail(NamedTuple):
    """A sub-gamma limit on a centred loss's log moment: psi(t) = v t^2 / (2 (1 - c t)).

    A loss in [a, b] has v = (b - a)^2 / 4 and c = 0, and a sub-Gaussian one has c = 0. The limit
    must hold for *every* hypothesis, task and prior, not on average over them.
    """

    variance: ArrayLike = 0.25
    scale: ArrayLike = 0.0

    def cost(self, t: ArrayLike) -> jax.Array:
        """psi(t) / t, which is infinite from c t = 1."""
        room = 1 - jnp.multiply(self.scale, t)
        return jnp.where(room > 0, self.variance * t / (2 * jnp.where(room > 0, room, 1)), jnp.inf)


@stored_as("ding")
def ding(
    observed: Observed,
    *,
    delta: ArrayLike,
    lam: ArrayLike,
    beta: ArrayLike,
    task_tail: Tail = Tail(),
    environment_tail: Tail = Tail(),
    shift: ArrayLike = 0.0,
) -> MetaBound:
    """Theorems 2, 3 and 4, for `lam` (lambda) and `beta` fixed before seeing the tasks.

        r + (K_H + ln(1 / delta)) / lambda + (n / lambda) psi_2(lambda / n) + shift
          + (K_H + K_S + ln(1 / delta)) / (n beta) + mean_i (m_i / beta) psi_1(beta / m_i)

    Theorem 2 fits each posterior on its whole task, and covers new tasks of like sizes. Theorem 3
    covers other sizes, with `shift` from `ding_shift`. Theorem 4 fits on a part of each task that
    was picked without looking, measures r on all of it, and covers new tasks of that part's size.

    Args:
        task_tail, environment_tail: psi_1, of an example's loss, and psi_2, of a task's risk. The
            defaults are those of a loss in [0, 1].

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    require_positive(lam=lam, beta=beta)
    tasks, confidence = pool(observed, unit_loss=False), -jnp.log(delta)
    environment = (tasks.hyper_kl + confidence) / lam + environment_tail.cost(lam / tasks.n)
    moments = tasks.mean(task_tail.cost(beta / tasks.sizes))
    task = (tasks.total_kl + confidence) / (tasks.n * beta) + moments
    return MetaBound(tasks.risk, environment + shift, task)


@stored_as("ding_corollary")
def ding_corollary(
    observed: Observed,
    *,
    delta: ArrayLike,
    lam: ArrayLike,
    beta: ArrayLike,
    shift: ArrayLike,
    mean_gap: ArrayLike,
    task_tail: Tail = Tail(),
    environment_tail: Tail = Tail(),
) -> MetaBound:
    """Corollary 5: `ding` with the smaller of `shift` and the hyper-posterior's `mean_gap`.

    That is the better of two bounds, so each gets delta / 2.

    Returns:
        A `MetaBound` of scalars, whose `value` bounds the transfer risk.
    """
    require_delta(delta)
    return ding(
        observed,
        delta=delta / 2,
        lam=lam,
        beta=beta,
        task_tail=task_tail,
        environment_tail=environment_tail,
        shift=jnp.minimum(shift, mean_gap),
    )


def ding_shift(risk_gaps: ArrayLike, weights: ArrayLike, *, lam: ArrayLike) -> jax.Array:
    """Theorem 3's `ln(E exp(lambda gap)) / lambda`, over a finite hyper-prior with these weights.

    A prior's gap is its transfer risk at the target size less that at the observed size. It needs
    the true environment, so this can be evaluated only in simulation.

    Returns:
        The scalar `shift` of `ding`, from `risk_gaps` and `weights` of `[priors]`.
    """
    require_positive(lam=lam)
    gaps, weights = as_floats(risk_gaps, weights)
    weights = weights / weights.sum()
    # Centring first keeps the digits that a small lambda would lose.
    mean = jnp.sum(weights * gaps)
    return mean + logsumexp(lam * (gaps - mean), b=weights) / lam


def ding_weight(*, num_tasks: ArrayLike, lam: ArrayLike, beta: ArrayLike) -> jax.Array:
    """tau = lambda / (lambda + n beta).

    With Gibbs posteriors, `ding` is least for the hyper-posterior ~ hyper-prior * exp(tau sum_i
    ln Z), which is PACOH's.

    Returns:
        tau, a scalar between 0 and 1.
    """
    require_positive(lam=lam, beta=beta)
    return 1 / (1 + jnp.asarray(num_tasks, float) * beta / lam)
