"""The times that come after a series' own: in months, in the slots of a week, or at even steps."""

import numpy as np
import pandas as pd

from pacjax.tables.columns.dates import as_days, from_days

_DAY, _WEEK, _DAYS_IN_A_MONTH = 86_400, 7 * 86_400, 365.25 / 12
_MOST_SLOTS = 1_000


def as_dates(days: np.ndarray, clock: str | None, zone: str | None) -> pd.DatetimeIndex:
    """Days on the clock of one zone, as dates of another."""
    dates = pd.DatetimeIndex(from_days(days))
    dates = dates.tz_localize(clock, np.zeros(len(dates), bool), "shift_forward")
    return dates.tz_convert(zone) if zone else dates


def follows_the_clock(step: float | None, week: list[int] | None) -> bool:
    """Whole days and opening hours keep their hour as clocks change. Other steps stay even."""
    return (step or 1) >= 0.9 or 0 < len(week or []) * (step or 1) < 6.5


def slots_of(days: np.ndarray) -> list[int] | None:
    """The seconds into a week at which rows recur: in two weeks, or failing that on two days."""
    seconds = np.unique(np.round(days * _DAY))
    has_hours = len(np.unique(seconds % _DAY)) > 1
    return _recurring(seconds, _WEEK) or (_recurring(seconds, _DAY) if has_hours else None)


def _recurring(seconds: np.ndarray, period: int) -> list[int] | None:
    slots, counts = np.unique(seconds % period, return_counts=True)
    # A stray row, such as one Saturday in a year of weekdays, opens no slot.
    if counts.min() == 1 and (np.median(counts) < 4 or np.sum(counts == 1) > len(seconds) / 10):
        return None
    slots = np.add.outer(np.arange(0, _WEEK, period), slots[counts > 1]).ravel()
    return slots.astype(int).tolist() if len(slots) <= _MOST_SLOTS else None


def next_numbers(times: np.ndarray, count: int, usual: float) -> np.ndarray:
    """After distinct, rising times. A single one takes the `usual` step."""
    return np.round(times[-1] + _step(times, usual) * np.arange(1, count + 1), 9)


def next_dates(days: np.ndarray, count: int, usual: float, week: list[int] | None) -> np.ndarray:
    """Likewise for dates. A series too short to show its own slots takes those of `week`."""
    step, seconds = _step(days, usual), np.round(days * _DAY)
    # Such as each month's first working day.
    if step > 27 and len(days) > 2 and (rule := pd.infer_freq(from_days(days)) or "")[:1] == "B":
        return as_days(pd.date_range(from_days(days[-1]), periods=count + 1, freq=rule)[1:].values)
    if step > 27 and (monthly := _next_months(days, count, step)) is not None:
        return monthly
    if 1 < step < 27 and (twice := _next_half_months(days, count)) is not None:
        return twice
    slots = np.array(_recurring(seconds, _WEEK) or week or slots_of(days) or [])
    if not 1 <= step * _DAY < _WEEK or np.isin(seconds % _WEEK, slots).mean() < 0.9:
        return days[-1] + step * np.arange(1, count + 1)
    places = seconds // _WEEK * len(slots) + slots.searchsorted(seconds % _WEEK, "right") - 1
    places = np.unique(places)
    stride = max(round(usual * _DAY / _step(np.r_[slots, slots[0] + _WEEK], 0)), 1)
    weeks, later = np.divmod(next_numbers(places, count, stride).astype(int), len(slots))
    return (weeks * _WEEK + slots[later]) / _DAY


def _next_months(days: np.ndarray, count: int, step: float) -> np.ndarray | None:
    """None unless the dates are whole months apart. A month that is too short gives its end."""
    months, size = from_days(days).astype("datetime64[M]"), round(step / _DAYS_IN_A_MONTH)
    day = np.floor(days) - as_days(months)
    are_ends = (np.floor(days) + 1 == as_days(months + 1)).all()
    is_about = abs(step - size * _DAYS_IN_A_MONTH) < 1.5 and len(set(np.diff(days))) != 1
    if not (is_about or (len(days) > 1 and (are_ends or not np.ptp(day)))):
        return None
    later = months[-1] + size * np.arange(1, count + 1)
    found = np.minimum(as_days(later) + (30 if are_ends else day.max()), as_days(later + 1) - 1)
    return found + days[-1] % 1


def _next_half_months(days: np.ndarray, count: int) -> np.ndarray | None:
    """None unless the dates keep to two days of the month, or its end if that is earlier."""
    months, whole = from_days(days).astype("datetime64[M]"), np.floor(days)
    day, is_end = whole - as_days(months), whole + 1 == as_days(months + 1)
    slots = np.unique(np.r_[day[~is_end], [30] * int(len(set(day[~is_end])) < 2)])
    is_weekly = not (np.diff(whole) % 7).any()
    if (
        len(slots) != 2
        or (day[is_end] > slots[1]).any()
        or is_weekly
        or len(set(np.diff(whole))) < 2
        or months[0] == months[-1]
    ):
        return None
    later = months[-1] + np.arange(count + 1)[:, None]
    found = np.minimum(as_days(later) + slots, as_days(later + 1) - 1).ravel()
    return found[found > whole[-1]][:count] + days[-1] % 1


def _step(times: np.ndarray, usual: float) -> float:
    """The median gap, or of two the smaller: a gap is more often a missing row."""
    return np.sort(np.diff(times))[len(times) // 2 - 1] if len(times) > 1 else usual
