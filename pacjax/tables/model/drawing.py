"""Joint draws of a query's targets, and totals from them."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import scipy.sparse

from pacjax.auto import drawing
from pacjax.auto.explaining import is_default
from pacjax.core.learner import MetaLearner
from pacjax.data.checks import require_count
from pacjax.inference.threads import one_blas_thread
from pacjax.tables.columns.schema import Schema
from pacjax.tables.model import parents, predictions
from pacjax.tables.model.asking import Asked

MAX_VALUES, MAX_TASK_ROWS = 250_000_000, 5_000
# For totals, as `MAX_VALUES` allows.
_DRAWS = 500, 4_000

log = logging.getLogger(__name__)


def require_able(learner: MetaLearner, what: str) -> None:
    """Refuse a model that does not know what rows share."""
    if not is_default(learner):
        raise ValueError(
            f"{what} needs to know what rows share, which only the default method of this release "
            "does. Fit again with `method='auto'`."
        )


def sample(schema: Schema, asked: Asked, draws: int, seed: int) -> np.ndarray:
    """See `TableModel.sample`."""
    require_count(1, draws=draws)
    _require_size(asked, draws)
    found = np.empty((draws, len(asked.table)))
    for rows, values in _drawn(schema, asked, draws, seed):
        found[:, asked.grouped.places[rows]] = values.T
    return predictions.labels(schema)[found.astype(int)] if schema.num_classes else found


def totals(
    schema: Schema, asked: Asked, by: Sequence[str], request: predictions.Request, seed: int
) -> tuple[np.ndarray, list[int], dict[str, np.ndarray]]:
    """Each group's first row, the places of the columns that name it, and those of its total."""
    table, places = asked.table, asked.grouped.places
    if schema.num_classes:
        raise ValueError(
            f"`total_by` adds up numbers, and {schema.target.name!r} has classes. To count a "
            "class, fit a target of 0 and 1 with `kind='regression'`."
        )
    by = [*dict.fromkeys(map(table.find, by))]
    if schema.within and table.find(schema.task) in by:
        by = [*dict.fromkeys([table.find(schema.within), *by])]
    keys = pd.DataFrame({i: _keys(schema, asked, name) for i, name in enumerate(by)})
    groups = keys.groupby([*keys], sort=False, dropna=False).ngroup().to_numpy()
    draws = int(np.clip(MAX_VALUES // len(table), *_DRAWS))
    _require_size(asked, draws)
    if request.calibration:
        log.warning("Calibration guarantees the intervals of single rows, and not those of totals.")
    sums = scipy.sparse.csc_array((np.ones(len(places)), (groups[places], np.arange(len(places)))))
    found = np.zeros((sums.shape[0], draws))
    for rows, values in _drawn(schema, asked, draws, seed):
        own = np.unique(groups[places[rows]])
        found[own] += sums[:, rows][own] @ values
    added = {"mean": sums @ (asked.prediction.mean.astype(float) + schema.origin)}
    levels = {"lower": (1 - request.level) / 2, "upper": (1 + request.level) / 2}
    levels |= {f"q_{share}": share for share in request.quantiles}
    ends = np.quantile(found, [*levels.values()], axis=1, method="inverted_cdf")
    added |= {"std": found.std(axis=1), **dict(zip(levels, ends, strict=True))}
    if request.above is not None:
        added["prob_above"] = np.mean(found > request.above, axis=1)
    return np.unique(groups, return_index=True)[1], [*map(table.position, by)], added


def _keys(schema: Schema, asked: Asked, name: str) -> np.ndarray:
    """Equal for the cells that the model reads as equal, such as two spellings of a date."""
    table = asked.table
    for column in schema.features:
        if table.find(column.name) == name and column.kind != "text":
            return column.values(table)
        if table.find(column.name) == name:
            codes = column.codes(table)
            return np.where(codes >= 0, codes, -1 - table.levels(name).codes)
    if schema.within and table.find(schema.within) == name:
        return parents.numbers_of(asked.grouped.names).repeat(asked.grouped.sizes)[
            asked.grouped.places.argsort()
        ]
    return table.levels(name).codes


def _require_size(asked: Asked, draws: int) -> None:
    if len(asked.table) * draws > MAX_VALUES or asked.grouped.sizes.max() > MAX_TASK_ROWS:
        raise ValueError(
            f"{draws:,} draws of {len(asked.table):,} rows are over the limit of {MAX_VALUES:,} "
            f"values, or a task has over {MAX_TASK_ROWS:,} rows. Pass a smaller query."
        )


def _drawn(
    schema: Schema, asked: Asked, count: int, seed: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Some of the tasks' rows at a time, with their `[rows, draws]` targets."""
    generator, (context, query) = np.random.default_rng(seed), asked.tasks.parts
    numbers = parents.numbers_of(asked.grouped.names) if schema.within else None
    with one_blas_thread(), np.errstate(all="ignore"):
        siblings = numbers, asked.sibling_correlation
        signal = drawing.signal(generator, asked.shared, (context, query), *siblings, count)
        for rows, values in drawing.targets(generator, asked.prediction, signal):
            if not np.isfinite(values).all():
                raise FloatingPointError("A draw is not finite. Check the rows for extreme values.")
            yield rows, values + (0 if schema.num_classes else schema.origin)
