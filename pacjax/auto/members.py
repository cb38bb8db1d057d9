"""Fitting the members, and having each predict episodes."""

import dataclasses
import functools
import importlib
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tqdm

from pacjax import trees
from pacjax.auto import backtests, formulas, scoring, settings
from pacjax.auto.episodes import Batch
from pacjax.auto.formulas import Columns, Formula
from pacjax.auto.problem import Problem
from pacjax.auto.samples import Group, Samples
from pacjax.auto.stack.width import student_factor
from pacjax.inference.threads import num_threads
from pacjax.mixed import levels, parents, standardizing, training, unknowns
from pacjax.mixed import model as mixed
from pacjax.mixed.effects.interface import Sample
from pacjax.mixed.evidence import Block
from pacjax.mixed.priors import Arrays

Item = TypeVar("Item")
# The probability that a new task's noise is unlike that of training tasks.
_NOISIER = 0.25
_PASSES_FOR_LEVELS = 2

log = logging.getLogger(__name__)


class Member(NamedTuple):
    """A fitted model, and its prediction of each scored row; see `predicting.of_members`."""

    formula: Formula
    terms: list[mixed.Term]
    model: Arrays
    predictions: np.ndarray


class _Trained(NamedTuple):
    state: training.Training
    terms: list[mixed.Term]
    sample: Sample
    beliefs: levels.Beliefs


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
    has_hurdle: bool
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)

    def tasks(self, formula: Formula, group: Group) -> training.Tasks:
        found = self.problem.at(*group)
        return (
            found
            if formula.levels is None
            else found._replace(size=found.size * formula.levels[group.places])
        )

    @property
    def first_tasks(self) -> list[Group]:
        """Those that a leader is fitted to from the prior's mode. Levels need all of their rows."""
        return (not self.problem.pairs and self.samples.pilot) or self.samples.fitted

    def each(self, items: Iterable[Item]) -> Iterator[Item]:
        """Lets Ctrl-C end a thread, which it cannot do by itself."""
        for item in items:
            if self.stop.is_set():
                raise CancelledError
            yield item

    def trained(
        self, state: training.Training, num_steps: int, first: float, **how: bool
    ) -> training.Training:
        steps = itertools.islice(training.steps(state, first, **how), num_steps)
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
    # glibc hands each large array back to the system, and fetching it anew slows a fit by up to a
    # third. Once one of this size has been freed, it keeps the smaller ones.
    np.empty(2**25 - 2**16, np.uint8)
    x, y, size, *_ = problem.at(samples.places, np.ones(()), np.zeros(()))
    features = problem.roles.features(x, problem.rows.owners[samples.places])
    columns = Columns.of(
        problem.roles, features, x, y / size, problem.parents is not None, len(problem.rows.y)
    )
    has_hurdle = any(one.part == "presence" for one in wanted)
    work = _Work(problem, samples, batches, are_new, x, features, columns, has_hurdle)
    # Of the members that differ only in their links or tails, the others go on from the last.
    kinds = [
        (*one.likelihood, one.part, one.cut, one.pooled, one.flexible, one.levels is None)
        for one in wanted
    ]
    ranked = sorted(range(len(wanted)), key=lambda i: not wanted[i].robust)
    leaders = {kinds[i]: i for i in ranked}
    with ThreadPoolExecutor(num_threads()) as threads:
        try:
            generators, firsts, done = generator.spawn(len(wanted)), {}, {}

            def begin(step: Callable[..., Any], i: int, *more: Any) -> Future:
                return threads.submit(_guarded, step, work, wanted[i], generators[i], *more)

            for i in sorted(leaders.values(), key=lambda i: not wanted[i].flexible):
                firsts[kinds[i]] = begin(_trained, i, work.first_tasks)
            # The quick ones come first, while the others' leaders are still in training.
            for i in sorted(range(len(wanted)), key=lambda i: wanted[i].flexible):
                done[i] = begin(_member, i, firsts[kinds[i]], i == leaders[kinds[i]])
            # The stack needs it next, and a thread runs out of members before the others do.
            threads.submit(importlib.import_module, "scipy.optimize")
            hidden = None if progress is None else not progress
            bar = tqdm.tqdm(done, unit="member", leave=False, disable=hidden)
            found = {i: done[i].result() for i in bar}
            return usable([member for i in range(len(wanted)) if (member := found[i])])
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


def _guarded(step: Callable[..., Item], work: _Work, formula: Formula, *more: Any) -> Item | None:
    try:
        with np.errstate(all="ignore"):
            return step(work, formula, *more)
    except (FloatingPointError, np.linalg.LinAlgError) as error:
        log.warning(f"The {formula.team} member failed numerically ({error}), and is left out.")
        return None


def _member(
    work: _Work, formula: Formula, generator: np.random.Generator, first: Future, leads: bool
) -> Member | None:
    """Fitted and scored. `first` is the fit of its kind's leader to the `first_tasks`."""
    trained, fitted = first.result(), work.samples.fitted
    if not (leads and work.first_tasks is fitted):
        trained = _trained(work, formula, generator, fitted, trained)
    return trained and _scored(work, formula, trained)


def _trained(
    work: _Work,
    formula: Formula,
    generator: np.random.Generator,
    fitted: list[Group],
    led: _Trained | None = None,
) -> _Trained:
    (_, scored, rest, *_), num_steps = work.samples, work.problem.num_steps
    roles = work.problem.roles
    may_log = formula.logarithms & (work.columns.inputs != roles.time)
    x = work.x[:, work.columns.inputs]
    inputs = standardizing.measure(x, roles.origins, roles.num_levels > 1, may_log)
    inputs = standardizing.widened(inputs, work.x.shape[1])
    calendar = roles.calendar and roles.calendar.scaled(inputs["factor"][roles.time] or 1.0)
    terms = formulas.terms(formula, work.columns, calendar)
    sample = Sample(standardizing.standardized(inputs, work.x), _groups(work), generator)
    rule, tasks_of = (
        "heavy_tailed" if formula.levels is None else "proportional",
        functools.partial(work.tasks, formula),
    )
    parts = {"inputs": inputs, "likelihood": formula.likelihood, "departures": {rule: {}}}
    pairs = work.problem.pairs
    of_pairs = (
        term._replace(size=len(pairs[term.columns[0]].levels)) if term.name == "crossed" else term
        for term in terms
    )
    state = training.start(parts, [*of_pairs], sample, [*map(tasks_of, fitted)])
    beliefs, first = levels.Beliefs(pairs), training.FROM_MODE
    if led:
        state, first = state.near(led.state), training.FROM_FIT
        num_steps = math.ceil(num_steps * settings.FOLLOWING_SHARE)
    elif fitted is work.samples.pilot:
        num_steps = math.ceil(num_steps * (1 - settings.FOLLOWING_SHARE))
    for steps in (num_steps // 4, num_steps - num_steps // 4) if pairs else (num_steps,):
        state = work.trained(state, steps, first, learns_likelihood=formula.robust)
        for _ in range(_PASSES_FOR_LEVELS * bool(pairs)):
            tasks = map(tasks_of, work.each(scored + rest))
            beliefs = beliefs.updated(state.model(state.blocks), tasks)
            effects = beliefs.applied(state.fixed["effects"], to_pairs=True)
            state = state._replace(fixed=state.fixed | {"effects": effects})
    return _Trained(state, terms, sample, beliefs)


def _scored(work: _Work, formula: Formula, trained: _Trained) -> Member:
    (state, terms, sample, beliefs), roles = trained, work.problem.roles
    (fitted, scored, rest, num_folds, _), num_steps = work.samples, work.problem.num_steps
    state = state._replace(fixed=state.fixed | training.departures(state))
    blocks, model = state.blocks, state.model(state.blocks)
    if scored is not fitted:
        settled = functools.partial(training.settled, model)
        blocks = [settled(work.tasks(formula, group)) for group in scored]
        further = (settled(work.tasks(formula, group)) for group in work.each(rest))
        model = state.model(itertools.chain(blocks, further))

    found, refines = [], formula.robust or "student" not in formula.likelihood
    fold_steps, has_parents = min(num_steps, settings.FOLD_STEPS), work.problem.parents is not None
    must_forget = has_parents or not work.samples.pilot or _may_overfit(state)
    for (fold, origin), batches in itertools.groupby(work.batches, lambda b: (b.fold, b.origin)):
        forgetful, pooled = model, blocks
        if origin is not None or (num_folds > 1 and not work.are_new and must_forget):
            folds = num_folds if origin is None else backtests.NUM_FOLDS
            kept, pooled = (
                _before(work, origin, state.blocks, fitted),
                _before(work, origin, blocks, scored),
            )
            kept = _others(fold, folds, kept) if origin is None or has_parents else kept
            steps = fold_steps if origin is None else fold_steps // 2
            refitted = work.trained(
                state._replace(blocks=kept), steps, training.FROM_FIT, is_refit=True
            )
            forgetful = refitted.model(_others(fold, folds, pooled) if has_parents else pooled)
        posed = []
        for batch in work.each(batches):
            tasks = work.problem.at(batch.places, batch.mask, batch.numbers)
            if work.are_new or has_parents:
                prior = mixed.prior(forgetful, tasks.x)
            else:
                own, x = pooled[batch.group].take(batch.tasks), None if origin is None else tasks.x
                prior = training.without_own_task(forgetful, own, x)
            posed.append(scoring.Posed(batch, tasks, prior))
        found.append((forgetful, posed))
    more, model = unknowns.extended(_for_new_tasks(model, work), work.x, work.features, sample)
    model["effects"] = beliefs.applied(model["effects"], to_pairs=False)
    member = Member(formula, terms + more, model, scoring.predictions(found, roles.named, refines))
    # It will be saved and used in float32.
    if not all(np.isfinite(np.float32(leaf)).all() for leaf in trees.leaves(member[2:])):
        raise FloatingPointError("a value is not finite")
    return member


def _may_overfit(state: training.Training) -> bool:
    """Whether its parameters are many enough to flatter the tasks that they were fitted to."""
    sizes = np.concatenate([block.mask.sum(axis=1) for block in state.blocks])
    affordable = min(len(sizes), sizes.sum() / settings.ROWS_PER_PARAMETER)
    return len(sizes) < settings.AMPLE_TASKS or len(state.vector) > affordable


def _others(fold: int, num_folds: int, blocks: list[Block]) -> list[Block]:
    """Without the tasks of one fold."""
    kept = (np.flatnonzero(block.parents % num_folds != fold % num_folds) for block in blocks)
    return [block.take(ids) for block, ids in zip(blocks, kept, strict=True) if len(ids)]


def _before(work: _Work, origin: float | None, blocks: list, groups: list[Group]) -> list[Block]:
    """Without any row after a backtest's origin."""
    if origin is None:
        return blocks
    times, pairs = work.problem.rows.x[:, work.problem.roles.time], zip(blocks, groups, strict=True)
    return [b._replace(mask=b.mask & (times[group.places] < origin)) for b, group in pairs]


def _groups(work: _Work) -> np.ndarray:
    """Those of the roles, and one of its own for each further column."""
    groups = work.problem.roles.groups
    return np.r_[groups, np.arange(len(groups), work.x.shape[1])]


def _for_new_tasks(model: Arrays, work: _Work) -> Arrays:
    """Episodes cannot show tasks unlike the training ones, so this comes after them."""
    ((name, arrays),), problem = model["likelihood"].items(), work.problem
    # Among many zeros, any amount would pass for more noise, and a link would raise the mean.
    may_be_noisier = "contamination" in arrays and not (name == "student" and work.has_hurdle)
    more = {"contamination": _NOISIER} if may_be_noisier else {}
    if problem.parents is not None:
        # A few parents may happen to be alike.
        factor = student_factor(len(np.unique(problem.parents)))
        model = parents.widened(model, factor)
    return model | {"likelihood": {name: arrays | more}}
