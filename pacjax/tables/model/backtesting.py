"""Validation of forecasts: from several origins, by models that saw no row after them."""

import dataclasses
import logging
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from pacjax import trees
from pacjax.auto import calendar, siblings
from pacjax.auto.settings import CONTEXT_SIZES
from pacjax.data import TaskSet
from pacjax.data.keys import key_of
from pacjax.data.task_set import Rows
from pacjax.data.thinning import MAX_CONTEXT_ROWS
from pacjax.evaluation import predict_tasks
from pacjax.tables.columns.column import Column
from pacjax.tables.columns.dates import from_days
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files.cells import spell
from pacjax.tables.model import predictions
from pacjax.tables.model.baselines import of_context
from pacjax.tables.model.predictions import LEVEL
from pacjax.tables.model.trainers import Training
from pacjax.tables.model.validation import Outcomes, Validation

# At each origin, of the new series and of the known ones.
_MOST_SERIES, _NUM_SHOWN = 200, 6
# Times that are closer than this share of a step count as one. February is 0.9 of March.
_SAME_STEP = 0.85

log = logging.getLogger(__name__)


class _Origin(NamedTuple):
    """For each series: its rows up to this time and within the horizon, and if it is held out."""

    time: float
    past: np.ndarray
    ahead: np.ndarray
    is_new: np.ndarray

    def new(self, shots: int) -> np.ndarray:
        return np.flatnonzero(self.is_new & (self.past >= shots) & (self.ahead > 0))[:_MOST_SERIES]


def backtest(
    training: Training, horizon: int | None, shots: list[int], folds: int, seed: int
) -> Validation:
    """Each fold has an origin. Its series are new there, and the others are known."""
    schema, rows = training.schema, training.tasks.data
    owners = np.arange(len(rows.sizes)) if training.parents is None else training.parents
    fold_of = np.random.default_rng(seed).permutation(owners.max() + 1)[owners] % folds
    times = rows.x[:, schema.roles.time].astype(float)
    ticks = _ticks(times, schema.step or np.inf)
    horizon = horizon or (schema.calendar.horizon(len(ticks)) if schema.calendar else 1)
    if horizon > len(ticks) - 2:
        raise ValueError(
            f"`horizon={horizon}` leaves no history: the table has {len(ticks):,} steps of time, "
            "and two must come before the forecasts. Pass less, or leave `order_by` out."
        )
    # The latest windows, or earlier ones too if many series end early.
    middle, end = ticks.searchsorted(np.quantile(times[rows.offsets[1:] - 1], [0.5, 0.9]))
    last = max(end - horizon, 1)
    first = max(min(last - (folds - 1) * horizon, middle - horizon), min(end // 2, last), 1)
    origins = []
    for fold, i in enumerate(np.linspace(first, last, folds).round().astype(int)):
        past, until = (rows.keep(times <= tick).sizes for tick in ticks[[i, i + horizon]])
        if np.count_nonzero(past[fold_of != fold]) > 1:
            origins.append(_Origin(ticks[i], past, until - past, fold_of == fold))
    sizes = shots or CONTEXT_SIZES
    counts = np.array([sum(len(one.new(size)) for one in origins) for size in sizes])
    enough = counts >= (2 if shots else max(counts[1] / 2, 2))
    if not enough[-1 if shots else 0]:
        raise ValueError(
            f"Fewer than two tasks have {sizes[-1 if shots else 0]:,} rows before an origin and "
            "one after it. Pass fewer `shots` or a longer `horizon`. If tasks do not overlap in "
            "time, order by each one's own time, such as its age."
        )
    shots = np.compress(enough, sizes).tolist()
    found = [_forecast(training, times, one, shots, seed) for one in origins if one.ahead.any()]
    outcomes = Outcomes.joined([part for part, _ in found])
    is_known, known = outcomes.is_extra, None
    result = Validation._of(training, folds, shots, outcomes.take(~is_known), " for new tasks")
    if is_known.any():
        usual = int(np.median(outcomes.shots[is_known]))
        outcomes = outcomes._replace(shots=np.full(len(is_known), usual)).take(is_known)
        known = Validation._of(training, folds, [usual], outcomes, " for known tasks")
    named = [*dict.fromkeys(_written(schema, one.time) for one in origins)]
    verdict = " ".join(one.verdict for one in (result, known) if one)
    return dataclasses.replace(
        result, verdict=verdict, horizon=horizon, origins=named, known=known, _shown=found[-1][1]
    )


def _written(schema: Schema, value: float) -> str:
    """A time among the inputs, as the table has it."""
    time = cast(Column, schema.order_by)
    if time.kind != "date":
        return f"{float(f'{value:.7g}') + time.centre:.12g}"
    return spell(pd.Timestamp(from_days(np.array(value + time.centre))).round("min"))


def _ticks(times: np.ndarray, step: float) -> np.ndarray:
    """The table's times, about a step apart or more, and ending in the last."""
    times = np.unique(times)
    earlier, places = times.searchsorted(times - _SAME_STEP * step) - 1, [len(times) - 1]
    while (place := earlier[places[-1]]) >= 0:
        places.append(place)
    return times[places[::-1]]


def _forecast(
    training: Training, times: np.ndarray, origin: _Origin, shots: list[int], seed: int
) -> tuple[Outcomes, tuple]:
    """The outcomes, of which the known series' are extra, and a few forecasts to draw."""
    schema, grouped, rows = training.schema, training.grouped, training.tasks.data
    learns, key = ~origin.is_new & (origin.past > 0), key_of(seed)
    seen = learns[rows.owners] & (times <= origin.time)
    cut = {name: getattr(grouped, name)[seen] for name in ("x", "y", "places")}
    before = grouped._replace(names=grouped.names[learns], sizes=origin.past[learns], **cut)
    log.info(f"Fitting {learns.sum():,} tasks up to {_written(schema, origin.time)}.")
    learner, shared, *_ = training.trainer.fit(key, training._replace(grouped=before))
    old = np.random.default_rng(seed).permutation(np.flatnonzero(learns & (origin.ahead > 0)))
    old, new = old[:_MOST_SERIES], [origin.new(size) for size in shots]
    # With parents, each new series comes twice: beside whole siblings, and beside as short ones.
    new, turns = new * (1 + bool(schema.within)), shots * (1 + bool(schema.within))
    tasks, kinds = np.hstack([old, *new]), np.arange(-1, len(new)).repeat([*map(len, [old, *new])])
    sizes = np.r_[origin.past[old], np.repeat(turns, [*map(len, new)])].astype(int)
    ends = rows.offsets[tasks] + origin.past[tasks]

    def gathered(starts: np.ndarray, places: list[np.ndarray]) -> Rows:
        index = np.hstack([start + own for start, own in zip(starts, places, strict=True)])
        return Rows.from_sizes(rows.x[index], rows.y[index], np.array([*map(len, places)]))

    def used(size: int) -> np.ndarray:
        latest = np.arange(size)[-MAX_CONTEXT_ROWS:]
        return calendar.history(size, calendar.MOST_CONTEXT_ROWS) if schema.calendar else latest

    context = gathered(ends - sizes, [*map(used, sizes)])
    query = gathered(ends, [*map(np.arange, origin.ahead[tasks])])
    asked, owners = TaskSet(context, query, schema.num_classes), query.owners
    if (parents := training.parents) is not None:
        whole = siblings.told(
            shared, gathered(rows.offsets[:-1], [*map(used, origin.past)]), parents
        )
        short = siblings.told(shared, context, parents[tasks] * (len(new) + 1) + kinds + 1)
        both = trees.map(
            lambda *a: np.concatenate(a), *(one.frozen["heard"] for one in (whole, short))
        )
        ids = np.where(kinds < len(shots), tasks, len(parents) + np.arange(len(tasks)))
        shared = siblings.of_tasks(shared._replace(frozen=shared.frozen | {"heard": both}), ids)
    prediction = predict_tasks(key, learner, shared, asked)
    marks = tasks[owners], kinds[owners] < 0, kinds[owners] >= len(shots)
    found = Outcomes.of(schema, rows.keep(seen), asked, prediction, *marks)
    if schema.calendar and schema.cycles:
        wanted, period = query.x[:, schema.roles.time], min(schema.cycles.values())
        pairs = zip(ends, sizes, np.split(wanted, query.offsets[1:-1]), strict=True)
        half = schema.calendar.step / 2
        places = [end - _back(times[end - n : end], own, period, half) for end, n, own in pairs]
        alone = gathered(np.hstack(places), [np.zeros(1, int)] * len(owners))
        single = Rows.from_sizes(query.x, query.y, alone.sizes)
        guess = of_context(alone, single, schema, True)["last_value"]
        guess[found.shots == 0] = found.guesses["last_value"][found.shots == 0]
        found.guesses["seasonal_last_value"] = guess
    request = predictions.Request.of(schema, None, None, (), None)
    added = predictions.as_columns(schema, prediction, np.arange(len(owners)), request)
    shown = (
        grouped.names[tasks],
        asked[: min(len(old) or _NUM_SHOWN, _NUM_SHOWN)],
        added,
        LEVEL,
        True,
    )
    return found._replace(shots=sizes[owners]), shown


def _back(past: np.ndarray, wanted: np.ndarray, period: float, slack: float) -> np.ndarray:
    """How many rows from the end lies the latest one whole periods earlier, or else the last."""
    if not len(past):
        return np.zeros(len(wanted), int)
    earlier = wanted - period * np.maximum(np.ceil((wanted - past[-1] - slack) / period), 1)
    places = past.searchsorted(earlier - slack).clip(max=len(past) - 1)
    return np.where(np.abs(past[places] - earlier) <= slack, len(past) - places, 1)
