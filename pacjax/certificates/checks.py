"""What certificates refuse, with the route that does work."""

from collections.abc import Collection

import jax
import numpy as np

from pacjax.bounds.checks import require_delta
from pacjax.bounds.hyper_gaussian import HYPER_PRIOR, HyperPosterior, HyperPrior
from pacjax.certificates.covers import Cover
from pacjax.certificates.seen import Hashes, seen_in
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet
from pacjax.data.fingerprints import as_numbers
from pacjax.data.ledger import CLASSES, entries, extended, is_incomplete, ledger_of
from pacjax.data.task import AnyArray
from pacjax.losses import LossFunction, as_loss


def require_arguments(shared: Shared, loss: object, delta: float) -> None:
    """Check the arguments that all certificates have."""
    require_delta(delta)
    require_shared(shared)
    if not callable(loss):
        raise TypeError(f"loss={loss!r} is not a function. Try pacjax.losses.tolerance(0.5).")


def require_shared(shared: object) -> None:
    """Refuse anything but trained parameters."""
    if not isinstance(shared, Shared):
        raise TypeError(f"`shared` is a {type(shared).__name__}. Pass state.shared.")


def require_method(method: str, choices: Collection[str]) -> None:
    """Refuse an unknown inequality."""
    if method not in choices:
        raise ValueError(f"method={method!r}; choose from {', '.join(choices)}.")


def seen_by(shared: Shared) -> AnyArray:
    """The ledger of all that `shared` depends on, its hyper-prior's too."""
    own = np.zeros((0, 2), np.float32) if shared.seen is None else jax.device_get(shared.seen)
    if not isinstance(shared.params, HyperPosterior):
        return own
    return extended(own, seen_by(shared.frozen[HYPER_PRIOR].centre))


def require_unseen(tasks: TaskSet, shared: Shared, who: str, cure: str) -> None:
    """Refuse tasks that `shared` has seen, even cut short, and episodes of a pool that it saw."""
    known, new = seen_by(shared), ledger_of(tasks)
    seen = seen_in(known, new)
    by_rows, by_inputs = (
        np.isin(as_numbers(entries(new, CLASSES)), as_numbers(known)).reshape(-1, 2).T
    )
    classes = by_rows | by_inputs
    if classes.any():
        raise ValueError(
            f"{who} was trained or validated on episodes of {classes.sum():,} of this pool's "
            f"{len(classes):,} classes, or calibrated on them, so they prove nothing about new "
            "data. Divide the pool with pacjax.split_classes before training, or pass "
            "assume_unseen=True if the equal classes are a coincidence."
        )
    if seen.any():
        which = f"{seen.sum()} of these {len(tasks)} tasks (the first is task {seen.argmax()})"
        raise ValueError(
            f"{who} was trained or validated on {'this task' if len(tasks) == 1 else which}, or "
            f"calibrated there, which would make the guarantee false. {cure}, or pass "
            "assume_unseen=True if the equal rows are a coincidence."
        )
    if is_incomplete(known).any():
        raise ValueError(
            f"{who} was trained by a step that got other tasks than init did, and has no record of "
            "them. Pass assume_unseen=True if you know that these were not among them, or give "
            "init all training tasks."
        )


def require_unseen_by_loss(tasks: TaskSet, loss: LossFunction, shared: Shared) -> None:
    """`Calibrated.miss` depends on its calibration tasks, whichever parameters it is used with."""
    source = getattr(as_loss(loss).function, "calibrated_shared", shared)
    if source is not shared:
        require_unseen(tasks, source, "The model behind this loss", "Certify on other tasks")


def require_distinct(tasks: TaskSet, cover: Cover | None = None) -> None:
    """Refuse tasks that are there twice, unless a cover says how they depend on each other."""
    if cover is None and (again := Hashes.of_ledger(ledger_of(tasks)).repeats()).any():
        raise ValueError(
            f"{again.sum():,} of these {len(tasks):,} tasks repeat another of them (the first is "
            f"task {again.argmax()}), and would count as independent evidence. Keep each task "
            "once, or pass assume_unseen=True if that is a coincidence."
        )


def hyper_prior_of(
    shared: Shared, tasks: TaskSet, cover: Cover | None, assume_unseen: bool
) -> HyperPrior:
    """The hyper-prior, refused unless it exists and neither it nor its scaling saw the tasks."""
    if not isinstance(shared.params, HyperPosterior):
        raise ValueError(
            "These parameters are a point or particles, whose KL from any hyper-prior is infinite, "
            "so training tasks cannot certify them. Use pacjax.certify on held-out tasks, or train "
            "pacjax.gaussian_hyper_posterior around this learner."
        )
    hyper_prior: HyperPrior = shared.frozen[HYPER_PRIOR]
    if assume_unseen:
        return hyper_prior
    if hyper_prior.centre.seen is None:
        raise ValueError(
            "The hyper-prior's centre has no record of its training tasks. Take it from fit, or "
            "pass assume_unseen=True if neither it nor its scaling depends on these tasks."
        )
    cure = "Certify only on the tasks kept out of the centre's fit"
    require_unseen(tasks, hyper_prior.centre, "The hyper-prior, with its scaling,", cure)
    require_distinct(tasks, cover)
    return hyper_prior


def require_stochastic(learner: MetaLearner, route: str) -> None:
    """Refuse a learner whose posterior has no finite KL from its prior."""
    if learner.kl is None or learner.sample is None:
        raise ValueError(
            "This learner's posterior is a point or particles, whose KL from the prior is "
            f"infinite. Use a Gaussian-process or mean-field base learner, or {route}, which needs "
            "no KL of a task."
        )


def cover_weight(cover: Cover | None, size: int, what: str, num_left_out: int = 0) -> float | None:
    """The weight of a cover of exactly these variables, or None if they are independent."""
    if cover is None:
        return None
    if not isinstance(cover, Cover):
        raise TypeError(
            f"The cover is a {type(cover).__name__}. Build one with pacjax.certificates."
            "cover_groups, cover_window or cover_graph."
        )
    if cover.size != size:
        raise ValueError(f"The cover is of {cover.size:,} {what}, but there are {size:,}.")
    # A neighbour's size can tell about a task's loss, so those that remain may be no fair sample.
    if num_left_out:
        raise ValueError(
            f"{num_left_out} of the tasks are too small, and dependent tasks cannot be left out "
            "without changing how the others are distributed. Use fewer shots."
        )
    return cover.weight
