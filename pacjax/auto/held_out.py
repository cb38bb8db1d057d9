"""Predicting training tasks as new ones will be: from a few of their rows, and all other tasks.

Taking one task out of a member's shared weights is closed form, so no task is set aside.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from pacjax.auto import settings
from pacjax.auto.member import adapting, deviation, evidence, shared
from pacjax.auto.member.frame import Arrays
from pacjax.auto.samples import Samples
from pacjax.auto.stack.scored import Context, Scored
from pacjax.auto.views.interface import View
from pacjax.inference.factoring import host_whitener


class Episodes(NamedTuple):
    """Contexts of one size, and the rows to predict from each.

    Attributes:
        tasks: `[episodes, 1]`, places among a trial's tasks.
        context, query: `[episodes, rows]`, places in the task.
        scored: Which of the query's places are real rows.
    """

    size: int
    tasks: np.ndarray
    context: np.ndarray
    query: np.ndarray
    scored: np.ndarray

    def known(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The contexts' targets and mask, given those of a trial's tasks."""
        return y[self.tasks, self.context], np.full(self.context.shape, self.size > 0)


class Trial(NamedTuple):
    """The episodes of one fold's tasks in one group. `tasks` are their places in the group."""

    fold: int
    group: int
    tasks: np.ndarray
    episodes: list[Episodes]


def draw(generator: np.random.Generator, samples: Samples, ordered: bool) -> list[Trial]:
    """Contexts of every size, fold after fold: first rows if `ordered`, and else random ones."""
    trials = [
        Trial(fold, i, tasks, [])
        for fold in range(samples.num_folds)
        for i, group in enumerate(samples.scored)
        if len(tasks := np.flatnonzero(group.tasks % samples.num_folds == fold))
    ]
    sizes = np.concatenate([group.mask.sum(axis=1) for group in samples.scored])
    for size in settings.CONTEXT_SIZES:
        # The few longest tasks would not speak for the others.
        if (count := np.sum(sizes > size)) < max(len(sizes) / 5, min(len(sizes), 3)):
            break
        repeats = 1 if ordered or not size else int(np.clip(100 // count, 1, 5))
        width = math.ceil(settings.SCORED_ROWS / (count * repeats))
        for trial in trials:
            mask = samples.scored[trial.group].mask[trial.tasks]
            if len(tasks := np.flatnonzero(mask.sum(axis=1) > size).repeat(repeats)):
                turns = generator.random(mask[tasks].shape) + 2 * ~mask[tasks]
                turns[:, : size * ordered] = np.arange(-size * ordered, 0)
                order, tasks = np.argsort(turns, axis=1), tasks[:, None]
                context, query = order[:, : max(size, 1)], order[:, size : size + width]
                trial.episodes.append(Episodes(size, tasks, context, query, mask[tasks, query]))
    return trials


def scored_rows(y: np.ndarray, samples: Samples, trials: list[Trial]) -> Scored:
    """The rows that `predict` predicts, trial after trial, given all training targets."""
    parts, num_episodes = [], 0
    for trial in trials:
        places, _, tasks = (field[trial.tasks] for field in samples.scored[trial.group])
        for one in trial.episodes:
            known, mask = one.known(y[places])
            own, truth = np.nonzero(one.scored)[0], y[places[one.tasks, one.query]][one.scored]
            context = Context(*(field[own, 0] for field in Context.of(known, mask)))
            repeats = np.sum((known[own] == truth[:, None]) & mask[own], axis=1)
            parts.append((truth, context, repeats, tasks[one.tasks[own, 0]], num_episodes + own))
            num_episodes += len(known)
    return Scored.of(*jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts))


def predict(
    kind: View, member: Arrays, block: evidence.Block, episodes: list[Episodes]
) -> list[np.ndarray]:
    """What the view reads from the member's predictions of the scored rows of one trial."""
    prior, found = without_own_task(member, block), []
    for one in episodes:
        known, new = (
            jax.tree.map(lambda a, at=(one.tasks, places): a[at], prior)
            for places in (one.context, one.query)
        )
        adapted = adapting.adapt(kind, member, known, *one.known(block.y))
        found.append(adapting.read(kind, member, adapted, new)[one.scored])
    return found


def without_own_task(member: Arrays, block: evidence.Block) -> adapting.Prior:
    """The prior of each task's rows, had that task not gone into the shared weights."""
    params, frame = member["params"], member["frame"]
    piece, basis = evidence.whitened(params, frame, block), shared.basis(params, frame, block.rows)
    doubt = np.tensordot(basis, member["root"], 1)
    own = piece.root @ doubt
    # Woodbury's identity, with a margin for rounding where a task alone decides a weight.
    spared = (1 + 1e-9) * np.eye(block.mask.shape[1]) - own @ own.mT
    undo = host_whitener(spared)
    lost = doubt @ (undo @ own).mT
    residuals = undo @ (piece.values - piece.basis @ member["weights"])[..., None]
    mean = basis @ member["weights"] - (lost @ residuals)[..., 0]
    doubt = np.asarray(np.linalg.qr(np.concatenate([doubt, lost], axis=-1).mT, mode="r")).mT
    return adapting.Prior(mean, doubt, deviation.features(params, block.rows, mean))
