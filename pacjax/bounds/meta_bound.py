"""What the bounds on the transfer risk have in common: `bound(observed, delta=) -> MetaBound`."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from pacjax.bounds.checks import require_unit_risk


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Observed:
    """What a bound needs to know about the observed tasks.

    The first three fields are `[tasks]`, or one number that stands for every task. Risks and KLs
    are averaged over the hyper-posterior.

    Attributes:
        empirical_risk: r_i, the posterior's mean loss on task i. Their mean is r.
        task_kl: K_i, KL(posterior || prior) of *one* task. Their sum over all n tasks is K_S.
        task_size: m_i. A bound that is stated for equal sizes takes the smallest as m.
        hyper_kl: K_H, KL(hyper-posterior || hyper-prior).
        num_tasks: n, by default the number of tasks listed. If they are only a minibatch of the
            n, the result is an estimate of the bound.
        weights: `[tasks]`, one for a real task and zero for one that only pads a batch.
    """

    empirical_risk: ArrayLike
    task_kl: ArrayLike
    task_size: ArrayLike
    hyper_kl: ArrayLike
    num_tasks: ArrayLike | None = None
    weights: ArrayLike | None = None


class MetaBound(NamedTuple):
    """A bound on the transfer risk, as the sum of three terms.

    Attributes:
        empirical: The risk measured on the observed tasks, times the bound's factor if it has one.
        environment: The price of having seen finitely many tasks.
        task: The price of having seen finitely many examples of each.
    """

    empirical: jax.Array
    environment: jax.Array
    task: jax.Array

    @property
    def value(self) -> jax.Array:
        """The bound, not clipped to 1."""
        return self.empirical + self.task + self.environment


class Pooled(NamedTuple):
    """An `Observed` as `[tasks]` arrays of floats, with the quantities that the papers pool."""

    risks: jax.Array
    kls: jax.Array
    sizes: jax.Array
    weights: jax.Array
    hyper_kl: jax.Array
    n: jax.Array

    def mean(self, values: jax.Array) -> jax.Array:
        """The mean over the real tasks."""
        return jnp.sum(jnp.where(self.weights > 0, values, 0) * self.weights) / self.weights.sum()

    @property
    def risk(self) -> jax.Array:
        """r."""
        return self.mean(self.risks)

    @property
    def total_kl(self) -> jax.Array:
        """K_H + K_S."""
        return self.hyper_kl + self.n * self.mean(self.kls)

    @property
    def m(self) -> jax.Array:
        """The smallest size. A mean of unequal sizes, even the harmonic one, would be invalid."""
        return jnp.where(self.weights > 0, self.sizes, jnp.inf).min()


def pool(observed: Observed, *, unit_loss: bool = True) -> Pooled:
    """Check the shapes and risks, and give tasks of weight zero values that harm no gradient."""
    weights = 1 if observed.weights is None else observed.weights
    *columns, weights = jnp.broadcast_arrays(
        *as_floats(observed.empirical_risk, observed.task_kl, observed.task_size, weights)
    )
    if weights.ndim > 1:
        raise ValueError(
            f"The tasks' values have shape {weights.shape}. Pass one for each task, and use "
            "jax.vmap for several bounds at once."
        )
    if weights.ndim == 0 and observed.num_tasks is None:
        raise ValueError("Single numbers do not say how many tasks there are. Pass num_tasks.")
    count = jnp.sum(weights > 0) if observed.num_tasks is None else observed.num_tasks
    risks, kls, sizes = (jnp.where(weights > 0, column, 1) for column in columns)
    if unit_loss:
        require_unit_risk(risks)
    return Pooled(risks, kls, sizes, weights, *as_floats(observed.hyper_kl, count))


def as_floats(*values: ArrayLike) -> tuple[jax.Array, ...]:
    """Floating-point arrays, so that a product of counts cannot overflow."""
    return tuple(jnp.asarray(value, float) for value in values)
