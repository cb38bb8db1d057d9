"""A Gaussian hyper-posterior around any trained learner, trained on the query-set bound."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.bounds import query_kl
from pacjax.bounds.hyper_gaussian import HYPER_PRIOR, HyperPosterior, HyperPrior
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.data import Data, Summary, Task, split_task
from pacjax.data.checks import require_count, require_positive, require_probability
from pacjax.data.ledger import PREFIXES, TASKS, entries, is_incomplete
from pacjax.data.naming import stored_as
from pacjax.data.task import AnyArray, zero_padding


@stored_as("gaussian_hyper_posterior")
@recorded
def gaussian_hyper_posterior(
    learner: MetaLearner,
    centre: Shared,
    *,
    loss: Callable[[Any, AnyArray], AnyArray],
    support_size: int | None = None,
    hyper_prior_std: float = 0.01,
    delta: float = 0.05,
    num_tasks: int | None = None,
) -> MetaLearner:
    """Give `learner`'s parameters a distribution, so that its training tasks can certify it.

    The hyper-prior is N(centre, hyper_prior_std^2 I). The hyper-posterior starts there, and `fit`
    moves its means and variances to lower the formula of `bounds.query_kl`. Each new task draws its
    own parameters. The scaling and every other setting stay those of `centre`.

    The training value uses a smoothed loss and one draw for each task, so it is no guarantee. Get
    one from `certificates.certify_queries` or `certify_nested`, on tasks that `centre` never saw.

    Args:
        learner: Any meta-learner, whose predictions are differentiable in its parameters.
        centre: `state.shared` of `learner`, fitted on a share of the tasks set aside beforehand.
        loss: The loss to be certified. One from `pacjax.losses` brings a smooth version to train
            on; your own must be differentiable, with values in [0, 1].
        support_size: The rows to adapt on, by default half. A task with a query keeps its split.
        hyper_prior_std: The optimiser's steps are in this unit.
        num_tasks: How many tasks will certify, by default as many as it trains on.

    Returns:
        A `MetaLearner` to `fit` on the remaining tasks, whose `adapt` draws parameters first.

    >>> loss = pacjax.losses.tolerance(1.0)
    >>> wrapped = pacjax.gaussian_hyper_posterior(learner, state.shared, loss=loss)
    """
    if not isinstance(centre, Shared):
        raise TypeError(f"`centre` is a {type(centre).__name__}. Pass state.shared.")
    require_count(0, support_size=support_size)
    require_count(num_tasks=num_tasks)
    require_positive(hyper_prior_std=hyper_prior_std)
    require_probability(delta=delta)
    smooth_loss = getattr(loss, "smooth", None) or loss
    if getattr(centre, "seen", None) is not None:
        # Checkpoints fix this array's shape, at an entry for each task.
        marks = np.asarray(centre.seen)[is_incomplete(centre.seen)]
        centre = centre._replace(
            seen=np.concatenate([entries(centre.seen, TASKS, PREFIXES), marks])
        )

    def init(key: jax.Array, summary: Summary) -> tuple[Shared, None]:
        # Nothing is read from `summary`: its moments have seen the certifying tasks.
        zeros = jnp.zeros((1, optax.tree.size(centre.params)))
        hyper_prior = HyperPrior(centre, jnp.array(hyper_prior_std, float))
        return Shared(HyperPosterior(zeros, zeros), {HYPER_PRIOR: hyper_prior}), None

    def adapt(key: jax.Array, shared: Shared, data: Data) -> PyTree:
        # A certificate for one draw hands back plain parameters, which are not drawn again.
        if isinstance(getattr(shared, "params", None), HyperPosterior):
            draw_key, key = jax.random.split(key)
            shared = shared.frozen[HYPER_PRIOR].at(shared.params.draw(draw_key))
        return learner.adapt(key, shared, data)

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        split_key, key = jax.random.split(key)
        support, query = split_task(split_key, task, support_size)
        x, y = (zero_padding(jnp.asarray(a), query.real) for a in (query.x, query.y))
        of_rows = smooth_loss(learner.predict(adapt(key, particle, support), x), y)
        if not jnp.issubdtype(of_rows.dtype, jnp.floating):
            raise ValueError(
                f"The loss returns {of_rows.dtype} values, which have no gradient. Pass one from "
                "pacjax.losses, or a smooth version of yours with values in [0, 1]."
            )
        return {"risk": query.average(of_rows.reshape(len(y), -1).mean(axis=1))}

    def objective(
        particle: Shared, terms: Terms, weights: jax.Array, summary: Summary
    ) -> jax.Array:
        return query_kl(
            task_mean(terms["risk"], weights),
            hyper_kl=particle.params.kl(),
            num_tasks=num_tasks or summary.num_tasks,
            delta=delta,
        ).value

    return learner._replace(
        init=init,
        task_terms=task_terms,
        objective=objective,
        precondition=optax.identity(),
        adapt=adapt,
        tunable=False,
    )
