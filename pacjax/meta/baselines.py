"""The baselines of Guan & Lu's (2022) regression table that have no hyper-prior."""

import jax
import jax.numpy as jnp
import optax

from pacjax.base import bnn, gp, kernels
from pacjax.base.interface import GibbsLearner, require_base
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.data import Data, Summary, Task
from pacjax.data.naming import stored_as
from pacjax.meta.recipes import mean_of, positive, recipe


@stored_as("marginal_likelihood")
@recorded
def marginal_likelihood(
    base: GibbsLearner = gp(kernel=kernels.squared_exponential()),
) -> MetaLearner:
    """The one prior that maximises the tasks' summed log marginal likelihood.

    Returns:
        A `MetaLearner` with one prior and no hyper-prior.

    >>> learner = pacjax.marginal_likelihood(pacjax.base.gp())
    """
    require_base(base, GibbsLearner, "Marginal likelihood", "gp")

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        log_partition, diagnostics = base.log_partition(
            key, particle.params, task.rows, jnp.ones(())
        )
        return {"loss": -log_partition, **diagnostics}

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        return base.adapt(key, particle.params, data, jnp.ones(()))

    return recipe(base, task_terms=task_terms, objective=mean_of("loss"), adapt=adapt)


@stored_as("plain_bnn")
@recorded
def plain_bnn(
    base: GibbsLearner = bnn(prior_std=0.3, num_draws=10),
    *,
    temperature: float = 1.0,
) -> MetaLearner:
    """A Bayesian network with the fixed prior N(0, prior_std^2 I), and no meta-learning.

    It takes nothing but the scaling from the training tasks, so `fit` it for zero steps.

    Returns:
        A `MetaLearner`, as a baseline.

    >>> learner = pacjax.plain_bnn(pacjax.base.bnn(prior_std=0.5))
    """
    require_base(base, GibbsLearner, "The plain BNN", "bnn")

    def init(key: jax.Array, summary: Summary) -> PyTree:
        return optax.tree.zeros_like(base.init(key, summary))

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        return base.adapt(key, particle.params, data, particle.frozen["temperature"])

    return recipe(
        base._replace(init=init),
        task_terms=lambda key, particle, local, task: {"loss": jnp.zeros(())},
        objective=mean_of("loss"),
        adapt=adapt,
        hyper=positive(temperature=temperature),
    )
