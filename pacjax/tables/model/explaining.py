"""Finding out what a model has learned, by changing its inputs and watching its predictions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from pacjax.auto import drawing, siblings
from pacjax.auto import explaining as default
from pacjax.auto.calendar import Calendar
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet
from pacjax.data.sampling import host_generator
from pacjax.data.task_set import Rows
from pacjax.deferred import jax
from pacjax.evaluation import Estimate, predict_tasks
from pacjax.evaluation.pooling import pooled_mean, root
from pacjax.inference.threads import one_blas_thread
from pacjax.tables.columns import steps
from pacjax.tables.columns.column import Column
from pacjax.tables.columns.dates import from_days
from pacjax.tables.columns.schema import Schema
from pacjax.tables.model.episodes import rows_of
from pacjax.tables.model.explanation import Explanation
from pacjax.tables.model.held_out import HeldOut
from pacjax.tables.model.parents import Parents
from pacjax.tables.model.seen import Seen

MOST_EFFECTS, MOST_LEVELS, MOST_SLOPES = 30, 50, 3
MOST_TASKS = 1_000
# About how many rows are predicted for the importances, for one effect, and for the tasks.
_SHUFFLED_ROWS, _EFFECT_ROWS, _TASK_ROWS = 20_000, 1_000, 6_000
_GRID = np.linspace(0.025, 0.975, 12)
_Z = 1.96
# For each cycle of dates, the field that divides it and the format of its labels.
_LABELS = {"day": ("hour", "%H:00"), "week": ("day_of_week", "%a"), "year": ("month", "%b")}
_MOST_STEPS, _NUM_DRAWS = 366, 400


class _Probe(NamedTuple):
    """A model, and held-out tasks to try it on."""

    key: jax.Array
    learner: MetaLearner
    shared: Shared
    held: HeldOut
    generator: np.random.Generator
    parents: Parents | None
    seen: Seen

    def told(self, contexts: Rows, names: np.ndarray) -> _Probe:
        """For these tasks, which hear of their siblings."""
        if self.parents is None:
            return self
        return self._replace(shared=self.parents.told(self.shared, contexts, names, self.seen))

    def outputs(self, context: Rows, query: Rows, variants: Iterable[np.ndarray]) -> np.ndarray:
        """`[variants, rows, outputs]`, with each of `variants` in place of the query's inputs."""
        variants, found = iter(variants), []
        while batch := [*itertools.islice(variants, 2**24 // query.x.size + 1)]:
            x = np.stack(batch, axis=1).reshape(-1, query.x.shape[1])
            rows = Rows.from_sizes(x, np.zeros(len(x), query.y.dtype), query.sizes * len(batch))
            tasks = TaskSet(context, rows, self.held.schema.num_classes)
            outputs = default.outputs_of(predict_tasks(self.key, self.learner, self.shared, tasks))
            found.append(outputs.reshape(len(query.y), len(batch), -1).swapaxes(0, 1))
        return np.concatenate(found)

    def truth(self, y: np.ndarray) -> np.ndarray:
        """The outputs of a perfect model."""
        if not (count := self.held.schema.num_classes):
            return y[:, None]
        return (y[:, None] == np.arange(count == 2, count)).astype(float)

    def inputs(self, column: Column) -> slice:
        """Those that a column became."""
        schema, place = self.held.schema, self.held.schema.features.index(column)
        start = schema.width + place if column.is_coded else schema.starts[place]
        return slice(start, start + max(column.width, 1))

    def sample(self, most_rows: int) -> tuple[_Probe, Rows, Rows]:
        """The probe for some tasks, their contexts, and about `most_rows` of their query rows."""
        split = self.held.split
        tasks = split[ids := np.sort(self.generator.permutation(len(split))[: min(most_rows, 200)])]
        shared = siblings.of_tasks(self.told(split.data, self.held.names).shared, ids)
        assert tasks.query is not None
        counts = np.ceil(tasks.query.sizes * min(most_rows / len(tasks.query.y), 1))
        query = tasks.query.keep(tasks.query.thin(self.generator, counts))
        return self._replace(shared=shared), tasks.data, query


def explain(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    held: HeldOut,
    parents: Parents | None,
    seen: Seen,
) -> Explanation:
    """See `Explanation`."""
    schema = held.schema
    probe = _Probe(key, learner, shared, held, host_generator(key), parents, seen)
    importance = _importance(probe)
    by_name = {column.name: column for column in schema.features if not column.is_constant}
    ranked = [by_name[name] for name in importance.index if name in by_name]
    # Cycles are shown apart. At a few times, they would pass for a trend.
    has_cycles = default.is_default(learner) and schema.calendar and schema.cycles
    plain = probe._replace(shared=default.without_cycles(shared)) if has_cycles else probe
    effects = {
        column.name: _effect(plain if schema.is_time(column) else probe, column)
        for column in ranked[:MOST_EFFECTS]
        if not column.is_coded
    }
    slopes = {name: slope for name, (_, slope) in effects.items() if slope}
    cycles = {}
    if default.is_default(learner):
        probe = probe._replace(shared=default.without_last_value(shared))
        cycles = {name: _cycle(probe, name) for name in schema.cycles or () if schema.calendar}
    sloped = [c for c in ranked if c.name in slopes and not (has_cycles and schema.is_time(c))]
    variance, tasks = _tasks(probe, sloped)
    return Explanation(
        target=schema.target.name,
        classes=list(schema.target.categories),
        shots=held.shots,
        importance=importance["importance"],
        importance_error=importance["error"],
        effects={name: frame for name, (frame, _) in effects.items() if len(frame)},
        cycles=cycles,
        slopes=pd.DataFrame([*slopes.values()], [*slopes], ["slope", "error"], dtype=float),
        variance=variance,
        tasks=tasks,
    )


def _importance(probe: _Probe) -> pd.DataFrame:
    """By how much the error rises when a column is shuffled among the rows to predict."""
    schema = probe.held.schema
    if not schema.features:
        return pd.DataFrame(columns=["importance", "error"], dtype=float)
    each = max(_SHUFFLED_ROWS // len(schema.features), 100)
    probe, context, query = probe.sample(min(each, 3_000))
    count, truth = int(np.clip(each // len(query.y), 1, 10)), probe.truth(query.y)
    orders = [probe.generator.permutation(len(query.y)) for _ in range(count)]

    def shuffled(column: Column, order: np.ndarray) -> np.ndarray:
        x, inputs = query.x.copy(), probe.inputs(column)
        x[:, inputs] = query.x[order, inputs]
        return x

    def error(outputs: np.ndarray) -> np.ndarray:
        if not schema.num_classes:
            return root(pooled_mean(np.mean((outputs - truth) ** 2, axis=(0, 2)), query.owners))
        right = 1 - np.abs(outputs - truth) if schema.num_classes == 2 else outputs * truth
        return pooled_mean(-np.log(right.sum(axis=2) + 1e-12).mean(axis=0), query.owners)

    variants = itertools.starmap(shuffled, itertools.product(schema.features, orders))
    outputs = probe.outputs(context, query, itertools.chain([query.x], variants))
    rises = [
        Estimate(error(o) - error(outputs[:1])) for o in np.split(outputs[1:], len(schema.features))
    ]
    # For a constant column, only rounding would show.
    rows = [
        (0, 0) if column.is_constant else (rise.mean, rise.standard_error)
        for column, rise in zip(schema.features, rises, strict=True)
    ]
    frame = pd.DataFrame(rows, [c.name for c in schema.features], ["importance", "error"], float)
    return frame.sort_values("importance", ascending=False, kind="stable")


def _effect(probe: _Probe, column: Column) -> tuple[pd.DataFrame, tuple[float, float] | None]:
    """A column's partial dependence, and for a number the slope of a line through it."""
    schema, inputs = probe.held.schema, probe.inputs(column)
    values, encoded, shares = _grid(column, probe.held)
    if len(values) < 2:
        return pd.DataFrame(), None
    contrasts = np.eye(len(values)) - shares
    if column.kind != "text":
        centred = encoded[:, 0] - shares @ encoded[:, 0]
        contrasts = np.vstack([contrasts, shares * centred / (shares @ centred**2)])

    def variants(x: np.ndarray) -> np.ndarray:
        found = np.repeat(x[None], len(values), axis=0)
        found[..., inputs] = encoded[:, None]
        return found

    count = max(_EFFECT_ROWS // len(values), 20)
    if default.is_default(probe.learner):
        x = probe.held.grouped.x
        x = variants(x[probe.generator.permutation(len(x))[:count]])
        with one_blas_thread(), np.errstate(all="ignore"):
            means, errors = default.shared_contrasts(probe.shared, x, contrasts)
    else:
        probe, context, query = probe.sample(count)
        sums = np.tensordot(contrasts, probe.outputs(context, query, variants(query.x)), 1)
        per_task = np.apply_along_axis(pooled_mean, 1, sums, query.owners)
        means, errors = per_task.mean(1), per_task.std(1) / np.sqrt(per_task.shape[1] - 1 or np.nan)
    slope = None if column.kind == "text" or means.shape[1] > 1 else (means[-1, 0], errors[-1, 0])
    return _frame(schema, values, means, errors), slope


def _frame(
    schema: Schema, values: np.ndarray, means: np.ndarray, errors: np.ndarray
) -> pd.DataFrame:
    effect, margin = means[: len(values)].T.ravel(), _Z * errors[: len(values)].T.ravel()
    frame = pd.DataFrame({"value": np.tile(values, means.shape[1]), "effect": effect})
    frame = frame.assign(lower=effect - margin, upper=effect + margin)
    if means.shape[1] > 1:
        return frame.assign(label=np.repeat(list(schema.target.categories), len(values)))
    return frame


def _cycle(probe: _Probe, name: str) -> pd.DataFrame:
    """A cycle's shared shape, at the steps of one period after the table's last time."""
    schema, table, x = probe.held.schema, probe.held.table, probe.held.grouped.x
    time, (step, cycles) = cast(Column, schema.order_by), cast(Calendar, schema.calendar)
    table, period = table.keep(~np.any([*schema.gaps(table).values()], 0)), cycles[name]
    step *= np.ceil(period / step / _MOST_STEPS)
    last, count = time.values(table).max(keepdims=True), round(period / step)
    if name in _LABELS:
        times = steps.next_dates(last, count, step, schema.week)
        dates = pd.DatetimeIndex(from_days(times))
        places, texts = getattr(dates, _LABELS[name][0]), dates.strftime(_LABELS[name][1])
    else:
        times = steps.next_numbers(last, count, step)
        places = np.round(times % period, 6) % period
        texts = np.array([f"{place:.4g}" for place in places])
    _, firsts, groups = np.unique(places, return_index=True, return_inverse=True)
    size = max(_EFFECT_ROWS // len(firsts), 20)
    x = np.repeat(x[None, probe.generator.integers(len(x), size=size)], len(firsts), axis=0)
    for i in range(len(firsts)):
        x[i, :, schema.roles.time] = (
            np.resize(probe.generator.permutation(times[groups == i]), size) - time.centre
        )
    shared, contrasts = default.only_cycle(probe.shared, period), np.eye(len(x)) - 1 / len(x)
    with one_blas_thread(), np.errstate(all="ignore"):
        found = default.shared_contrasts(shared, x, contrasts)
    return _frame(schema, np.array(texts[firsts], object), *found)


def _grid(column: Column, held: HeldOut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Values to try: in the user's units and as inputs, and the share of rows that each is for."""
    if column.kind == "text":
        shares = np.array(list(column.categories.values()))
        chosen = np.sort(np.argsort(-shares, kind="stable")[:MOST_LEVELS])
        values = np.array(list(column.categories), object)[chosen]
        return values, np.eye(column.width)[chosen], shares[chosen] / shares[chosen].sum()
    values = column.values(held.table.keep(~np.any([*held.schema.gaps(held.table).values()], 0)))
    values = values[~np.isnan(values)]
    if len(np.unique(values)) > len(_GRID):
        values = np.quantile(values, _GRID, method="nearest")
    values, counts = np.unique(values, return_counts=True)
    encoded = (values - column.centre)[:, None] * np.eye(column.width)[0]
    return (
        from_days(values) if column.kind == "date" else values,
        encoded,
        counts / max(counts.sum(), 1),
    )


def _tasks(probe: _Probe, numbers: list[Column]) -> tuple[pd.Series, pd.DataFrame]:
    """How the variance divides, and how each task departs from the prior, given its rows."""
    schema, grouped, generator = probe.held.schema, probe.held.grouped, probe.generator
    rows = rows_of(grouped)
    rows = rows.keep(rows.y >= 0) if schema.num_classes else rows
    ids = np.sort(generator.permutation(np.flatnonzero(rows.sizes))[:MOST_TASKS])
    rows = rows.take(ids)
    rows = rows.keep(rows.thin(generator, np.clip(_TASK_ROWS // len(ids), 10, 200)))

    alone, probe = probe, probe.told(rows, grouped.names[ids])
    unit = schema.size.usual if schema.size and schema.size.role == "exposure" else 1

    def predict(known: np.ndarray, asked: np.ndarray, by: _Probe = probe) -> np.ndarray:
        query = rows.keep(asked)
        return by.outputs(rows.keep(known), query, [query.x])[0]

    everything, truth = np.ones(len(rows.y), bool), probe.truth(rows.y)
    prior, fitted = predict(~everything, everything, alone), predict(everything, everything)
    unseen, thirds = np.empty_like(fitted), rows.positions % 3
    for third in np.unique(thirds):
        unseen[thirds == third] = predict(thirds != third, thirds == third)
    # A row's residual is too small if the row was seen, and too large if not. For a Gaussian
    # process, their product's expectation is exactly the variance of the noise.
    rest = float(np.var(truth - prior, axis=0).sum())
    noise = float(np.clip(np.mean((truth - fitted) * (truth - unseen), axis=0).sum(), 0, rest))
    variance = {"shared": np.var(prior, axis=0).sum(), "tasks": rest - noise, "noise": noise}

    def means(values: np.ndarray, of: Rows = rows) -> np.ndarray:
        return np.bincount(of.owners, values) / np.bincount(of.owners, schema.sizes(of.x)) / unit

    if default.is_default(probe.learner) and not schema.num_classes:
        stds = predict_tasks(probe.key, probe.learner, probe.shared, TaskSet(rows, rows)).std
        with one_blas_thread(), np.errstate(all="ignore"):
            signal = drawing.signal(generator, probe.shared, (rows, rows), None, 0.0, _NUM_DRAWS)
        # The function is never less sure than the target.
        stds = stds / np.sqrt(np.maximum(signal.variances, 1))
        errors = np.std([means(stds * one) for one in signal.draws.T], axis=0)
    else:
        # That of a random intercept.
        errors = (1 / (rest - noise + 1e-300) + rows.sizes / (noise + 1e-300)) ** -0.5
        errors /= truth.shape[1] ** 0.5
    labels = [f"_{label}" for label in schema.target.categories] if truth.shape[1] > 1 else [""]
    columns = {"rows": grouped.sizes[ids]}
    columns |= {f"offset{label}": means((fitted - prior)[:, i]) for i, label in enumerate(labels)}
    columns["offset_error"] = errors
    few, own = rows.keep(rows.thin(generator, 3)), [c for c in numbers if _varies(probe, c, rows)]
    for column in own[:MOST_SLOPES]:
        start = probe.inputs(column).start
        ends = np.quantile(np.unique(rows.x[:, start]), [0.1, 0.9])
        is_column = np.arange(few.x.shape[1]) == start
        variants = (np.where(is_column, end, np.asarray(few.x)) for end in ends.astype(np.float32))
        low, high = probe.outputs(rows, few, variants)[..., 0]
        columns[f"slope_{column.name}"] = means(high - low, few) / np.ptp(ends)
    index = pd.Index(grouped.names[ids], name=schema.task)
    return pd.Series(variance, name="variance"), pd.DataFrame(columns, index)


def _varies(probe: _Probe, column: Column, rows: Rows) -> bool:
    """Within some task."""
    changes = np.diff(rows.x[:, probe.inputs(column).start])
    return bool(changes[np.diff(rows.owners) == 0].any())
