"""Certificates from held-out tasks, which hold for any learner."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pacjax.certificates.certificate import Certificate
from pacjax.certificates.losses import Loss
from pacjax.certificates.mean_bounds import (
    clopper_pearson,
    held_out_betting,
    held_out_kl,
    require_unit_losses,
)
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet, split_tasks
from pacjax.data.checks import require_probability
from pacjax.data.fingerprints import find_seen
from pacjax.data.task import AnyArray
from pacjax.evaluation.metrics import per_task
from pacjax.evaluation.predicting import predict_tasks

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
    loss: Callable[[Any, AnyArray], AnyArray],
    delta: float = 0.05,
    method: str = "auto",
    ordered: bool = False,
    assume_unseen: bool = False,
) -> Certificate:
    """Bound a learner's expected loss on a new task, from tasks that it has never seen.

    Each task adapts on `shots` rows and is scored on the rest (see `split_tasks`), which gives one
    loss for each task. To report the best of G certificates, give each `delta / G`.

    Args:
        loss: `(prediction, y) ->` a value in [0, 1] for each row; see `pacjax.losses`.
        delta: The probability that the certificate is false.
        method: "betting", "kl", or "clopper_pearson" if each task has one query row and a 0-1
            loss. "auto" goes by the number of tasks alone: kl below 30, and betting from there.
        assume_unseen: State that tasks equal to training or validation tasks are a coincidence,
            as happens with small tasks of discrete values.

    Raises:
        ValueError: If the learner was trained or validated on one of the tasks, or a loss lies
            outside [0, 1].
    """
    require_probability(delta=delta)
    if method not in METHODS:
        raise ValueError(f"method={method!r}; choose from {', '.join(METHODS)}.")
    if not callable(loss):
        raise TypeError(f"loss={loss!r} is not a function. Try pacjax.losses.tolerance(0.5).")
    episodes = split_tasks(key, tasks, shots, ordered=ordered)
    assert episodes.query is not None
    if not assume_unseen:
        require_unseen(tasks, shared)
    prediction = predict_tasks(jax.random.fold_in(key, 1), learner, shared, episodes)
    of_rows = require_unit_losses(loss(prediction, episodes.query.y))
    if of_rows.shape not in (episodes.query.y.shape, episodes.query.y.shape[:1]):
        raise ValueError(
            f"The loss returned shape {of_rows.shape} for targets of shape "
            f"{episodes.query.y.shape}. Return one value for each row, not their mean."
        )
    losses = per_task(of_rows, episodes.query)
    if method == "auto":
        method = "betting" if len(losses) >= BETTING_FROM else "kl"
    return Certificate(
        bound=_bound(method, losses, episodes.query.largest, delta),
        empirical_risk=float(losses.mean()),
        num_tasks=len(losses),
        delta=float(delta),
        method=f"held-out {method.replace('clopper_pearson', 'Clopper-Pearson')} bound",
        quantity=_quantity(loss, shots, ordered, has_query=tasks.query is not None),
        assumptions=(
            "these tasks and new ones are drawn independently from one population",
            "these tasks played no part in training the model or in choosing it, the loss or the "
            "shots",
        ),
        num_left_out=len(tasks) - len(episodes),
    )


def require_unseen(tasks: TaskSet, shared: Shared) -> None:
    """Refuse tasks whose rows are exactly those of a training or validation task."""
    known = getattr(shared, "seen", None)
    seen = np.zeros(0) if known is None else find_seen(tasks, known)
    if len(seen):
        raise ValueError(
            f"The model was trained or validated on {len(seen)} of these {len(tasks)} tasks (the "
            f"first is task {seen[0]}), so they prove nothing about new ones. Certify on tasks "
            "kept out of fit, or pass assume_unseen=True if the equal rows are a coincidence."
        )


def _bound(method: str, losses: np.ndarray, most_queries: int, delta: float) -> float:
    if method == "betting":
        return held_out_betting(losses, delta=delta)
    if method == "kl":
        return held_out_kl(losses.mean(), num_tasks=len(losses), delta=delta)
    if most_queries > 1 or not np.isin(losses, (0, 1)).all():
        raise ValueError(
            "Clopper-Pearson needs one query row for each task and a loss of 0 or 1. "
            'Use method="betting".'
        )
    return clopper_pearson(int(losses.sum()), num_tasks=len(losses), delta=delta)


def _quantity(loss: object, shots: int | None, ordered: bool, has_query: bool) -> str:
    what = loss.description if isinstance(loss, Loss) else "the expected loss"
    if shots is None:
        rows = (
            "its context" if has_query else f"{'the first' if ordered else 'a random'} half of it"
        )
    else:
        rows = f"its first {shots} rows" if ordered else f"{shots} of its rows"
    return f"{what}, on a new task after adapting to {rows},"
