"""Certificates from held-out tasks, which hold for any learner."""

import jax
import numpy as np
from jax.sharding import Mesh

from pacjax.certificates import checks, wording
from pacjax.certificates.certificate import Certificate
from pacjax.certificates.covers import Cover
from pacjax.certificates.mean_bounds import clopper_pearson, held_out_betting, held_out_kl
from pacjax.certificates.scoring import episode_losses
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet, split_tasks
from pacjax.losses import LossFunction

METHODS = ("auto", "betting", "kl", "clopper_pearson")
# With fewer tasks than this, mixing over stakes usually costs the betting bound more than it gains.
BETTING_FROM = 30


def certify(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    tasks: TaskSet,
    shots: int | None = None,
    *,
    loss: LossFunction,
    delta: float = 0.05,
    method: str = "auto",
    ordered: bool = False,
    cover: Cover | None = None,
    assume_unseen: bool = False,
    mesh: Mesh | None = None,
) -> Certificate:
    """Bound a learner's expected loss on a new task, from tasks that it has never seen.

    Each task adapts on `shots` rows and is scored on the rest (see `split_tasks`), which gives one
    loss for each task. To report the best of G certificates, give each `delta / G`.

    Args:
        loss: `(prediction, y) ->` a value in [0, 1] for each row; see `pacjax.losses`.
        delta: The probability that the certificate is false.
        method: "betting", "kl", or "clopper_pearson" if each task has one query row and a 0-1
            loss. "auto" never looks at the losses: it is kl below 30 tasks or with a `cover`, and
            otherwise betting.
        cover: Of the tasks, if they depend on each other; see `cover_groups`.
        assume_unseen: State that tasks equal to training or validation tasks are a coincidence,
            as happens with small tasks of discrete values.
        mesh: Spreads the tasks over its devices; see `predict_tasks`.

    Raises:
        ValueError: If the learner was trained or validated on one of the tasks, or a loss lies
            outside [0, 1].
    """
    checks.require_arguments(shared, loss, delta)
    checks.require_method(method, METHODS)
    if cover is not None and method not in ("auto", "kl"):
        raise ValueError(f'The {method} bound needs independent tasks. Use method="kl".')
    episodes = split_tasks(key, tasks, shots, ordered=ordered)
    num_left_out = len(tasks) - len(episodes)
    chi = checks.cover_weight(cover, len(tasks), "tasks", num_left_out)
    if not assume_unseen:
        checks.require_unseen(tasks, shared, "The model", "Certify on tasks kept out of fit")
    losses = episode_losses(jax.random.fold_in(key, 1), learner, shared, episodes, loss, mesh)
    if method == "auto":
        method = "betting" if len(losses) >= BETTING_FROM and cover is None else "kl"
    return Certificate(
        bound=_bound(method, losses, episodes, chi, delta),
        empirical_risk=float(losses.mean()),
        num_tasks=len(losses),
        delta=float(delta),
        delta_spent={"tasks": float(delta)},
        method=f"held-out {method.replace('clopper_pearson', 'Clopper-Pearson')} bound",
        quantity=f"{wording.of_loss(loss)}, {wording.new_task(tasks, shots, ordered)},",
        assumptions=(
            wording.population(cover),
            "these tasks played no part in training the model or in choosing it, the loss or the "
            "shots",
        ),
        details={} if chi is None else {"chi_tasks": chi},
        num_left_out=num_left_out,
    )


def _bound(
    method: str, losses: np.ndarray, episodes: TaskSet, chi: float | None, delta: float
) -> float:
    if method == "betting":
        return held_out_betting(losses, delta=delta)
    if method == "kl":
        return held_out_kl(losses.mean(), num_tasks=len(losses), delta=delta, chi=chi or 1.0)
    assert episodes.query is not None
    if episodes.query.largest > 1 or not np.isin(losses, (0, 1)).all():
        raise ValueError(
            "Clopper-Pearson needs one query row for each task and a loss of 0 or 1. "
            'Use method="betting".'
        )
    return clopper_pearson(int(losses.sum()), num_tasks=len(losses), delta=delta)
