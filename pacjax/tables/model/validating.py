"""Cross-validation by task, from one table."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from pacjax.auto import backtests, episodes, samples
from pacjax.auto.problem import is_constant_within_tasks
from pacjax.auto.roles import likely_times
from pacjax.auto.settings import CONTEXT_SIZES
from pacjax.data import TaskSet
from pacjax.data.checks import require_count
from pacjax.data.keys import key_of
from pacjax.data.thinning import MAX_CONTEXT_ROWS
from pacjax.data.wording import counted
from pacjax.storage.atomic import Path
from pacjax.tables import model as parts
from pacjax.tables.files.dialect import Reading
from pacjax.tables.files.keywords import dialect_of
from pacjax.tables.files.reading import Source, file_of
from pacjax.tables.model.backtesting import backtest
from pacjax.tables.model.fitting import read_training
from pacjax.tables.model.forecasting import require_horizon
from pacjax.tables.model.trainers import Training
from pacjax.tables.model.validation import Outcomes, Validation

# Of the tasks, and of the rows that are predicted, for each size of context.
_MOST_TASKS, _MOST_ROWS = 1_000, 3_000

log = logging.getLogger(__name__)


def validate(
    table: Source,
    *,
    task: str,
    target: str,
    shots: Sequence[int] | int | None = None,
    folds: int = 5,
    horizon: int | None = None,
    report: Path | None = None,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    order_by: str | None = None,
    season: float | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    within: str | None = None,
    kind: str | None = None,
    method: str = "auto",
    family: str = "auto",
    num_steps: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    **reading: Unpack[Reading],
) -> Validation:
    """Estimate how well `fit` would do on new tasks, beside simple baselines.

    The tasks are dealt into folds. Each task is predicted from a few of its own rows, by a model
    of the other folds. The other arguments are those of `fit`. With `within`, a fold holds whole
    parents.

    Args:
        shots: The sizes of context to try. By default, from 0 up to what most tasks allow.
        folds: How many. With fewer tasks than that, each is a fold.
        horizon: Backtest forecasts of this many steps. Each fold then has an origin in time, and
            its model sees no later row. A table that is ordered by dates, or has a `season`, is
            validated so if its tasks overlap in time: by default for its shortest cycle, held to
            8 to 28 steps.
        report: An HTML file to write the results to, with plots.
    """
    require_count(0, seed=seed)
    require_count(2, folds=folds)
    wanted = [] if shots is None else sorted(set(np.ravel(shots).tolist()))
    for size in wanted:
        require_count(0, shots=size)
    if report is not None:
        parts.report.require_report(report, file_of(table))
    roles = task, target, features, exclude, categorical, order_by, kind
    given = {"season": season, "exposure": exposure, "trials": trials, "weights": weights}
    options = given | {"within": within, "num_steps": num_steps, "learning_rate": learning_rate}
    training = read_training(table, *roles, method, family, options, dialect_of(validate, reading))
    schema, tasks, sizes = training.schema, training.tasks, training.grouped.sizes
    if horizon is not None:
        require_horizon(horizon, schema)
    if not wanted and is_constant_within_tasks(tasks.data):
        log.info("Each task has one target in all of its rows, so contexts are not tried.")
        wanted = [0]
    folds = min(folds, len(sizes) if training.parents is None else training.parents.max() + 1)
    _require_enough(sizes, max(wanted, default=0), folds)
    rows, time = training.tasks.data, schema.roles.time
    if horizon or (schema.calendar and backtests.run_side_by_side(rows, rows.x[:, time])):
        result = backtest(training, horizon, wanted, folds, seed)
    else:
        result = _cross_validate(training, wanted, folds, seed)
    if report is not None:
        parts.report.write_report(report, result)
    return result


def _cross_validate(training: Training, wanted: list[int], folds: int, seed: int) -> Validation:
    schema, rows, sizes = training.schema, training.tasks.data, training.grouped.sizes
    wanted = wanted or [size for size in CONTEXT_SIZES if np.sum(sizes > size) >= len(sizes) / 2]
    generator = np.random.default_rng(seed)
    order, numbers = samples.shuffled(generator, rows, np.arange(len(sizes)), training.parents)
    fold_of, chosen = numbers[np.argsort(order)] % folds, _scored_tasks(sizes[order], wanted)
    most = max(samples.most_scored(len(chosen)), 2 * wanted[-1])
    groups = samples.grouped(generator, rows, order[chosen], numbers[chosen], most)
    ordered, tried = schema.order_by is not None, sorted({0, *wanted})
    times = likely_times(schema.roles, rows)
    batches = episodes.draw(generator, groups, folds, tried, ordered, times, _MOST_ROWS)
    batches = [batch.in_new_parents_too() if schema.within else batch for batch in batches]
    found = training.trainer.cross_predict(key_of(seed), training, fold_of, batches)
    by_fold = ([*own] for _, own in itertools.groupby(batches, lambda batch: batch.fold))
    outcomes = [_outcomes(training, fold_of, *pair) for pair in zip(by_fold, found, strict=True)]
    return Validation._of(training, folds, wanted, Outcomes.joined(outcomes))


def _require_enough(sizes: np.ndarray, shots: int, folds: int) -> None:
    if len(sizes) - -(-len(sizes) // folds) < 2:
        raise ValueError(
            f"With {counted(len(sizes), 'task')} in {folds} folds, a model would be fitted to only "
            "one. It takes three tasks or more, and `folds` that leave two."
        )
    if shots > (most := min(np.sort(sizes)[-2] - 1, MAX_CONTEXT_ROWS)):
        raise ValueError(
            f"`shots={shots}` is too many: two tasks must have a row left to score, and the limit "
            f"is {MAX_CONTEXT_ROWS:,}. Pass at most {most:,}."
        )


def _scored_tasks(sizes: np.ndarray, wanted: list[int]) -> np.ndarray:
    """For each size of context, the first `_MOST_TASKS` tasks that are longer."""
    return np.unique(np.hstack([np.flatnonzero(sizes > size)[:_MOST_TASKS] for size in wanted]))


def _outcomes(
    training: Training, fold_of: np.ndarray, batches: list[episodes.Batch], prediction: Any
) -> Outcomes:
    """Of one fold, for the model and for baselines that have seen the same tasks."""
    schema, rows = training.schema, training.tasks.data
    tasks = TaskSet(*episodes.as_rows(rows, batches))
    scored = episodes.scored_rows(rows, batches, schema.roles)
    known = rows.keep(fold_of[rows.owners] != batches[0].fold)
    marks = scored.task, scored.is_extra, scored.is_new_parent
    return Outcomes.of(schema, known, tasks, prediction, *marks)
