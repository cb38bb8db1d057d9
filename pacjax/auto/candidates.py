"""Fitting the planned members, and having each predict the training tasks."""

import dataclasses
import functools
import itertools
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import tqdm

from pacjax.auto import held_out, samples, settings
from pacjax.auto.member import training
from pacjax.auto.member.frame import Arrays, Layout, measure_frame
from pacjax.auto.member.priors import Prior
from pacjax.auto.roster import Plan
from pacjax.auto.views import VIEWS
from pacjax.auto.views.interface import View
from pacjax.data.task_set import Rows
from pacjax.inference.threads import num_threads

Item = TypeVar("Item")

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """A fitted member, and what its view reads from its prediction of each scored row."""

    plan: Plan
    member: Arrays
    opinions: np.ndarray


@dataclasses.dataclass(frozen=True)
class Problem:
    """What all members are fitted to and scored on.

    Attributes:
        x: The inputs of the fitted rows.
        offset: See `measure_frame`.
        stop: Set to end the members' threads early.
    """

    rows: Rows
    x: np.ndarray
    offset: np.ndarray
    layout: Layout
    samples: samples.Samples
    trials: list[held_out.Trial]
    num_steps: int
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)


def fit_all(
    generator: np.random.Generator, problem: Problem, plans: list[Plan], progress: bool | None
) -> list[Candidate]:
    """Side by side, in threads. A member that fails numerically is dropped, with a note."""
    with ThreadPoolExecutor(num_threads()) as threads:
        try:
            attempt = functools.partial(_attempt, problem)
            results = threads.map(attempt, generator.spawn(len(plans)), plans)
            hidden = None if progress is None else not progress
            bar = tqdm.tqdm(results, total=len(plans), unit="member", leave=False, disable=hidden)
            found = [candidate for candidate in bar if candidate]
        finally:
            problem.stop.set()
    if not found:
        raise FloatingPointError(
            "Every member of the default failed numerically. Check the rows for extreme values."
        )
    return found


def _attempt(problem: Problem, generator: np.random.Generator, plan: Plan) -> Candidate | None:
    try:
        with np.errstate(all="ignore"):
            candidate = _fit(problem, generator, plan)
            # It will be saved and used in float32.
            leaves = jax.tree.leaves((candidate.member, candidate.opinions))
            if not all(np.isfinite(np.float32(leaf)).all() for leaf in leaves):
                raise FloatingPointError("a value is not finite")
        return candidate
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        log.warning(f"The {plan.team} member failed numerically ({error}), and is left out.")
        return None


def _fit(problem: Problem, generator: np.random.Generator, plan: Plan) -> Candidate:
    rows, (fitted, scored, rest, num_folds) = problem.rows, problem.samples
    layout = problem.layout if plan.flexible else problem.layout.linear
    frame = measure_frame(generator, layout, problem.x, problem.offset, logarithms=plan.logarithms)
    prior, kind = Prior.of(layout, labels=plan.kind == "thresholds"), VIEWS[plan.kind]
    fixed = kind._replace(learn=lambda view, fits: view)

    def trained(kind: View, state: training.Training, num_steps: int) -> training.Training:
        steps = itertools.islice(training.steps(kind, prior, state), num_steps)
        return functools.reduce(lambda _, later: later, _until(problem, steps), state)

    state = training.start(kind, prior, plan.view, frame, [group.data(rows) for group in fitted])
    state = trained(kind if plan.robust else fixed, state, problem.num_steps)
    blocks, member = state.blocks, state.member(prior, state.blocks)
    if scored is not fitted:
        settled = functools.partial(training.settled, kind, member)
        blocks = [settled(group.data(rows)) for group in scored]
        further = (settled(group.data(rows)) for group in _until(problem, iter(rest)))
        member = state.member(prior, itertools.chain(blocks, further))

    opinions = []
    for fold, trials in itertools.groupby(problem.trials, lambda trial: trial.fold):
        stranger = member
        if num_folds > 1:
            others = (np.flatnonzero(group.tasks % num_folds != fold) for group in fitted)
            kept = [
                b.of(tasks) for b, tasks in zip(state.blocks, others, strict=True) if len(tasks)
            ]
            num_steps = min(problem.num_steps, settings.FOLD_STEPS)
            stranger = trained(fixed, state._replace(blocks=kept), num_steps).member(prior, blocks)
        for trial in _until(problem, trials):
            block = blocks[trial.group].of(trial.tasks)
            opinions += held_out.predict(kind, stranger, block, trial.episodes)
    return Candidate(plan, member, np.concatenate(opinions or [np.zeros(0)]))


def _until(problem: Problem, items: Iterator[Item]) -> Iterator[Item]:
    """Lets Ctrl-C end a thread, which it cannot do by itself."""
    for item in items:
        if problem.stop.is_set():
            raise CancelledError
        yield item
