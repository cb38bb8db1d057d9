"""Training the default, and cross-validating it. Both fit members, and stack them on episodes."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import tqdm

import pacjax
from pacjax import trees
from pacjax.auto import backtests, episodes, formulas, members, packing, samples, settings
from pacjax.auto.learner import stacked_model
from pacjax.auto.members import Member
from pacjax.auto.outlook import Outlook
from pacjax.auto.problem import Problem
from pacjax.auto.roles import likely_times
from pacjax.auto.stack import labels, numbers, stacked
from pacjax.auto.stack.scored import Scored
from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Prediction
from pacjax.data import Summary, TaskSet, summarize
from pacjax.data.ledger import ledger_of
from pacjax.data.sampling import host_generator
from pacjax.deferred import jax, optax
from pacjax.inference.threads import one_blas_thread
from pacjax.mixed.priors import Arrays

log = logging.getLogger(__name__)


class Fitted(NamedTuple):
    """A trained default, in NumPy's arrays, and what to expect of it."""

    learner: MetaLearner
    shared: Shared
    summary: Summary
    outlook: Outlook


def fit_auto(
    key: jax.Array,
    tasks: TaskSet,
    *,
    kind: Literal["regression", "classification"] = "regression",
    ordered: bool = False,
    family: str = "auto",
    num_steps: int | None = None,
    progress: bool | None = None,
) -> tuple[MetaLearner, pacjax.State]:
    """Fit the default for one target, as `pacjax fit` does. It needs no tuning.

    It fits several mixed models, from linear to flexible, and has each predict the training tasks
    as if they were new. Those predictions decide the models' weights and the intervals' width.
    What to expect on new tasks is logged to the logger "pacjax", with a warning if that is little.

    Args:
        tasks: With rows of up to 2,000 inputs. Neighbouring columns that sum to one are taken
            for the levels of one category.
        kind: Whether targets are numbers, or labels from 0 up of 2 to 50 classes. It is never
            guessed, since whole numbers can be either.
        ordered: State that each task's rows are in time order, and that later rows will be
            predicted from earlier ones. A column that rises within tasks is taken for the time.
        family: Of a numeric target: "normal", "student", "positive", "count", "share", "hurdle"
            or "ordinal". By default the data decide.
        num_steps: For a model, in place of 22. One that starts from another takes a third.
        progress: See `fit`.

    Returns:
        The learner and its state, for `adapt`, `evaluate`, `certify` and `save`.

    >>> default, fitted = pacjax.fit_auto(key, tasks)
    >>> split = pacjax.split_tasks(key, new_tasks, 2)
    >>> pacjax.predict_tasks(key, default, fitted.shared, split).std.shape
    (150,)
    """
    problem = Problem.of(
        tasks, None, kind=kind, ordered=ordered, family=family, num_steps=num_steps
    )
    learner, shared, summary, outlook = fit(key, problem, tasks, progress)
    log.info(outlook)
    return learner, _state(key, learner, shared, summary)


def fit(key: jax.Array, problem: Problem, tasks: TaskSet, progress: bool | None = None) -> Fitted:
    """The default of a problem. `tasks` are those that it was made of."""
    generator, rows = host_generator(key), problem.rows
    with one_blas_thread():
        time, calendar, batches = problem.roles.time, problem.roles.calendar, []
        kinds: dict[str, Any] = {"are_series": bool(calendar), "parents": problem.parents}
        drawn = samples.draw(generator, rows, np.flatnonzero(rows.sizes), **kinds)
        if calendar:
            batches = backtests.draw(
                rows, rows.x[:, time], calendar, drawn, problem.parents is not None
            )
        design = "backtests" if batches else "left out" if problem.parents is None else "folds"
        if not batches:
            sizes, times = episodes.usual_sizes(drawn.scored), likely_times(problem.roles, rows)
            parts = drawn.scored, drawn.num_folds, sizes, problem.ordered, times
            batches = episodes.draw(generator, *parts)
        if problem.parents is not None:
            batches = [batch.in_new_parents_too() for batch in batches]
        scored = episodes.scored_rows(rows, batches, problem.roles)
        wanted = formulas.of(problem, drawn.places)
        found = members.fit(
            generator, problem, wanted, drawn, batches, are_new=False, progress=progress
        )
        everyone = np.ones(len(rows.sizes), bool)
        family, stack, kept = _stack(generator, problem, found, scored, everyone, design)
        found = [*itertools.compress(found, kept)]
        outlook = Outlook.of(family, stack, found, scored, problem)
    if outlook.warning:
        log.warning(outlook.warning)
    tasks = trees.to_numpy(tasks)
    summary = summarize(tasks)
    models = [(one.terms, one.model) for one in found]
    layout, shared = packing.pack(models, stack, problem.roles.named, problem.ordered, summary)
    learner, shared = stacked_model(**layout._asdict()), shared._replace(seen=ledger_of(tasks))
    return Fitted(learner, shared, summary, outlook)


def cross_predict(
    key: jax.Array, problem: Problem, fold_of: np.ndarray, batches: list[episodes.Batch]
) -> Iterator[Prediction]:
    """Of each fold's episodes, by a model of the other folds' tasks. Some contexts must be empty.

    A fold's members are fitted afresh. Its stack needs episodes of the other folds that are
    predicted as new, and the cross-validation makes just those, so the stack is fitted to them.

    Args:
        fold_of: Each task's fold.
    """
    generator, rows = host_generator(key), problem.rows
    scored = episodes.scored_rows(rows, batches, problem.roles)
    row_folds, step = fold_of[scored.task], len(rows.y) // settings.FITTED_ROWS + 1
    wanted, folds = formulas.of(problem, np.arange(0, len(rows.y), step)), np.unique(row_folds)
    by_formula: dict[int, list[Member]] = {id(formula): [] for formula in wanted}
    with one_blas_thread():
        for fold in tqdm.tqdm(folds, unit="fold", leave=False, disable=None):
            others = np.flatnonzero(fold_of != fold)
            drawn = samples.draw(
                generator, rows, others, settings.FOLD_FITTED_ROWS, parents=problem.parents
            )
            own = [batch for batch in batches if batch.fold == fold]
            fitted = members.fit(
                generator, problem, wanted, drawn, own, are_new=True, progress=False
            )
            for one in fitted:
                by_formula[id(one.formula)].append(one)
    # A member that failed in one fold is left out of all.
    found = [
        parts[0]._replace(predictions=np.concatenate([one.predictions for one in parts]))
        for parts in by_formula.values()
        if len(parts) == len(folds)
    ]
    found = members.usable(found)
    for fold in folds:
        with one_blas_thread():
            _, stack, kept = _stack(generator, problem, found, scored, fold_of != fold, "folds")
        own = row_folds == fold
        yield stacked.predict(stack, _together(found)[own][:, kept], scored.take(own).context)


def _stack(
    generator: np.random.Generator,
    problem: Problem,
    found: list[Member],
    scored: Scored,
    is_known: np.ndarray,
    design: str,
) -> tuple[str, Arrays, np.ndarray]:
    """From the tasks that are known: the family, the stack's arrays, and the members it keeps."""
    rows, wanted = problem.rows, is_known[scored.task] & ~scored.is_extra
    predictions, scored = _together(found)[wanted], scored.take(wanted)
    if problem.num_classes:
        teams = np.unique([one.formula.team for one in found], return_inverse=True)[1]
        stack = labels.fit(predictions, teams, scored, np.array([o.formula.pooled for o in found]))
        return "labels", stack, np.ones(len(found), bool)
    parts, known = np.array([one.formula.part for one in found]), is_known[rows.owners]
    targets = rows.y[known].astype(float), problem.sizes[known]
    about = *targets, np.sum(is_known & (rows.sizes > 0)), problem.family, problem.ordered
    num_judged = settings.JUDGED_ROWS if is_known.all() else settings.FOLD_JUDGED_ROWS
    step = problem.roles.calendar.step if problem.roles.calendar else 0.0
    training = numbers.Training(
        predictions,
        parts,
        np.array([one.formula.power for one in found]),
        scored,
        *about,
        design,
        step,
        problem.only_rises,
        problem.size_role,
    )
    return numbers.fit(generator, training, num_judged)


def _together(found: list[Member]) -> np.ndarray:
    return np.stack([one.predictions for one in found], axis=1)


def _state(key: jax.Array, learner: MetaLearner, shared: Shared, summary: Summary) -> pacjax.State:
    """As if at the start of a run of Adam, so that `fit` can go on from it. Nothing is compiled."""
    from pacjax.training.step import begin

    start = functools.partial(begin, learner, optax.adam(lambda step: 0.0))
    state = trees.map(lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(start, key, summary))
    bits = host_generator(key).integers(2**32, size=state.key.shape, dtype=np.uint32)
    return jax.device_put(state._replace(key=bits, shared=shared, summary=summary))
