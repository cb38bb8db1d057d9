"""Meta-learning by minimising a bound's formula over a prior and every task's posterior."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from pacjax.base.interface import require_base
from pacjax.base.variational import Diagonal, MeanFieldLearner, MeanFieldPosterior
from pacjax.bounds import Observed, guan_lu_catoni, kl_isotropic
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, Shared, Terms
from pacjax.data import Data, Summary, Task
from pacjax.data.checks import require_count, require_probability
from pacjax.data.inputs import take_rows
from pacjax.data.naming import stored_as
from pacjax.inference import minimize
from pacjax.inference.inner_loop import OptimizerOfRate, require_optimizer_of_rate
from pacjax.meta.offsets import offset_posterior
from pacjax.meta.recipes import positive, recipe


@stored_as("norm_regularizer")
def norm_regularizer(
    squared_distance: ArrayLike, *, dim: ArrayLike, posterior_std: ArrayLike, prior_std: ArrayLike
) -> jax.Array:
    """|theta|^2 / (2 prior_std^2), which published runs use in place of the hyper-level KL.

    It leaves out the terms that grow with the dimension, so it is no divergence.

    Returns:
        A scalar, for `mlap(hyper_kl=...)`.

    >>> learner = pacjax.mlap(pacjax.base.mean_field(), hyper_kl=pacjax.norm_regularizer)
    """
    return jnp.asarray(squared_distance) / (2 * jnp.square(prior_std))


@stored_as("mlap")
@recorded
def mlap(
    base: MeanFieldLearner,
    objective: Callable[..., Any] = guan_lu_catoni,
    *,
    delta: float = 0.1,
    hyper_kl: Callable[..., jax.Array] = kl_isotropic,
    hyper_prior_std: float = 2000.0,
    hyper_posterior_std: float = 1e-3,
    inner_steps: int = 100,
    inner_rate: float = 0.01,
    inner_optimizer: OptimizerOfRate = optax.adam,
    inner_batch_size: int | None = None,
) -> MetaLearner:
    """Bound minimisation: Guan & Lu's (2022) Algorithm 1, after Amit & Meir (2018).

    Each training task keeps its own posterior, trained together with the prior. `state.local`
    holds it as an offset from the prior: what all tasks need is then learned directly, and does
    not have to seep through their KL terms.

    A new task starts at the prior, and minimises the same objective as if it were the only task
    and the prior were given. For each published bound, that is its matching single-task bound.

    The training value is an objective, not a certificate: the posteriors are not those that a new
    task would get, the risks are estimates, and the loss may be unbounded.

    Args:
        base: A network, from `pacjax.base.mean_field`.
        objective: A meta-level formula of `pacjax.bounds`, a `functools.partial` of one, or your
            own `(bounds.Observed, delta=) -> scalar`.
        hyper_kl: The hyper-level divergence, or `norm_regularizer` to follow published runs.
        hyper_prior_std, hyper_posterior_std: kappa_P and kappa_Q.
        inner_steps, inner_rate, inner_optimizer: A new task's descent, whose rate decays to zero.
        inner_batch_size: The rows that each of those steps draws, by default all.

    Returns:
        A `MetaLearner` with `sample` and `kl`. It needs a `TaskSet`, not a stream.

    >>> learner = pacjax.mlap(pacjax.base.mean_field(), pacjax.bounds.guan_lu_kl)
    """
    require_base(base, MeanFieldLearner, "Bound minimisation", "mean_field")
    require_count(inner_steps=inner_steps, inner_batch_size=inner_batch_size)
    require_probability(delta=delta)
    require_optimizer_of_rate(inner_optimizer)
    if not callable(objective):
        raise TypeError(
            f"objective={objective!r} is no function. Try pacjax.bounds.guan_lu_catoni."
        )

    def value(terms: Terms, **rest: Any) -> jax.Array:
        result = objective(Observed(**terms, **rest), delta=delta)
        return getattr(result, "value", result)

    def task_terms(key: jax.Array, particle: Shared, local: Diagonal, task: Task) -> Terms:
        noise = particle.frozen["hyper_posterior_std"]
        posterior, kl = offset_posterior(particle.params["prior"], local, noise, task)
        return {
            "empirical_risk": base.risk(key, particle.params, posterior, task.rows),
            "task_kl": kl,
            "task_size": jnp.asarray(task.size, float),
        }

    def of_batch(particle: Shared, terms: Terms, weights: jax.Array, summary: Summary) -> jax.Array:
        prior = particle.params["prior"]
        divergence = hyper_kl(
            optax.tree.norm(prior, squared=True),
            dim=optax.tree.size(prior),
            posterior_std=particle.frozen["hyper_posterior_std"],
            prior_std=particle.frozen["hyper_prior_std"],
        )
        return value(terms, hyper_kl=divergence, num_tasks=summary.num_tasks, weights=weights)

    def adapt(key: jax.Array, particle: Shared, data: Data) -> MeanFieldPosterior:
        prior, size = particle.params["prior"], jnp.maximum(data.size, 1.0)

        def loss(key: jax.Array, weights: Diagonal) -> jax.Array:
            rows_key, key = jax.random.split(key)
            risk = base.risk(key, particle.params, weights, _draw(rows_key, data, inner_batch_size))
            terms = {"empirical_risk": risk, "task_kl": weights.kl(prior), "task_size": size}
            return value(terms, hyper_kl=0.0, num_tasks=1)

        fit_key, draw_key = jax.random.split(key)
        rate = optax.cosine_decay_schedule(particle.frozen["inner_rate"], inner_steps)
        weights = minimize(fit_key, loss, prior, inner_optimizer(rate), inner_steps)
        return MeanFieldPosterior(weights, draw_key)

    return recipe(
        base,
        task_terms=task_terms,
        objective=of_batch,
        adapt=adapt,
        hyper=positive(
            hyper_prior_std=hyper_prior_std,
            hyper_posterior_std=hyper_posterior_std,
            inner_rate=inner_rate,
        ),
        init_local=lambda params: optax.tree.zeros_like(params["prior"]),
    )


def _draw(key: jax.Array, data: Data, count: int | None) -> Data:
    """`count` real rows, drawn with replacement, or all rows if they are no more."""
    if count is None or jax.export.is_symbolic_dim(data.y.shape[0]) or count >= len(data.y):
        return data
    ranks = jax.random.randint(key, (count,), 0, jnp.maximum(data.size, 1))
    chosen = jnp.flatnonzero(data.real, size=len(data.y))[ranks]
    return Data(take_rows(data.x, chosen), data.y[chosen], data.real[chosen])
