"""Learners made from others: with more settings to sweep, or with intervals of another width."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.core.predictions import Regression
from pacjax.data import Data, Summary, Task
from pacjax.data.checks import require_positive
from pacjax.data.naming import stored_as
from pacjax.data.task import AnyArray


def sweepable(build: Callable[..., MetaLearner], **settings: float) -> MetaLearner:
    """`build(**settings)`, with those settings in `shared.frozen`, where `sweep` can vary them.

    It suits numbers that enter training or adapting, such as `bnn`'s `prior_std` and `inner_rate`.
    Initial parameters and predictions always use the values given here, and counts cannot vary.
    So do not sweep a setting that predictions also read, such as a kernel's `length_scale`.
    To save a model, train `build(**best)`.

    Returns:
        A `MetaLearner` whose `shared.frozen` has each of the settings.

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


@stored_as("rescaled")
@recorded
def rescaled(learner: MetaLearner, *, factor: float) -> MetaLearner:
    """`learner` with its predictive distributions stretched about their means by `factor`.

    It takes the same `shared`. Means, training and drawn hypotheses stay as they are.

    Returns:
        A `MetaLearner` that differs only in `predict`.

    >>> wider = pacjax.rescaled(learner, factor=1.2)
    """
    require_positive(factor=factor)

    def predict(posterior: PyTree, x: AnyArray) -> Regression:
        return stretched(learner.predict(posterior, x), factor)

    return learner._replace(predict=predict, tunable=False)


def stretched(prediction: Any, factor: float) -> Regression:
    """A mixture of Gaussians with the same mean, and `factor` times the deviation."""
    if type(prediction) is not Regression:
        raise TypeError(
            f"Only Gaussian predictions can be rescaled, and this is a {type(prediction).__name__}."
            " Use the learner itself."
        )
    centre = prediction.mean[..., None]
    return Regression(centre + factor * (prediction.means - centre), factor * prediction.stds)
