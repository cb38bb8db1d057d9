"""Columns that name a row or a task, and so say nothing about new ones."""

import dataclasses
import logging
import re

import numpy as np

from pacjax.tables.columns.column import Column
from pacjax.tables.columns.kinds import WITH_UNIT
from pacjax.tables.columns.notation import GAPS
from pacjax.tables.files.cells import matches
from pacjax.tables.files.table import Table

ID_NAME = r"(?i:(?:^|[\W_])(?:id|uuid|serial))$|[a-z]I[dD]$"
_ROW_NAME = r"(?i)idx|index|row[\W_]?(?:id|idx|index|names?|no|num|number)|Unnamed: \d+"
_TIME_NAME = r"(?i)time|date|day|week|month|year|hour|minute|second|step|visit|trial|period|^t$"
_ROW_ID, _TASK_NAME = "looks like a row id", "only names its task"
# Fewer values than this are all different by chance.
_FEWEST = 10

log = logging.getLogger(__name__)


def identifies(table: Table, name: str, kind: str, task: str) -> str:
    """Why a column is no feature, in words that follow its name, or else ""."""
    owners = table.levels(task).codes
    if kind == "text":
        codes, texts = table.levels(name)
        filled = np.array([text.lower() not in GAPS for text in texts])
        # Measurements with their units have another cure.
        if matches(texts, WITH_UNIT)[filled].all():
            return ""
        if filled.sum() >= max(0.9 * len(table), _FEWEST):
            return f"{_ROW_ID} or free text"
        return _TASK_NAME * _one_for_each_task(codes[filled[codes]], owners[filled[codes]])
    if kind == "date":
        return ""
    values = Column(name, kind).parse(table).values
    values, owners = values[~np.isnan(values)], owners[~np.isnan(values)]
    if len(values) < _FEWEST or (values != np.round(values)).any():
        return ""
    distinct, is_named = np.unique(values), re.search(ID_NAME, name)
    # Frames that were joined end to end number their rows anew in each task.
    if re.fullmatch(_ROW_NAME, name) and _num_pairs(values, owners) >= 0.99 * len(values):
        return _ROW_ID
    if len(distinct) < 0.99 * len(values):
        return _TASK_NAME * bool(is_named and _one_for_each_task(values, owners))
    # Measurements that lay this close together would repeat.
    is_dense = np.median(np.diff(distinct)) <= min(4, len(values) / _FEWEST)
    # A table that is sorted by a measurement has its tasks mixed up.
    in_blocks = np.count_nonzero(np.diff(owners)) < len(np.unique(owners)) <= len(values) / 2
    counts_rows = is_dense or (in_blocks and (np.diff(values) > 0).all())
    return _ROW_ID * bool(is_named or (counts_rows and not re.search(_TIME_NAME, name)))


def without_private(table: Table, column: Column, task: str) -> Column:
    """Without the categories, or the mark of gaps, that a single one of many tasks has.

    The covariance of such an input's weight with the others is that task's values.
    """
    owners, names = table.levels(task)
    if len(names) < _FEWEST:
        return column
    has_gaps = column.has_gaps and len(np.unique(owners[column.missing(table)])) > 1
    codes = column.codes(table).astype(np.int64) if column.categories else owners[:0]
    pairs = np.unique((codes * len(names) + owners[: len(codes)])[codes >= 0])
    counts = np.bincount(pairs // len(names), minlength=len(column.categories))
    kept = dict(pair for pair, n in zip(column.categories.items(), counts, strict=True) if n > 1)
    if len(kept) < len(counts):
        log.warning(
            f"Categories of {column.name!r} that only one task has count as unseen, lest a saved "
            "model give that task away. To keep them, name the column in `categorical`."
        )
        kept = {text: share / sum(kept.values()) for text, share in kept.items()}
    return dataclasses.replace(column, categories=kept, has_gaps=has_gaps)


def _num_pairs(values: np.ndarray, owners: np.ndarray) -> int:
    """The sum over tasks of the number of distinct values in each."""
    codes = np.unique(values, return_inverse=True)[1]
    return len(np.unique(owners.astype(np.int64) * len(values) + codes))


def _one_for_each_task(values: np.ndarray, owners: np.ndarray) -> bool:
    """But for a few namesakes and misspellings."""
    tasks, distinct = len(np.unique(owners)), len(np.unique(values))
    return distinct >= max(0.8 * tasks, 3) and _num_pairs(values, owners) <= 1.2 * tasks
