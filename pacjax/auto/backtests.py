"""Episodes in calendar time: series are forecast from several origins.

A member predicts them without those series, and without any row from after the origin. Otherwise
other series would tell it the very dates that it is to forecast.
"""

import numpy as np

from pacjax.auto import settings
from pacjax.auto.calendar import Calendar
from pacjax.auto.episodes import Batch, Episodes
from pacjax.auto.samples import Samples
from pacjax.data.task_set import Rows

# Each origin sets aside one fold of the series.
NUM_ORIGINS, NUM_FOLDS = 6, 3
_SIZES = 0, 1, 2, 5, 12, 32, 96
# With fewer of the series running at the origins, they share too little of their time.
_LEAST_RUNNING = 0.4


def run_side_by_side(rows: Rows, times: np.ndarray) -> bool:
    """Whether enough of the series are running when the typical one ends."""
    starts, ends = times[rows.offsets[:-1]], times[rows.offsets[1:] - 1]
    end = np.median(ends)
    return bool(np.mean((starts < end) & (end <= ends)) >= _LEAST_RUNNING)


def draw(rows: Rows, times: np.ndarray, calendar: Calendar, samples: Samples) -> list[Batch]:
    """A batch for each origin, or none if the series do not run side by side."""
    firsts = np.concatenate([group.places[:, 0] for group in samples.scored])
    ids, numbers = rows.owners[firsts], np.concatenate([group.tasks for group in samples.scored])
    starts, ends = rows.offsets[ids], rows.offsets[ids + 1]
    end, step = np.median(times[ends - 1]), calendar.step
    num_times = int((end - np.median(times[starts])) / step) + 1
    horizon = calendar.horizon(num_times)
    # The origins go through a whole season, and leave half of the history before them.
    spread = min(max(calendar.season or 0, 2 * horizon), (num_times - horizon) // 2)
    most = max(2 * settings.SCORED_ROWS // (NUM_ORIGINS * horizon), 4)
    batches, running = [], []
    for fold, back in enumerate(horizon + np.linspace(0, spread, NUM_ORIGINS).round()):
        origin = end - (back - 0.5) * step
        cuts, lasts = (
            np.array([a + times[a:b].searchsorted(t) for a, b in zip(starts, ends, strict=True)])
            for t in (origin, origin + horizon * step)
        )
        is_running = (starts < cuts) & (cuts < lasts)
        running.append(is_running.mean())
        chosen = np.flatnonzero(is_running & (numbers % NUM_FOLDS == fold % NUM_FOLDS))
        if len(chosen := np.roll(chosen, -most * (fold // NUM_FOLDS))[:most]):
            ranges = starts[chosen, None], cuts[chosen, None], lasts[chosen, None]
            batches.append(_batch(fold, origin, horizon, *ranges))
    return batches if np.mean(running) >= _LEAST_RUNNING and len(ids) >= NUM_FOLDS else []


def _batch(
    fold: int, origin: float, horizon: int, starts: np.ndarray, cuts: np.ndarray, lasts: np.ndarray
) -> Batch:
    """Each series has the rows from `starts` to `cuts` as its history, and is scored to `lasts`."""
    sizes = [size for size in _SIZES if np.mean(cuts - starts >= size) >= 0.2]
    wanted, found = cuts + np.arange(-max(sizes), horizon), []
    for size in sizes:
        tasks = np.flatnonzero(cuts - starts >= size)[:, None]
        context = np.arange(max(sizes) - max(size, 1), max(sizes)) + 0 * tasks
        query = np.arange(max(sizes), max(sizes) + horizon) + 0 * tasks
        found.append(Episodes(size, tasks, context, query, wanted[tasks, query] < lasts[tasks, 0]))
    return Batch(fold, 0, np.zeros(0, int), np.clip(wanted, starts, lasts - 1), found, origin)
