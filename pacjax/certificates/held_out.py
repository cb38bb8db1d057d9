"""Certificates from held-out tasks, which hold for any learner."""

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from pacjax.certificates import checks, refuting
from pacjax.certificates.certificate import Certificate
from pacjax.certificates.covers import Cover
from pacjax.certificates.mean_bounds import clopper_pearson, held_out_kl
from pacjax.certificates.planning import more_to_halve_gap
from pacjax.certificates.scoring import episode_losses
from pacjax.certificates.trial import HELD_OUT, Trial, trial_of
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet, split_tasks
from pacjax.losses import LossFunction, as_loss

METHODS: dict[str, tuple[refuting.Test, str]] = {
    "auto": (refuting.by_either, "kl-or-betting"),
    "betting": (refuting.by_betting, "betting"),
    "kl": (refuting.by_kl, "kl"),
    "clopper_pearson": (refuting.by_binomial, "Clopper-Pearson"),
}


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
    groups: ArrayLike | None = None,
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
            loss. "auto" shares delta between kl and betting, by a rule that never looks at the
            losses. It equals kl if there is no loss at all, or with a `cover`.
        cover: Of the tasks, if they depend on each other; see `cover_window`.
        groups: A label for each task, such as a patient's hospital, for a claim about new groups.
            Each group then gives one loss, the mean over its tasks.
        assume_unseen: State that tasks like training or validation tasks, or like each other, are
            a coincidence, as happens with small tasks of discrete values.
        mesh: Spreads the tasks over its devices; see `predict_tasks`.

    Returns:
        A `Certificate`. Its `bound` is a float, and `print` states what it guarantees.

    Raises:
        ValueError: If the learner was trained, validated or calibrated on one of the tasks or on
            their pool, a task is there twice, or a loss lies outside [0, 1].

    >>> loss = pacjax.losses.tolerance(3.0)
    >>> certificate = pacjax.certify(key, learner, state.shared, new_tasks, 2, loss=loss)
    >>> certificate.num_tasks, certificate.empirical_risk < certificate.bound < 1
    (50, True)
    """
    checks.require_arguments(shared, loss, delta)
    checks.require_method(method, METHODS)
    if cover is not None and method not in ("auto", "kl"):
        raise ValueError(f'The {method} bound needs independent tasks. Use method="kl".')
    episodes = split_tasks(key, tasks, shots, ordered=ordered)
    chi = checks.cover_weight(cover, len(tasks), "tasks", len(tasks) - len(episodes))
    trial = trial_of(tasks, episodes, shots, ordered=ordered, chi=chi, groups=groups)
    if not assume_unseen:
        checks.require_unseen(tasks, shared, "The model", "Certify on tasks kept out of fit")
        checks.require_unseen_by_loss(tasks, loss, shared)
        checks.require_distinct(tasks, cover)
    # The claim is about `adapt` and `predict`, so they are scored, and no shortcut for them.
    learner = learner._replace(host_path=None)
    return certify_trial(key, learner, shared, trial, loss, delta, method, mesh)


def certify_trial(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    trial: Trial,
    loss: LossFunction,
    delta: float,
    method: str,
    mesh: Mesh | None = None,
) -> Certificate:
    """`certify`, once the arguments are checked and the tasks are split."""
    key, loss, chi = jax.random.fold_in(key, 1), as_loss(loss), trial.chi
    losses = trial.per_unit(episode_losses(key, learner, shared, trial.episodes, loss, mesh))
    method = method if chi is None else "kl"
    bound, (test, name) = _bound(method, losses, trial, delta), METHODS[method]
    return Certificate(
        **vars(trial.stating(HELD_OUT, predictor=loss.predictor).facts),
        bound=bound,
        empirical_risk=float(losses.mean()),
        delta=float(delta),
        delta_spent={"tasks": float(delta)},
        method=f"held-out {name} bound",
        quantity=f"{loss.description}, {trial.facts.setting},",
        details={} if chi is None else {"chi_tasks": chi},
        more_to_halve_gap=more_to_halve_gap(test, losses, bound, delta, chi or 1.0),
    )


def _bound(method: str, losses: np.ndarray, trial: Trial, delta: float) -> float:
    if method == "kl":
        return held_out_kl(losses.mean(), num_tasks=len(losses), delta=delta, chi=trial.chi or 1.0)
    if method != "clopper_pearson":
        return refuting.least_refuted(METHODS[method][0], losses, delta)
    query = trial.episodes.query
    assert query is not None
    if len(query.y) > len(losses) or not np.isin(losses, (0, 1)).all():
        raise ValueError(
            "Clopper-Pearson needs one query row for each task or group, and a loss of 0 or 1. "
            'Use method="betting".'
        )
    return clopper_pearson(int(losses.sum()), num_tasks=len(losses), delta=delta)
