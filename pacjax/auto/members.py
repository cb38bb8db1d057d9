"""Fitting the members, and having each predict episodes."""

import dataclasses
import functools
import itertools
import logging
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import tqdm

from pacjax import trees
from pacjax.auto import backtests, formulas, predicting, settings
from pacjax.auto.episodes import Batch
from pacjax.auto.formulas import Columns, Formula
from pacjax.auto.problem import Problem
from pacjax.auto.samples import Group, Samples
from pacjax.inference.threads import num_threads
from pacjax.mixed import model as mixed
from pacjax.mixed import posterior, standardizing, training, unknowns
from pacjax.mixed.effects.interface import Sample
from pacjax.mixed.priors import Arrays

Item = TypeVar("Item")
# The probability that a new task's noise is unlike that of training tasks.
_NOISIER = 0.2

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
    features: list[unknowns.Feature]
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
    features = problem.roles.features(x, problem.rows.owners[samples.places])
    columns = Columns.of(problem.roles, features, x, y)
    work = _Work(problem, samples, batches, are_new, x, features, columns)
    with ThreadPoolExecutor(num_threads()) as threads:
        try:
            attempt = functools.partial(_attempt, work)
            results = threads.map(attempt, generator.spawn(len(wanted)), wanted)
            hidden = None if progress is None else not progress
            bar = tqdm.tqdm(results, total=len(wanted), unit="member", leave=False, disable=hidden)
            return usable([member for member in bar if member])
        finally:
            work.stop.set()


def usable(members: list[Member]) -> list[Member]:
    """Without half a hurdle."""
    if not {"amount", "presence"} <= {one.formula.part for one in members}:
        members = [one for one in members if one.formula.part == "target"]
    if not members:
        raise FloatingPointError(
            "Every member of the default failed numerically. Check the rows for extreme values."
        )
    return members


def _attempt(work: _Work, generator: np.random.Generator, formula: Formula) -> Member | None:
    try:
        with np.errstate(all="ignore"):
            member = _fit(work, generator, formula)
            # It will be saved and used in float32.
            if not all(np.isfinite(np.float32(leaf)).all() for leaf in trees.leaves(member[2:])):
                raise FloatingPointError("a value is not finite")
        return member
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        log.warning(f"The {formula.team} member failed numerically ({error}), and is left out.")
        return None


def _fit(work: _Work, generator: np.random.Generator, formula: Formula) -> Member:
    (fitted, scored, rest, num_folds), num_steps = work.samples, work.problem.num_steps
    roles = work.problem.roles
    may_log = formula.logarithms & (work.columns.inputs != roles.time)
    x = work.x[:, work.columns.inputs]
    inputs = standardizing.measure(x, roles.origins, roles.num_levels > 1, may_log)
    inputs = standardizing.widened(inputs, work.x.shape[1])
    calendar = roles.calendar and roles.calendar.scaled(inputs["factor"][roles.time] or 1.0)
    terms = formulas.terms(formula, work.columns, calendar)
    sample = Sample(standardizing.standardized(inputs, work.x), _groups(work), generator)
    parts = {"inputs": inputs, "likelihood": formula.likelihood, "departures": {"heavy_tailed": {}}}
    state = training.start(parts, terms, sample, [*map(work.tasks, fitted)])
    state = work.trained(state, num_steps, formula.robust)
    state = state._replace(fixed=state.fixed | training.departures(state))
    blocks, model = state.blocks, state.model(state.blocks)
    if scored is not fitted:
        settled = functools.partial(training.settled, model)
        blocks = [settled(work.tasks(group)) for group in scored]
        further = (settled(work.tasks(group)) for group in work.each(rest))
        model = state.model(itertools.chain(blocks, further))

    found: list[np.ndarray] = []
    fold_steps = min(num_steps, settings.FOLD_STEPS)
    for (fold, origin), batches in itertools.groupby(work.batches, lambda b: (b.fold, b.origin)):
        forgetful = model
        if origin is not None:
            known = functools.partial(_known, work, fold, origin)
            earlier = state._replace(blocks=known(state.blocks, fitted))
            forgetful = work.trained(earlier, fold_steps // 2, False).model(known(blocks, scored))
        elif num_folds > 1 and not work.are_new:
            others = (np.flatnonzero(group.tasks % num_folds != fold) for group in fitted)
            kept = [b.take(ids) for b, ids in zip(state.blocks, others, strict=True) if len(ids)]
            forgetful = work.trained(state._replace(blocks=kept), fold_steps, False).model(blocks)
        for batch in work.each(batches):
            tasks = work.problem.at(batch.places, np.ones(()))
            if work.are_new or origin is not None:
                prior = mixed.prior(forgetful, tasks.x)
            else:
                prior = training.without_own_task(forgetful, blocks[batch.group].take(batch.tasks))
            found += _predictions(forgetful, prior, tasks, batch)
    more, model = unknowns.extended(_for_new_tasks(model), work.x, work.features, sample)
    return Member(formula, terms + more, model, np.concatenate(found))


def _known(work: _Work, fold: int, origin: float, blocks: list, groups: list[Group]) -> list:
    """The blocks without the series that a backtest sets aside, or any row after its origin."""
    times, found = work.problem.rows.x[:, work.problem.roles.time], []
    for block, group in zip(blocks, groups, strict=True):
        ids = np.flatnonzero(group.tasks % backtests.NUM_FOLDS != fold % backtests.NUM_FOLDS)
        if len(ids):
            found.append(block._replace(mask=block.mask & (times[group.places] < origin)).take(ids))
    return found


def _groups(work: _Work) -> np.ndarray:
    """Those of the roles, and one of its own for each further column."""
    groups = work.problem.roles.groups
    return np.r_[groups, np.arange(len(groups), work.x.shape[1])]


def _for_new_tasks(model: Arrays) -> Arrays:
    """Episodes cannot show tasks unlike the training ones, so this comes after them."""
    ((name, arrays),) = model["likelihood"].items()
    more = {"contamination": _NOISIER} if "contamination" in arrays else {}
    return model | {"likelihood": {name: arrays | more}}


def _predictions(
    model: Arrays, prior: mixed.Prior, tasks: training.Tasks, batch: Batch
) -> Iterator[np.ndarray]:
    """Of the scored rows, given the prior of all of the batch's rows."""
    rows = prior, tasks.y, trees.map(lambda a: np.broadcast_to(a, tasks.y.shape), tasks.size)
    for one in batch.episodes:
        (known, y, size), (new, _, new_size) = (
            trees.map(lambda a, at=(one.tasks, places): a[at], rows)
            for places in (one.context, one.query)
        )
        adapted = posterior.adapt([model], [known], y, size, one.mask)
        yield predicting.of_members([model], adapted, [new], new_size)[0][one.scored]
