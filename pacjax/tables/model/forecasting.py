"""The query that a horizon stands for: each series' next steps."""

import numpy as np
import pandas as pd

from pacjax.data.checks import require_count
from pacjax.data.wording import listed
from pacjax.tables.columns import dates, steps
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files.table import Table, require_size
from pacjax.tables.model.predictions import copied_cells

MAX_HORIZON = 1_000


def require_horizon(horizon: int, schema: Schema) -> None:
    """Refuse one that is out of range, or a model without a time to count it in."""
    require_count(1, horizon=horizon)
    if horizon > MAX_HORIZON:
        raise ValueError(f"`horizon={horizon}` is over the limit of {MAX_HORIZON:,}. Pass fewer.")
    if schema.roles.time is None:
        raise ValueError(
            "`horizon` counts steps of time, and the model has none. Name the time column, which "
            "must be a feature, with `order_by` when fitting."
        )


def next_rows(schema: Schema, context: Table | None, horizon: int) -> pd.DataFrame:
    """For each task, in the context's order, the times after its last row with a target."""
    require_horizon(horizon, schema)
    others = [column for column in schema.features if not schema.is_time(column)]
    sized = [schema.size.column.name] if schema.size else []
    if needed := [column.name for column in others if not column.is_constant] + sized:
        raise ValueError(
            f"The model also needs {listed(needed)} at the times to come. Pass those rows as "
            f"`query` in place of `horizon`{', or fit with these in `exclude`' * (not sized)}."
        )
    if context is None or not len(context) or (time := schema.order_by) is None:
        raise ValueError("`horizon` continues each task's rows. Pass them as `context`.")
    kept, (owners, names) = (
        ~np.any([*schema.gaps(context).values()], 0),
        context.levels(schema.task),
    )
    if "" in names:
        problem = "is missing. Every row needs its task's name: fill it in, or drop the row."
        raise context.fault(schema.task, owners == names.index(""), problem)
    if not (sizes := np.bincount(owners[kept], minlength=len(names))).all():
        problem = "has no row with a target and a time to go on from. Drop it, or pass `query`."
        raise context.fault(schema.task, sizes[owners] == 0, problem)
    require_size("The forecast", len(names) * horizon, 1)
    times = time.parse(context.keep(kept)).values
    clock = zone = dates.zone_of(context, time.name) if time.kind == "date" else None
    if zone:
        clock = (time.zone or zone) if steps.follows_the_clock(schema.step, schema.week) else "UTC"
        times = dates.on_the_clock(times, clock)
    series = [*map(np.unique, np.split(times[owners[kept].argsort()], np.cumsum(sizes)[:-1]))]
    if not schema.step and min(map(len, series)) < 2:
        raise ValueError(
            "A task has a single time, and the model knows no step. Pass `query`, or fit again."
        )
    if time.kind == "date":
        days = [steps.next_dates(one, horizon, schema.step or 0, schema.week) for one in series]
        later = steps.as_dates(np.hstack(days), clock, zone)
    else:
        _refuse_months_as_numbers(time.name, times)
        numbers = np.hstack([steps.next_numbers(one, horizon, schema.step or 0) for one in series])
        later = pd.to_numeric(numbers, downcast="integer") + np.int64(0)
    is_first = ~pd.Series(owners).duplicated().to_numpy()
    copied = [context.position(name) for name in (schema.task, *(c.name for c in others))]
    copied += [context.position(schema.within)] if schema.within else []
    rows = copied_cells(context.keep(is_first)).iloc[np.arange(len(names)).repeat(horizon), copied]
    rows.insert(1, context.find(time.name), later)
    return rows.reset_index(drop=True)


def _refuse_months_as_numbers(name: str, times: np.ndarray) -> None:
    years, months = np.divmod(times, 100)
    if ((years >= 1900) & (years < 2100) & np.isin(months, range(1, 13))).all():
        raise ValueError(
            f"{name!r} seems to hold months, such as {times[0]:.0f}, which would be counted past "
            f"12. Write them as dates, such as {years[0]:.0f}-{months[0]:02.0f}, and fit again."
        )
