"""Time that all tasks share, with its step and its cycles."""

from typing import NamedTuple

import numpy as np

# Of a series' rows, those that a forecast adapts on. The latest half are consecutive.
MOST_CONTEXT_ROWS = 160
_CYCLES_IN_DAYS = {"day": 1.0, "week": 7.0, "year": 365.25}
# A cycle needs this many steps in a period, and this many periods in training.
_LEAST_STEPS, _LEAST_PERIODS = 1.9, 1.25
_LEAST_HORIZON, _MOST_HORIZON = 8, 28
_GOLDEN = (5**0.5 - 1) / 2


class Calendar(NamedTuple):
    """In the time's unit, which for dates is days.

    Attributes:
        step: The usual distance between a task's rows.
        cycles: Each one's period, by name, from the shortest.
    """

    step: float
    cycles: dict[str, float]

    @classmethod
    def of_dates(cls, step: float, span: float) -> "Calendar":
        """With the cycles that dates at this step, over this span, can show."""
        shown = {
            name: period
            for name, period in _CYCLES_IN_DAYS.items()
            if _LEAST_STEPS * step <= period <= (span + step) / _LEAST_PERIODS
        }
        return cls(step, shown)

    def scaled(self, factor: float) -> "Calendar":
        """In another unit."""
        return Calendar(self.step * factor, {k: v * factor for k, v in self.cycles.items()})

    @property
    def season(self) -> int | None:
        """The steps in the shortest cycle."""
        return round(min(self.cycles.values()) / self.step) if self.cycles else None

    def horizon(self, num_times: int) -> int:
        """The steps to try forecasts for, of series that have this many times."""
        wanted = np.clip(self.season or 0, _LEAST_HORIZON, _MOST_HORIZON)
        return int(max(min(wanted, num_times // 4), 1))


def history(size: int, most: int, phase: float = 0.0) -> np.ndarray:
    """The places of at most `most` of a series' rows: the latest, and some from all earlier times.

    Those are spread by the golden ratio, which falls in step with no cycle. Another `phase`, from
    0 to 1, gives other ones.
    """
    if size <= most:
        return np.arange(size)
    earlier, count = size - most // 2, most - most // 2
    # Each in a stretch of its own.
    edges = np.arange(count + 1) * earlier // count
    spread = edges[:-1] + ((np.arange(count) * _GOLDEN + phase) % 1 * np.diff(edges)).astype(int)
    return np.r_[spread, np.arange(earlier, size)]
