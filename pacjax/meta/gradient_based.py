"""Meta-learners that learn where gradient descent should start."""

import jax
import optax

from pacjax.base.interface import require_base
from pacjax.base.point_estimate import PointLearner
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.data import Data, Task, split_task
from pacjax.data.checks import require_count, require_positive
from pacjax.inference import minimize
from pacjax.meta.recipes import mean_of, recipe


@recorded
def maml(
    base: PointLearner,
    *,
    support_size: int | None = None,
    inner_steps: int = 3,
    inner_rate: float = 0.03,
) -> MetaLearner:
    """MAML (Finn et al., 2017): the query loss after a few gradient steps on the support set.

    Args:
        base: A network, from `pacjax.base.point`.
        support_size: The rows of a task to adapt on in training, by default half. The rest, at
            least one, are its query. Tasks that come with a query use their own split.
        inner_steps, inner_rate: The steps of gradient descent, on new tasks too.
    """
    require_base(base, PointLearner, "MAML", "point")
    require_count(support_size=support_size, inner_steps=inner_steps)
    require_positive(inner_rate=inner_rate)

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        def loss(key: jax.Array, weights: PyTree) -> jax.Array:
            return base.loss(particle.params, weights, data)

        optimizer = optax.sgd(particle.frozen["inner_rate"])
        return minimize(key, loss, particle.params["weights"], optimizer, inner_steps)

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        split_key, key = jax.random.split(key)
        support, query = split_task(split_key, task, support_size)
        return {"query_loss": base.loss(particle.params, adapt(key, particle, support), query)}

    return recipe(
        base,
        task_terms=task_terms,
        objective=mean_of("query_loss"),
        adapt=adapt,
        hyper={"inner_rate": inner_rate},
    )
