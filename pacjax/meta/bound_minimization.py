"""Meta-learning by minimising a bound's formula over a prior and every task's posterior."""

import jax
import jax.numpy as jnp
import optax

from pacjax.base.interface import require_base
from pacjax.base.variational import Diagonal, MeanFieldLearner, MeanFieldPosterior
from pacjax.bounds import Observed, guan_lu_kl, kl_isotropic, refined_pinsker
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, Shared, Terms
from pacjax.data import Data, Summary, Task
from pacjax.data.checks import require_count, require_positive, require_probability
from pacjax.inference import minimize
from pacjax.meta.recipes import recipe


@recorded
def mlap(
    base: MeanFieldLearner,
    *,
    delta: float = 0.1,
    hyper_prior_std: float = 2000.0,
    hyper_posterior_std: float = 1e-3,
    inner_steps: int = 100,
    inner_rate: float = 0.01,
) -> MetaLearner:
    """Guan & Lu's Algorithm 1 (after Amit & Meir, 2018), on the formula of their kl-bound.

    Each training task keeps its own posterior, trained together with the prior. A new task starts
    at the prior and takes `inner_steps` Adam steps on the matching single-task formula.

    The training value is an objective, not a certificate: these losses are unbounded, and the
    posteriors are not those that a new task would get.
    """
    require_base(base, MeanFieldLearner, "Bound minimisation", "mean_field")
    require_count(inner_steps=inner_steps)
    require_probability(delta=delta)
    hyper = {
        "hyper_prior_std": hyper_prior_std,
        "hyper_posterior_std": hyper_posterior_std,
        "inner_rate": inner_rate,
    }
    require_positive(**hyper)

    def task_terms(key: jax.Array, particle: Shared, local: Diagonal, task: Task) -> Terms:
        return {
            "risk": base.risk(key, particle.params, local, task.rows),
            "kl": local.kl(particle.params["prior"], particle.frozen["hyper_posterior_std"]),
        }

    def objective(
        particle: Shared, terms: Terms, weights: jax.Array, summary: Summary
    ) -> jax.Array:
        prior = particle.params["prior"]
        hyper_kl = kl_isotropic(
            optax.tree.norm(prior, squared=True),
            dim=optax.tree.size(prior),
            posterior_std=particle.frozen["hyper_posterior_std"],
            prior_std=particle.frozen["hyper_prior_std"],
        )
        observed = Observed(
            empirical_risk=terms["risk"],
            task_kl=terms["kl"],
            task_size=summary.min_size,
            hyper_kl=hyper_kl,
            num_tasks=summary.num_tasks,
            weights=weights,
        )
        return guan_lu_kl(observed, delta=delta).value

    def adapt(key: jax.Array, particle: Shared, data: Data) -> MeanFieldPosterior:
        prior, size = particle.params["prior"], jnp.maximum(data.size, 1)

        def loss(key: jax.Array, weights: Diagonal) -> jax.Array:
            risk = base.risk(key, particle.params, weights, data)
            return refined_pinsker(risk, weights.kl(prior), num_samples=size, delta=delta)

        fit_key, draw_key = jax.random.split(key)
        rate = optax.cosine_decay_schedule(particle.frozen["inner_rate"], inner_steps)
        weights = minimize(fit_key, loss, prior, optax.adam(rate), inner_steps)
        return MeanFieldPosterior(weights, draw_key)

    return recipe(
        base,
        task_terms=task_terms,
        objective=objective,
        adapt=adapt,
        hyper={**hyper},
        init_local=lambda params: params["prior"],
    )
