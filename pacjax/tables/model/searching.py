"""From a table's columns to a search's arrays, and from its choices back to rows."""

import logging

import numpy as np
import pandas as pd

from pacjax import search
from pacjax.data.checks import require_count
from pacjax.data.wording import counted, listed
from pacjax.search.evidence import Process
from pacjax.search.prior import Prior, widened
from pacjax.storage.atomic import Path
from pacjax.tables.columns.column import MAX_INDICATORS, Column, loosely, missing_cells
from pacjax.tables.columns.notation import OR_CATEGORICAL
from pacjax.tables.columns.schema import Grouped, Schema
from pacjax.tables.columns.suspects import without_totals
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.reading import Source, is_stream, read_table
from pacjax.tables.files.table import Table
from pacjax.tables.files.writing import write_table
from pacjax.tables.model.episodes import of_tasks
from pacjax.tables.model.predictions import returned_cells, written_cells

# The structure of a prior, for reading one from a file.
BLANK = Prior._make(np.zeros(len(Prior._fields)))._replace(process=Process._make(np.zeros(3)))
_IF_FAILED = "If a trial failed, give it a result worse than all others."

log = logging.getLogger(__name__)


def fit(schema: Schema, grouped: Grouped, goal: str, seed: int) -> Prior:
    """From a training table, each of whose tasks is a finished search."""
    if schema.num_classes:
        raise ValueError(
            f"`goal` needs a target of numbers, and {schema.target.name!r} is read as classes "
            f"({listed(schema.target.categories)}). Empty the cells that hold words, or name "
            "another `target`."
        )
    ends = np.cumsum(grouped.sizes)[:-1]
    x = grouped.x[:, : schema.width] + schema.roles.origins
    settings, results = np.split(x, ends), np.split(grouped.y, ends)
    return search.fit(zip(settings, results, strict=True), goal=goal, seed=seed)


def suggest(
    prior: Prior | None,
    schema: Schema,
    candidates: Source,
    context: Source | None,
    count: int,
    out: Path | None,
    seed: int,
    dialect: Dialect,
) -> pd.DataFrame:
    """See `TableModel.suggest`."""
    if prior is None:
        raise ValueError(
            "This model was fitted without a goal, so it does not know which results are good. Fit "
            "it again with `goal='minimize'` or `goal='maximize'`."
        )
    require_count(count=count)
    require_count(0, seed=seed)
    if is_stream(candidates) and is_stream(context):
        raise ValueError(
            "Standard input holds one table. Name a file for `candidates` or `context`."
        )
    table = read_table(candidates, schema.names, dialect, role="table of candidates")
    known = None if context is None else read_table(context, schema.names, dialect, role="context")
    if known is not None and known.has(schema.task):
        known = without_totals(known, schema.task)
    for given in (table, known) if known else (table,):
        _require_settings(schema, given)
    if (
        known is None
        and table.has(target := schema.target.name)
        and any(table.levels(target).texts)
    ):
        log.warning(
            f"{table.source} has results in {target!r}, which are not read, so a tried row may be "
            "suggested again. Pass the rows that were tried as the `context`."
        )
    is_whole = _whole(schema, table)
    places = np.flatnonzero(is_whole)[
        _choose(prior, schema, table.keep(is_whole), known, count, seed)
    ]
    if out is not None:
        write_table(out, written_cells(schema, table, out).iloc[places])
    return returned_cells(schema, table, candidates).iloc[places]


def _require_settings(schema: Schema, table: Table) -> None:
    for column in schema.features:
        try:
            table.position(column.name)
        except ValueError as error:
            raise ValueError(
                f"{error} The model takes {column.name!r} for a setting. If it is none, such as a "
                "trial's number or a further result, fit again and name it in `exclude`."
            ) from None


def _results(target: Column, context: Table) -> np.ndarray:
    """With NaN for the trials that are still running."""
    if not len(context):
        return np.zeros(0)
    try:
        results = target.values(context)
    except ValueError as error:
        raise ValueError(
            f"{str(error).removesuffix(OR_CATEGORICAL).strip()} {_IF_FAILED}"
        ) from None
    if (is_running := np.isnan(results)).any():
        missing = missing_cells(context, target.name, is_running)
        log.warning(f"{context.source}: {missing}, taken as still running. {_IF_FAILED}")
    return results


def _whole(schema: Schema, candidates: Table) -> np.ndarray:
    """Which rows have every setting that all earlier trials had. The others could not be run."""
    is_whole = np.ones(len(candidates), bool)
    for column in schema.features:
        if (
            not (column.has_gaps or column.is_constant)
            and (gaps := column.missing(candidates)).any()
        ):
            is_whole &= ~gaps
            problem = f"{candidates.source}: {missing_cells(candidates, column.name, gaps)}"
            if not is_whole.any():
                raise ValueError(f"{problem}, which leaves no candidate. Fill in their settings.")
            log.warning(f"{problem}, left out.")
    return is_whole


def _choose(
    prior: Prior, schema: Schema, candidates: Table, context: Table | None, count: int, seed: int
) -> np.ndarray:
    """The positions among the `candidates` of each task's next rows, task after task."""
    names, owners, context, tried_by = _tasks(schema.task, candidates, context)
    tables = [candidates, context] if len(context) else [candidates]
    results = _results(schema.target, context)
    x = np.vstack([np.hstack([c.encode(table) for c in schema.features]) for table in tables])
    x = x + schema.roles.origins
    if novel := [values for column in schema.features for values in _novel(column, tables)]:
        prior, x = widened(prior, np.column_stack(novel)), np.column_stack([x, *novel])
    chosen = []
    for task, name in enumerate(names):
        # Shuffled, so that the seed decides between candidates that the model cannot tell apart.
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(owners == task))
        tried = x[len(candidates) :][tried_by == task], results[tried_by == task]
        chosen.append(rows[search.suggest(prior, x[rows], tried, count=count)])
        if len(chosen[-1]) < count and (len(chosen[-1]) or len(names) > 1):
            whose = f" for the task {name!r}" if name else ""
            left = counted(len(chosen[-1]), "untried setting")
            log.warning(f"{candidates.source} has only {left}{whose}, so no more are suggested.")
    if not sum(map(len, chosen)):
        raise ValueError(
            f"No candidates are left. {candidates.source} has only rows that equal a tried one in "
            f"the model's settings ({listed([column.name for column in schema.features])}). Add "
            "candidates, or end the search with its best result."
        )
    return np.concatenate(chosen)


def _tasks(
    task: str, candidates: Table, context: Table | None
) -> tuple[list[str], np.ndarray, Table, np.ndarray]:
    """The tasks' names, each candidate's task, the context's rows of those tasks, and their tasks.

    A table of one task need not name it.
    """
    context = candidates.keep(np.zeros(len(candidates), bool)) if context is None else context
    (owners, names), (tried_by, known) = (_named(task, table) for table in (candidates, context))
    if names == [""] or known == [""]:
        if len(several := max(names, known, key=len)) > 1:
            named, other = (candidates, context) if several is names else (context, candidates)
            raise ValueError(
                f"{named.source} has several tasks ({listed(several)}). {other.source} names "
                f"none. Give both a column {task!r}, or keep the new task's rows alone."
            )
        return names, owners, context, tried_by
    if len(context):
        context = of_tasks(context, task, np.array(names, object), "candidate table")
        if unknown := [name for name in names if name not in known]:
            log.warning(
                f"{context.source} has no trials of {listed(unknown)}, so the search starts there "
                f"from the prior. Its tasks are {listed(known)}."
            )
        tried_by, known = _named(task, context)
    return names, owners, context, np.array([*map(names.index, known)], int)[tried_by]


def _named(task: str, table: Table) -> tuple[np.ndarray, list[str]]:
    if not len(table) or not table.has(task):
        return np.zeros(len(table), int), [""] if len(table) else []
    codes, names = table.levels(task)
    if "" in names and len(names) > 1:
        problem = "is missing. Fill in the task's name in every row, or in none."
        raise table.fault(task, codes == names.index(""), problem)
    return codes, names


def _novel(column: Column, tables: list[Table]) -> list[np.ndarray]:
    """What tells apart rows that the column encodes alike, since training saw no such values."""
    if column.kind == "text":
        if not (is_new := np.concatenate([column.codes(table) < 0 for table in tables])).any():
            return []
        levels = (table.levels(column.name) for table in tables)
        texts = np.concatenate([np.array([*map(loosely, names)])[codes] for codes, names in levels])
        if len(new := np.unique(texts[is_new])) > MAX_INDICATORS:
            raise ValueError(
                f"Column {column.name!r} has {len(new):,} texts that training never saw, over the "
                f"limit of {MAX_INDICATORS:,}. Pass fewer candidates. If it is a row id or free "
                "text, fit again and name it in `exclude`."
            )
        return [1.0 * (texts == text) for text in new]
    values = np.concatenate([column.values(table) for table in tables])
    unseen = [] if column.has_gaps else [1.0 * np.isnan(values)]
    unseen += [] if column.spread else [np.nan_to_num(values, nan=column.centre)]
    return [values for values in unseen if np.ptp(values)]
