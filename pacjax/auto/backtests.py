"""Episodes in calendar time: series are forecast from several origins.

A member predicts them without their own rows, and without any row from after the origin. Otherwise
other series would tell it the very dates that it is to forecast.
"""

import numpy as np

from pacjax.auto import settings
from pacjax.auto.calendar import Calendar
from pacjax.auto.episodes import Batch, Episodes
from pacjax.auto.samples import Samples
from pacjax.data.task_set import Rows

# If series have parents, each origin sets aside one fold of those.
NUM_ORIGINS, NUM_FOLDS = 6, 3
_SIZES = 0, 1, 2, 5, 12, 32, 96
# With fewer of the series running at the origins, they share too little of their time.
_LEAST_RUNNING = 0.4


def run_side_by_side(rows: Rows, times: np.ndarray) -> bool:
    """Whether enough of the series are running when the typical one ends."""
    starts, ends = times[rows.offsets[:-1]], times[rows.offsets[1:] - 1]
    end = np.median(ends)
    return bool(np.mean((starts < end) & (end <= ends)) >= _LEAST_RUNNING)


def draw(
    rows: Rows, times: np.ndarray, calendar: Calendar, samples: Samples, has_parents: bool
) -> list[Batch]:
    """Batches for each origin, or none if the series do not run side by side."""
    firsts = np.concatenate([group.places[:, 0] for group in samples.scored])
    ids, numbers = rows.owners[firsts], np.concatenate([group.tasks for group in samples.scored])
    groups = np.arange(len(samples.scored)).repeat([len(group.tasks) for group in samples.scored])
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
        is_running &= (numbers % NUM_FOLDS == fold % NUM_FOLDS) | (not has_parents)
        chosen = np.flatnonzero(is_running)[numbers[is_running].argsort(stable=True)]
        chosen = np.roll(chosen, -most * fold)[:most]
        sizes = [
            size for size in _SIZES if np.sum((cuts - starts)[chosen] >= size) > len(chosen) / 5
        ]
        for group in np.unique(groups[chosen]):
            own = chosen[groups[chosen] == group]
            rest = _episodes(sizes, horizon, starts[own, None], cuts[own, None], lasts[own, None])
            tasks = own - groups.searchsorted(group)
            batches.append(Batch(fold, group, tasks, *rest[:2], numbers[own], rest[2], origin))
    return batches if np.mean(running) >= _LEAST_RUNNING and len(ids) >= NUM_FOLDS else []


def _episodes(
    sizes: list[int], horizon: int, starts: np.ndarray, cuts: np.ndarray, lasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Episodes]]:
    """A batch's `places`, `mask` and `episodes`.

    Each series has the rows from `starts` to `cuts` as its history, and is scored to `lasts`.
    """
    wanted, found = cuts + np.arange(-max(sizes), horizon), []
    for size in sizes:
        tasks = np.flatnonzero(cuts - starts >= size)[:, None]
        context = np.arange(max(sizes) - max(size, 1), max(sizes)) + 0 * tasks
        query = np.arange(max(sizes), max(sizes) + horizon) + 0 * tasks
        found.append(Episodes(size, tasks, context, query, wanted[tasks, query] < lasts[tasks, 0]))
    places, mask = np.clip(wanted, starts, lasts - 1), (starts <= wanted) & (wanted < cuts)
    return places, mask, [one for one in found if len(one.tasks)]
