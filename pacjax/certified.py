"""From tasks to a trained learner and its certificate, in one call."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from pacjax.certificates import Certificate, certify, certify_queries, checks
from pacjax.certificates.scoring import episode_losses
from pacjax.certificates.trial import group_labels
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet, split_tasks, summarize
from pacjax.data.ledger import ledger_of
from pacjax.data.sampling import host_generator
from pacjax.data.splitting import large_enough
from pacjax.data.task_set import require_task_set
from pacjax.losses import LossFunction
from pacjax.meta import gaussian_hyper_posterior
from pacjax.training import fit

HYPER_PRIOR_STDS = 0.003, 0.02, 0.1
HYPER_STEPS, HYPER_TASKS_PER_STEP = 400, 16
# A gradient through an inner loop is not always finite, and any hyper-posterior can be certified.
_HYPER_ADAM = optax.apply_if_finite(
    optax.adam(optax.cosine_decay_schedule(0.03, HYPER_STEPS)), 10**6
)


def fit_certified(
    key: jax.Array,
    learner: MetaLearner,
    tasks: TaskSet,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    *,
    shots: int | None = None,
    loss: LossFunction,
    delta: float = 0.05,
    ordered: bool = False,
    groups: ArrayLike | None = None,
    try_all_tasks: bool = False,
    assume_unseen: bool = False,
    mesh: Mesh | None = None,
    **options: Any,
) -> tuple[MetaLearner, Shared, Certificate]:
    """`fit` on a random part of the tasks, and `certify` on the others.

    Of n tasks or groups, min(2 n / 3, 14 sqrt(n)) certify, whatever their rows hold. Calling it
    again with other settings until the bound pleases makes the bound false.

    Args:
        shots, loss, delta, ordered, groups, assume_unseen: See `certify`.
        try_all_tasks: Also train on from there with all tasks, as `gaussian_hyper_posterior` does,
            and keep whichever parameters have the lowest bound. Half of `delta` pays for that.
        options: For `fit`, such as `tasks_per_step`.

    Returns:
        The learner, its trained `Shared`, and the `Certificate` of those parameters.

    >>> loss = pacjax.losses.tolerance(3.0)
    >>> learner, shared, certificate = pacjax.fit_certified(
    ...     key, learner, new_tasks, optimizer, 100, shots=2, loss=loss
    ... )
    >>> certificate.num_tasks, certificate.empirical_risk < certificate.bound < 1
    (33, True)
    """
    split_key, fit_key, certify_key, hyper_key = jax.random.split(key, 4)
    training, held_out, groups = _divide(split_key, tasks, groups)
    if try_all_tasks and groups is not None:
        raise ValueError("Groups are certified only if held out. Leave out try_all_tasks.")
    # All that `certify` would refuse is refused before the time goes into training.
    untrained = jax.jit(learner.init)(key, summarize(training))[0]._replace(
        seen=ledger_of(training)
    )
    checks.require_arguments(untrained, loss, delta)
    episodes = split_tasks(key, held_out, shots, ordered=ordered)
    episode_losses(key, learner, untrained, episodes[:1], loss, None)
    if not assume_unseen:
        checks.require_distinct(tasks)
        checks.require_unseen(held_out, untrained, "The model", "Keep shared rows in one task")
    if options.get("tasks_per_step"):
        options["tasks_per_step"] = min(options["tasks_per_step"], len(training))
    shared = fit(fit_key, learner, training, optimizer, num_steps, mesh=mesh, **options)[0].shared
    same: Any = {"loss": loss, "ordered": ordered, "assume_unseen": assume_unseen, "mesh": mesh}
    share = delta / 2 if try_all_tasks else delta
    held = certify(
        certify_key, learner, shared, held_out, shots, delta=share, groups=groups, **same
    )
    if not try_all_tasks:
        return learner, shared, held

    share /= len(HYPER_PRIOR_STDS)
    settings: Any = {
        "loss": loss,
        "support_size": shots,
        "num_tasks": len(episodes),
        "delta": share,
    }
    # Only `init` reads the deviation, so one compiled learner serves all of them.
    wrapped, others = gaussian_hyper_posterior(learner, shared, **settings), []
    fixed = ordered or tasks.query is not None
    tasks = (
        split_tasks(key, tasks, shots, ordered=ordered)
        if fixed
        else tasks[large_enough(tasks, shots)]
    )
    batch: Any = {"tasks_per_step": min(HYPER_TASKS_PER_STEP, len(tasks)), "mesh": mesh}
    batch["max_rows"] = options.get("max_rows")
    for std in HYPER_PRIOR_STDS:
        own = gaussian_hyper_posterior(learner, shared, hyper_prior_std=std, **settings)
        start, _ = own.init(key, summarize(training))
        state, _ = fit(hyper_key, wrapped, tasks, _HYPER_ADAM, HYPER_STEPS, start=start, **batch)
        found = certify_queries(
            certify_key, wrapped, state.shared, held_out, shots, delta=share, one_draw=True, **same
        )
        others.append(found)
    best = min(held, *others, key=lambda found: found.bound)
    bounds = {"held_out_bound": held.bound, "all_tasks_bound": min(c.bound for c in others)}
    best = dataclasses.replace(
        best,
        delta=float(delta),
        delta_spent=best.delta_spent | {"choice": delta - best.delta},
        method=f"{best.method}, the lowest of {1 + len(others)} that share delta",
        details=best.details | bounds,
    )
    return learner, best.shared or shared, best


def _divide(
    key: jax.Array, tasks: TaskSet, groups: ArrayLike | None
) -> tuple[TaskSet, TaskSet, Any]:
    """The tasks that train, those that certify, and the groups of those."""
    require_task_set(tasks)
    if tasks.origin is not None:
        raise ValueError(
            "These are episodes of one pool, which share its classes. Divide it with "
            "pacjax.split_classes, and call fit and certify on episodes of different parts."
        )
    labels = np.arange(len(tasks)) if groups is None else group_labels(groups, tasks, None)
    names, units = np.unique(labels, return_inverse=True)
    if len(names) < 2:
        raise ValueError("One task or group cannot both train and certify. Pass more of them.")
    # The bound's slack falls as 1 / sqrt(count), so of very many tasks a smaller share will do.
    count = min(2 * len(names) // 3, math.ceil(14 * math.sqrt(len(names))))
    certifies = host_generator(key).permutation(len(names))[units] < count
    return tasks[~certifies], tasks[certifies], None if groups is None else labels[certifies]
