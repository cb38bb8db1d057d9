"""From encoded tables to the rows that each task adapts on, and the rows that it predicts."""

from __future__ import annotations

import logging
import zlib

import numpy as np

from pacjax.auto import calendar
from pacjax.data import TaskSet, split_tasks
from pacjax.data.task_set import Rows
from pacjax.data.thinning import MAX_CONTEXT_ROWS
from pacjax.data.wording import counted, listed
from pacjax.deferred import jax
from pacjax.tables.columns.column import UNSEEN, require_one_spelling
from pacjax.tables.columns.schema import Grouped, Schema
from pacjax.tables.files.table import Table
from pacjax.tables.model.seen import Seen

log = logging.getLogger(__name__)


def rows_of(grouped: Grouped) -> Rows:
    """The rows as learners take them."""
    return Rows.from_sizes(grouped.x, grouped.y, grouped.sizes)


def contexts(
    seed: int,
    schema: Schema,
    query: Grouped,
    names: np.ndarray,
    context: Table | None,
    calibrated_shots: int | None,
    trained: Seen | None,
) -> tuple[Rows, np.ndarray]:
    """The context's rows to adapt on for the tasks of these `names`, and the query's among those.

    One of the query's that has none is refused if it is among the `trained`.
    """
    sizes, ids = np.zeros(len(names), int), np.searchsorted(names, query.names)
    known = Rows.from_sizes(query.x[:0], query.y[:0], sizes)
    if context is not None:
        context = of_tasks(context, schema.task, names, "query")
        grouped = schema.group(context)
        sizes[np.searchsorted(names, grouped.names)] = grouped.sizes
        _count_unseen(schema, context, "left out")
        known = _with_known_labels(schema, Rows.from_sizes(grouped.x, grouped.y, sizes))
        known = _capped(seed, _histories(schema, known), names, latest=schema.order_by is not None)
    if (unknown := known.sizes[ids] == 0).any():
        names = query.names[unknown]
        if trained is not None and len(forgotten := names[trained.has_names(names)]):
            raise ValueError(
                f"The model was trained on {counted(len(forgotten), 'task')} of these names "
                f"({listed(forgotten)}), but keeps no task's rows, and would predict them as new. "
                "Pass their rows, such as the training table, as `context`. If they are other "
                "tasks of the same names, pass `names_coincide=True`."
            )
        log.log(
            logging.INFO if context is None else logging.WARNING,
            f"{unknown.sum():,} of {len(unknown):,} tasks have no context rows, and get the "
            f"prior's prediction{', given their siblings' * bool(schema.within)}: {listed(names)}.",
        )
    if calibrated_shots is not None and (other := sizes[ids] != calibrated_shots).any():
        log.warning(
            f"The model was calibrated for contexts of {counted(calibrated_shots, 'row')}, and "
            f"{other.sum():,} of {len(other):,} tasks have another number "
            f"({listed(query.names[other])}). The guarantee does not hold for them: give them "
            "that many rows, or calibrate for their number."
        )
    return known, ids


def name_outliers(schema: Schema, names: np.ndarray, context: Rows, found: list) -> None:
    """Warn of the context's rows with these inputs and targets."""
    if not found:
        return
    wild = {(x.tobytes(), y) for rows in found for x, y in zip(*rows, strict=True)}
    likely = np.flatnonzero(np.isin(context.y, [y for _, y in wild]))
    rows, owners = (
        [i for i in likely if (context.x[i].tobytes(), context.y[i]) in wild],
        context.owners,
    )
    shown = (f"{context.y[i] + schema.origin:.6g} in {names[owners[i]]!r}" for i in rows[:5])
    log.warning(
        f"The context has {counted(len(rows), 'row')} whose {schema.target.name!r} is far from its "
        f"task's others, discounted as likely errors: {', '.join(shown)}."
    )


def exact_ends(
    added: dict[str, np.ndarray], schema: Schema, tasks: TaskSet, places: np.ndarray
) -> None:
    """A lower end at a task's last target, as a running total's may be, gets back its digits."""
    context, query = tasks.data, tasks.query
    if query is not None and schema.order_by and "lower" in added and len(context.y):
        last = context.y[context.offsets[1:] - 1][query.owners[np.argsort(places)]]
        is_last = added["lower"] == last.astype(np.float32).astype(float) + schema.origin
        added["lower"] = np.where(is_last, last + schema.origin, added["lower"])


def task_ids(names: np.ndarray) -> np.ndarray:
    """What a task's random draws follow from, in place of its position among other tasks."""
    return np.array([zlib.crc32(name.encode()) for name in names], np.uint32)


def split(key: jax.Array, schema: Schema, table: Table, grouped: Grouped, shots: int) -> TaskSet:
    """Each task's `shots` rows to adapt on, and the others to score."""
    if not len(grouped.y):
        raise ValueError(f"No row of {table.source} has a {schema.target.name!r} to score against.")
    _count_unseen(schema, table, "scored as wrong, and not adapted on")
    tasks = TaskSet(rows_of(grouped), None, schema.num_classes)
    episodes = split_tasks(key, tasks, shots, ordered=schema.order_by is not None)
    # Only after the split, or the scored rows would be easier than those of a new task.
    known = _histories(schema, _with_known_labels(schema, episodes.data))
    return TaskSet(known, episodes.query, schema.num_classes)


def of_tasks(context: Table, task: str, names: np.ndarray, role: str) -> Table:
    """The context's rows of the named tasks. `role` is what messages call the table with those."""
    (codes, tasks), wanted = context.levels(task), set(names)
    if (present := set(tasks)) <= wanted:
        return context
    others = dict.fromkeys(sorted(present - wanted), "the context")
    require_one_spelling(dict.fromkeys(names, f"The {role}") | others, wanted)
    unpadded = {name.lstrip("0"): name for name in sorted(present - wanted) if name}
    if name := next((n for n in sorted(wanted - present) if n.lstrip("0") in unpadded), None):
        log.warning(
            f"The {role}'s task {name!r} is not the context's {unpadded[name.lstrip('0')]!r}. If a "
            "spreadsheet dropped leading zeros, restore them."
        )
    # A row that names no task stays, to be refused.
    return context.keep(np.array([name in wanted or not name for name in tasks])[codes])


def _count_unseen(schema: Schema, table: Table, treatment: str) -> None:
    if schema.num_classes and (unseen := schema.target.codes(table) == UNSEEN).any():
        labels = table.keep(unseen).levels(schema.target.name).texts
        log.warning(
            f"{table.source}: {counted(unseen.sum(), 'row')} with a label unseen in training "
            f"({listed(labels)}; first at {table.first(unseen)}), {treatment}."
        )


def _with_known_labels(schema: Schema, rows: Rows) -> Rows:
    return rows.keep(rows.y != UNSEEN) if schema.num_classes else rows


def _histories(schema: Schema, rows: Rows) -> Rows:
    """In calendar time, the part of each series that a forecast adapts on."""
    if schema.calendar is None or rows.largest <= calendar.MOST_CONTEXT_ROWS:
        return rows
    wanted = np.zeros(len(rows.y), bool)
    for start, size in zip(rows.offsets, rows.sizes, strict=False):
        wanted[start + calendar.history(size, calendar.MOST_CONTEXT_ROWS)] = True
    return rows.keep(wanted)


def _capped(seed: int, rows: Rows, names: np.ndarray, *, latest: bool) -> Rows:
    """At most `MAX_CONTEXT_ROWS` of each task."""
    if rows.largest <= MAX_CONTEXT_ROWS:
        return rows
    log.warning(
        f"{listed(names[rows.sizes > MAX_CONTEXT_ROWS])}: only {MAX_CONTEXT_ROWS:,} context rows "
        f"are used, {'the latest' if latest else 'drawn at random'}."
    )
    if latest:
        return rows.keep(rows.positions >= rows.sizes[rows.owners] - MAX_CONTEXT_ROWS)
    ranks = (
        np.random.default_rng([seed, task]).permutation(size)
        for task, size in zip(task_ids(names), rows.sizes, strict=True)
    )
    return rows.keep(np.concatenate([*ranks]) < MAX_CONTEXT_ROWS)
