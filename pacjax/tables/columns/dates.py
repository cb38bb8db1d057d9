"""Dates in their many spellings, as days. Day and month are never told apart by a guess."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.tables.columns.values import COMPACT_DATE, LIKE_A_DATE, OR_CATEGORICAL, is_missing
from pacjax.tables.files.table import TEXT, CellError, Table, matches

_MICROSECONDS_PER_DAY = 86_400e6
_PLAIN = [
    *("%Y %m %d", "%Y %b %d", "%Y %m", "%Y%m%d", "%b %Y", "%m %Y"),
    *("%d %b %Y", "%d %b %y", "%d%b%Y", "%b %d %Y"),
]
_ORDERS = {"day first": ["%d %m %Y", "%d %m %y"], "month first": ["%m %d %Y", "%m %d %y"]}
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S %f", " %I:%M %p", " %I:%M:%S %p"]
# What brings all spellings to those above, in this order.
_SIMPLER = [
    (r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", r"\1"),
    (r"(\d)(?:st|nd|rd|th)", r"\1"),
    # A hyphen after a time starts an offset from UTC, which must not pass for seconds' decimals.
    (r"(:[\d. ]+)-", r"\1~"),
    (r"[-/., \x{a0}\x{202f}]+", " "),
]


def to_days(table: Table, name: str, usual: str) -> tuple[np.ndarray, str]:
    """Read a column of dates, with or without times.

    Returns:
        Days since 1970 in UTC, NaN where missing, and "day first" or "month first" if that
        mattered. `usual` is the order in training.
    """
    if (column := table.column(name)).dtype.kind == "M":
        return _days(pd.to_datetime(column, utc=True)), ""
    cells = table.text(name)
    codes, distinct = pd.factorize(cells)
    texts = pd.Series(distinct)
    filled = ~is_missing(texts)
    days, iso = np.full(len(texts), np.nan), matches(texts, r"\d{4}-\d\d-\d\d.*")
    stamps = texts[iso].str.removesuffix(" UTC")
    days[iso] = _days(pd.to_datetime(stamps, format="ISO8601", errors="coerce", utc=True))
    readings = {order: _complete(days, texts, forms) for order, forms in _ORDERS.items()}
    faults = {order: np.isnan(read) & filled for order, read in readings.items()}
    whole = [order for order in _ORDERS if not faults[order].any()]
    if not whole:
        bad = min((fault[codes] for fault in faults.values()), key=np.sum)
        what = "like the column's others" if (filled[codes] & ~bad).any() else "of a known form"
        cure = "Write 2024-12-31, or with a time and zone 2024-12-31 23:59+01:00."
        raise CellError(cells, bad, f"is not a date {what}. {cure} {OR_CATEGORICAL}")
    if len(whole) == 1 or usual:
        order = usual if usual in whole else whole[0]
        return readings[order][codes], order
    if (differ := (readings[whole[0]] != readings[whole[1]]) & filled).any():
        raise CellError(
            cells, differ[codes], "could be day first or month first. Write 2024-12-31."
        )
    return readings[whole[0]][codes], ""


def from_days(days: np.ndarray) -> np.ndarray:
    """Undo `to_days`, to the millisecond."""
    return np.round(days * _MICROSECONDS_PER_DAY / 1e3).astype("datetime64[ms]")


def _complete(days: np.ndarray, texts: pd.Series, order: list[str]) -> np.ndarray:
    """`days`, with those of the texts not yet read that are dates in this order."""
    days, rest = days.copy(), texts[np.isnan(days)]
    rest = rest[matches(rest, f"{LIKE_A_DATE}|{COMPACT_DATE}")]
    simple = pa.array(rest)
    for pattern, replacement in _SIMPLER:
        simple = pc.replace_substring_regex(simple, pattern, replacement)
    rest = pd.Series(pd.array(simple, TEXT), rest.index)
    # Texts that differ in their digits and letters alone share a format, so a few stand for all.
    shapes = rest.str.replace(r"\d", "0", regex=True).str.replace("[a-zA-Z]", "a", regex=True)
    for _, alike in rest.groupby(shapes):
        few = alike.iloc[:: len(alike) // 5 + 1]
        forms = (day + time for day, time in itertools.product(order + _PLAIN, _TIMES))
        if form := next((form for form in forms if any(_parses(t, form) for t in few)), None):
            days[alike.index] = _days(pd.to_datetime(alike, format=form, errors="coerce", utc=True))
    return days


def _days(moments: pd.Series) -> np.ndarray:
    microseconds = moments.dt.tz_localize(None).to_numpy("datetime64[us]")
    return np.where(np.isnat(microseconds), np.nan, microseconds.view(int) / _MICROSECONDS_PER_DAY)


def _parses(text: str, form: str) -> bool:
    try:
        datetime.datetime.strptime(text, form)
    except ValueError:
        return False
    return True
