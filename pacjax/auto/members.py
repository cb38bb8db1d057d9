"""Fitting the members, and having each predict episodes."""

import dataclasses
import functools
import itertools
import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import numpy as np
import tqdm

from pacjax.auto import formulas, predicting, settings
from pacjax.auto.episodes import Batch
from pacjax.auto.formulas import Columns, Formula
from pacjax.auto.problem import Problem
from pacjax.auto.samples import Group, Samples
from pacjax.inference.threads import num_threads
from pacjax.mixed import model as mixed
from pacjax.mixed import posterior, standardizing, training
from pacjax.mixed.effects.interface import Sample
from pacjax.mixed.priors import Arrays

Item = TypeVar("Item")

log = logging.getLogger(__name__)


class Member(NamedTuple):
    """A fitted model, and its prediction of each scored row; see `predicting.of_members`."""

    formula: Formula
    terms: list[mixed.Term]
    model: Arrays
    predictions: np.ndarray


@dataclasses.dataclass(frozen=True)
class _Work:
    """What all members are fitted to and scored on. `stop` is set to end their threads early."""

    problem: Problem
    samples: Samples
    batches: list[Batch]
    are_new: bool
    x: np.ndarray
    columns: Columns
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)

    def tasks(self, group: Group) -> training.Tasks:
        return self.problem.at(group.places, group.mask)

    def each(self, items: Iterable[Item]) -> Iterator[Item]:
        """Lets Ctrl-C end a thread, which it cannot do by itself."""
        for item in items:
            if self.stop.is_set():
                raise CancelledError
            yield item

    def trained(self, state: training.Training, num_steps: int, robust: bool) -> training.Training:
        steps = itertools.islice(training.steps(state, learns_likelihood=robust), num_steps)
        return functools.reduce(lambda _, later: later, self.each(steps), state)


def fit(
    generator: np.random.Generator,
    problem: Problem,
    wanted: list[Formula],
    samples: Samples,
    batches: list[Batch],
    *,
    are_new: bool,
    progress: bool | None,
) -> list[Member]:
    """Side by side, in threads. A member that fails numerically is dropped, with a note.

    Args:
        are_new: Whether the batches' tasks are outside the samples. If not, they are from
            `samples.scored`, and a member predicts each as if it had not seen it.
    """
    x, y, *_ = problem.at(samples.places, np.ones(()))
    work = _Work(problem, samples, batches, are_new, x, Columns.of(problem.roles, x, y))
    with ThreadPoolExecutor(num_threads()) as threads:
        try:
            attempt = functools.partial(_attempt, work)
            results = threads.map(attempt, generator.spawn(len(wanted)), wanted)
            hidden = None if progress is None else not progress
            bar = tqdm.tqdm(results, total=len(wanted), unit="member", leave=False, disable=hidden)
            found = [member for member in bar if member]
        finally:
            work.stop.set()
    require_some(found)
    return found


def require_some(members: list[Member]) -> None:
    """Refuse to go on without any."""
    if not members:
        raise FloatingPointError(
            "Every member of the default failed numerically. Check the rows for extreme values."
        )


def _attempt(work: _Work, generator: np.random.Generator, formula: Formula) -> Member | None:
    try:
        with np.errstate(all="ignore"):
            member = _fit(work, generator, formula)
            # It will be saved and used in float32.
            if not all(np.isfinite(np.float32(leaf)).all() for leaf in jax.tree.leaves(member[2:])):
                raise FloatingPointError("a value is not finite")
        return member
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        log.warning(f"The {formula.team} member failed numerically ({error}), and is left out.")
        return None


def _start(work: _Work, generator: np.random.Generator, formula: Formula) -> training.Training:
    roles = work.problem.roles
    may_log = formula.logarithms & (work.columns.inputs != roles.time)
    inputs = standardizing.measure(work.x, roles.origins, roles.num_levels > 1, may_log)
    sample = Sample(standardizing.standardized(inputs, work.x), roles.groups, generator)
    parts = {"inputs": inputs, "likelihood": formula.likelihood, "departures": {"gated": {}}}
    tasks = [*map(work.tasks, work.samples.fitted)]
    return training.start(parts, formulas.terms(formula, work.columns), sample, tasks)


def _fit(work: _Work, generator: np.random.Generator, formula: Formula) -> Member:
    (fitted, scored, rest, num_folds), num_steps = work.samples, work.problem.num_steps
    state = work.trained(_start(work, generator, formula), num_steps, formula.robust)
    blocks, model = state.blocks, state.model(state.blocks)
    if scored is not fitted:
        settled = functools.partial(training.settled, model)
        blocks = [settled(work.tasks(group)) for group in scored]
        further = (settled(work.tasks(group)) for group in work.each(rest))
        model = state.model(itertools.chain(blocks, further))

    found = []
    for fold, batches in itertools.groupby(work.batches, lambda batch: batch.fold):
        forgetful = model
        if num_folds > 1 and not work.are_new:
            others = (np.flatnonzero(group.tasks % num_folds != fold) for group in fitted)
            kept = [b.take(ids) for b, ids in zip(state.blocks, others, strict=True) if len(ids)]
            fold_steps = min(num_steps, settings.FOLD_STEPS)
            forgetful = work.trained(state._replace(blocks=kept), fold_steps, False).model(blocks)
        for batch in work.each(batches):
            tasks = work.problem.at(batch.places, np.ones(()))
            if work.are_new:
                prior = mixed.prior(model, tasks.x)
            else:
                prior = training.without_own_task(forgetful, blocks[batch.group].take(batch.tasks))
            found += _predictions(forgetful, prior, tasks, batch)
    return Member(formula, formulas.terms(formula, work.columns), model, np.concatenate(found))


def _predictions(
    model: Arrays, prior: mixed.Prior, tasks: training.Tasks, batch: Batch
) -> Iterator[np.ndarray]:
    """Of the scored rows, given the prior of all of the batch's rows."""
    rows = prior, tasks.y, jax.tree.map(lambda a: np.broadcast_to(a, tasks.y.shape), tasks.size)
    for one in batch.episodes:
        (known, y, size), (new, _, new_size) = (
            jax.tree.map(lambda a, at=(one.tasks, places): a[at], rows)
            for places in (one.context, one.query)
        )
        adapted = posterior.adapt([model], [known], y, size, one.mask)
        yield predicting.of_members([model], adapted, [new], new_size)[0][one.scored]
