"""Settings of a base learner as continuous hyper-parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.data import Data, Summary, Task


def sweepable(build: Callable[..., MetaLearner], **settings: float) -> MetaLearner:
    """`build(**settings)`, with those settings in `shared.frozen`, where `sweep` can vary them.

    It suits numbers that enter training or adapting, such as `bnn`'s `prior_std` and `inner_rate`.
    Initial parameters and predictions always use the values given here, and counts cannot vary.
    To save a model, train `build(**best)`.

    >>> import pacjax
    >>> def build(prior_std):
    ...     return pacjax.gohp(pacjax.base.bnn(prior_std=prior_std))
    >>> learner = pacjax.sweepable(build, prior_std=0.1)
    """
    learner = build(**settings)

    def built(shared: Shared) -> MetaLearner:
        return build(**{name: shared.frozen[name] for name in settings})

    def init(key: jax.Array, summary: Summary) -> tuple[Shared, PyTree]:
        shared, local = learner.init(key, summary)
        values = {name: jnp.array(value, float) for name, value in settings.items()}
        return shared._replace(frozen=shared.frozen | values), local

    def task_terms(key: jax.Array, particle: Shared, local: PyTree, task: Task) -> Terms:
        return built(particle).task_terms(key, particle, local, task)

    def objective(particle: Shared, *others: Any) -> jax.Array:
        return built(particle).objective(particle, *others)

    def adapt(key: jax.Array, shared: Shared, data: Data) -> PyTree:
        return built(shared).adapt(key, shared, data)

    return learner._replace(
        init=init, task_terms=task_terms, objective=objective, adapt=adapt, config=None
    )
