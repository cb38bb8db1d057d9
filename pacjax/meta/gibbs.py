"""PACOH, GOHP and PACMAML: Gibbs posteriors for tasks, and SVGD over priors.

With a term W_i for each of n tasks, all three approximate the hyper-posterior

    density(prior) ~ N(prior | 0, hyper_prior_std^2 I) exp(-mean(W_i) / xi),
    xi = 1 / lambda + 1 / (n beta),

and their objective is minus its logarithm. For tasks of unequal size, beta is the harmonic mean of
theirs. Particles have infinite KL from the hyper-prior, so the objective is no bound.
"""

import math

import jax
import optax

from pacjax.base.interface import GibbsLearner, require_base
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.data import Data, Summary, Task, split_task
from pacjax.data.checks import require_count
from pacjax.data.naming import stored_as
from pacjax.meta.recipes import positive, recipe


@stored_as("pacoh")
@recorded
def pacoh(
    base: GibbsLearner,
    *,
    num_particles: int = 1,
    temperature: float = 1.0,
    task_weight: float = 1.0,
    hyper_prior_std: float = 3.0,
    new_task_temperature: float | None = None,
) -> MetaLearner:
    """PACOH (Rothfuss et al., 2021), with W = -ln Z(task, prior) / beta.

    Args:
        base: `pacjax.base.gp()`, `bnn()` for PACOH-NN, or `first_order()` for Ding et al.'s form.
        num_particles: One gives the MAP prior, and more are moved by SVGD.
        temperature: beta / m, the weight of each row against the prior.
        task_weight: lambda / n, the weight of each task against the hyper-prior. `math.inf` gives
            Ding et al.'s experiments.
        hyper_prior_std: The hyper-prior's deviation, for every parameter of the prior.
        new_task_temperature: The weight of a new task's rows, by default `temperature`. The
            reference code's prior weight w is 1 / w here. With any other value than the default,
            new tasks get another base learner than the theorem's. Give one to make it sweepable.

    Returns:
        A `MetaLearner`, whose predictions mix those of its `num_particles` priors.

    >>> learner = pacjax.pacoh(pacjax.base.gp(), num_particles=10)
    """
    require_base(base, GibbsLearner, "PACOH", "gp", "bnn", "first_order")
    # Absent by default, as it is from models and checkpoints that were saved without it.
    apart = {} if new_task_temperature is None else {"new_task_temperature": new_task_temperature}

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        rows, per_row = task.rows, _temperature(base, particle, task)
        # Tasks that share their draws from the prior also share the work of making them.
        key = particle.frozen.get("step_key", key)
        log_partition, diagnostics = base.log_partition(key, particle.params, rows, per_row)
        return {"free_energy": -log_partition / (per_row * rows.size), **diagnostics}

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        per_row = particle.frozen["new_task_temperature" if apart else "temperature"]
        return base.adapt(key, particle.params, data, per_row)

    return recipe(
        base,
        task_terms=task_terms,
        objective=_hyper_posterior_energy,
        adapt=adapt,
        hyper=positive(
            temperature=temperature,
            task_weight=task_weight,
            hyper_prior_std=hyper_prior_std,
            **apart,
        ),
        num_particles=num_particles,
    )


@stored_as("gohp")
@recorded
def gohp(
    base: GibbsLearner,
    *,
    num_particles: int = 1,
    c1: float = 2.0,
    hyper_prior_std: float = 3.0,
    temperature: float = 1.0,
    new_task_temperature: float | None = None,
) -> MetaLearner:
    """The Gibbs optimal hyper-posterior (Guan & Lu, 2022, Corollary 2).

    It weights each task's ln Z by +1 / (1 + m (e - 1) / (e ln c1)), which makes it PACOH with
    beta = m and lambda / n = e ln(c1) / (e - 1). The other arguments are those of `pacoh`.
    The corollary is for both temperatures at 1.

    Returns:
        A `MetaLearner`, whose predictions mix those of its `num_particles` priors.

    >>> learner = pacjax.gohp(pacjax.base.bnn(), num_particles=5)
    """
    if not c1 > 1:
        raise ValueError(f"c1={c1!r}, but Catoni's constant must be above 1. The paper uses 2.")
    weight = math.e * math.log(c1) / (math.e - 1)
    return pacoh(
        base,
        num_particles=num_particles,
        temperature=temperature,
        task_weight=weight,
        hyper_prior_std=hyper_prior_std,
        new_task_temperature=new_task_temperature,
    )


@stored_as("pacmaml")
@recorded
def pacmaml(
    base: GibbsLearner,
    *,
    support_size: int | None = 5,
    num_particles: int = 1,
    temperature: float = 1.0,
    support_temperature: float = 1.0,
    task_weight: float = 1.0,
    hyper_prior_std: float = 3.0,
) -> MetaLearner:
    """PACMAML (Ding et al., 2021), for new tasks that are smaller than the observed ones.

    Q is fitted on a support set S' drawn from the task's rows S, and
    W = L(Q, S) + KL(Q || prior) / beta. That is exact for `pacjax.base.gp()`, and
    `pacjax.base.first_order()` gives their Algorithm 1, corrected. The other arguments are those
    of `pacoh`.

    Args:
        support_size: m', the number of rows that new tasks will have, or None for half of each
            task. Tasks that come with a query use their own split.
        support_temperature: alpha / m', the weight of each row when fitting Q, on new tasks too.

    Returns:
        A `MetaLearner`, whose predictions mix those of its `num_particles` priors.

    >>> learner = pacjax.pacmaml(pacjax.base.first_order(), support_size=5)
    """
    require_base(base, GibbsLearner, "PACMAML", "gp", "first_order")
    require_count(support_size=support_size)

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        split_key, key = jax.random.split(key)
        support, _ = split_task(split_key, task, support_size, min_query=0)
        per_row = particle.frozen["support_temperature"], _temperature(base, particle, task)
        value = base.support_objective(key, particle.params, support, task.rows, *per_row)
        return {"free_energy": value}

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        return base.adapt(key, particle.params, data, particle.frozen["support_temperature"])

    return recipe(
        base,
        task_terms=task_terms,
        objective=_hyper_posterior_energy,
        adapt=adapt,
        hyper=positive(
            temperature=temperature,
            support_temperature=support_temperature,
            task_weight=task_weight,
            hyper_prior_std=hyper_prior_std,
        ),
        num_particles=num_particles,
    )


def _temperature(base: GibbsLearner, particle: Shared, task: Task) -> jax.Array:
    """The weight of each row at hand. Those of a minibatch also stand for the rest of the task."""
    return particle.frozen["temperature"] * (task.size / task.rows.size if base.minibatches else 1)


def _hyper_posterior_energy(
    particle: Shared, terms: Terms, weights: jax.Array, summary: Summary
) -> jax.Array:
    hyper = particle.frozen
    beta = hyper["temperature"] * summary.harmonic_size
    xi = (1 / hyper["task_weight"] + 1 / beta) / summary.num_tasks
    penalty = optax.tree.norm(particle.params, squared=True) / (2 * hyper["hyper_prior_std"] ** 2)
    return task_mean(terms["free_energy"], weights) / xi + penalty
