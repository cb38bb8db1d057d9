"""A table of held-out tasks, read and split for a score or a guarantee."""

from __future__ import annotations

import dataclasses
import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacjax.auto.roles import likely_times
from pacjax.certificates.trial import Trial, trial_of
from pacjax.data import TaskSet
from pacjax.data.checks import require_count
from pacjax.data.wording import counted, listed
from pacjax.deferred import jax
from pacjax.tables.columns.column import loosely
from pacjax.tables.columns.schema import TIME_NAME, Grouped, Schema
from pacjax.tables.columns.suspects import without_totals
from pacjax.tables.files.cells import fold, stored_as
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.reading import Source, read_table
from pacjax.tables.files.table import Table
from pacjax.tables.model import episodes, parents

log = logging.getLogger(__name__)


class HeldOut(NamedTuple):
    """A table's tasks, and in `split` those that have `shots` rows to adapt on and more to score.

    Attributes:
        schema: The model's, with the time column that was asked for.
    """

    schema: Schema
    table: Table
    grouped: Grouped
    split: TaskSet
    shots: int

    @classmethod
    def read(
        cls,
        key: jax.Array,
        schema: Schema,
        source: Source,
        shots: int,
        order_by: str | None,
        dialect: Dialect,
    ) -> HeldOut:
        """Read and split a table."""
        if shots is None:
            raise ValueError("Pass `shots`: the number of each task's rows to adapt on.")
        require_count(0, shots=shots)
        if shots > episodes.MAX_CONTEXT_ROWS:
            raise ValueError(
                f"`{shots=}` is over the limit of {episodes.MAX_CONTEXT_ROWS:,}. Lower it."
            )
        table = without_totals(read_table(source, schema.names, dialect), schema.task)
        table = dataclasses.replace(table, within=schema.within) if schema.within else table
        schema = schema if order_by is None else schema.ordered_by(table, order_by)
        grouped = schema.group(table)
        return cls(
            schema, table, grouped, episodes.split(key, schema, table, grouped, shots), shots
        )

    @property
    def num_left_out(self) -> int:
        """The tasks with no row to score."""
        return self.grouped.tasks_left_out + len(self.grouped.names) - len(self.split)

    @property
    def names(self) -> np.ndarray:
        """Of the tasks in `split`."""
        return self.grouped.names[self.grouped.sizes > self.shots]

    def forecasts(self, key: jax.Array) -> TaskSet | None:
        """If contexts are random rows but there is a likely time, the tasks split by that."""
        rows = episodes.rows_of(self.grouped)
        if not self.shots or (times := likely_times(self.schema.roles, rows)) is None:
            return None
        order = np.lexsort((times, rows.owners))
        grouped = self.grouped._replace(x=rows.x[order], y=rows.y[order])
        schema = dataclasses.replace(self.schema, order_by=self.schema.likely_time)
        return episodes.split(key, schema, self.table, grouped, self.shots)

    def trial(self, group: str | None) -> Trial:
        """For a guarantee. `group` names the column of each task's group."""
        time, left_out = self.schema.order_by, self.grouped.rows_left_out
        if time is None and self.shots:
            self._note_unused_time()
        trial = trial_of(
            TaskSet(episodes.rows_of(self.grouped)),
            self.split,
            self.shots,
            ordered=time is not None,
            order_by=time.name if time else None,
            groups=None if group is None else self.groups(group),
        )
        scope = [] if group is None else [f"a group is a value of {self.table.find(group)!r}"]
        if self.schema.within:
            scope.append("a task's siblings are predicted with it, from contexts of the same size")
        if left_out:
            needed = " and ".join(repr(c.name) for c in (self.schema.target, time) if c)
            rows = counted(left_out, "row")
            scope.append(f"it covers only rows with {needed} filled in ({rows} left out)")
        return trial.stating(scope=tuple(scope), num_left_out=self.num_left_out)

    def _note_unused_time(self) -> None:
        schema, sheet = self.schema, self.table.whole
        dates = {fold(column.name) for column in schema.features if column.kind == "date"}
        times = [
            name
            for name, cells in zip(sheet.header, sheet.columns, strict=True)
            if fold(name) not in (fold(schema.task), fold(schema.target.name))
            and (fold(name) in dates or stored_as(cells) == "times" or TIME_NAME.search(fold(name)))
        ]
        if times:
            log.warning(
                f"{self.table.source} seems to have a time column ({listed(times)}), but each "
                "task's context is picked at random, later rows included. The guarantee does not "
                f"hold for predicting later rows from the first: for that, pass "
                f"`order_by={times[0]!r}`."
            )

    def groups(self, column: str) -> np.ndarray:
        """Each task's group."""
        return self.table.remember(("groups", column), lambda: self._groups(column))

    def _groups(self, column: str) -> np.ndarray:
        table, within = self.table, self.schema.within
        if within and table.find(column) != table.find(within):
            raise ValueError(
                f"Tasks of one {within!r} inform each other, so that is the group of a guarantee. "
                "Leave `group` out."
            )
        if within:
            return parents.names_of(self.grouped.names).astype(str)
        cells = pd.DataFrame(
            {
                "task": table.text(self.schema.task).to_pandas(),
                "group": table.text(column).to_pandas(),
            }
        )
        pairs = cells[cells["group"] != ""].drop_duplicates()
        pairs = pairs.assign(group=[*map(loosely, pairs["group"])]).drop_duplicates()
        counts = pairs["task"].value_counts().reindex(self.grouped.names, fill_value=0)
        if len(wrong := counts.index[counts != 1]):
            raise ValueError(
                f"{table.source}: `group={column!r}` is empty, or has several values, for "
                f"{counted(len(wrong), 'task')} ({listed(wrong)}). Give each task one group."
            )
        named = pairs[pairs["task"].isin(counts.index)]
        groups = named.set_index("task")["group"][self.grouped.names].to_numpy(str)
        # Only a feature's categories tell which groups training saw.
        same = [c for c in self.schema.features if table.find(c.name) == table.find(column)]
        if known := sorted({loosely(name) for c in same for name in c.categories} & {*groups}):
            raise ValueError(
                f"{table.source}: the model was trained on tasks of {column!r} {listed(known)}, "
                "so these are no new groups. Keep whole groups out of fit."
            )
        return groups
