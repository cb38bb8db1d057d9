"""Dates in their many spellings, as days. Day and month are never told apart by a guess."""

import datetime
import functools
import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.tables.columns.notation import OR_CATEGORICAL, Parsed, is_missing, settle
from pacjax.tables.files.cells import as_numpy, matches, stored_as
from pacjax.tables.files.table import Table

COMPACT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_MONTH = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sept?"
    r"|september|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
LIKE_A_DATE = (
    r"(?:[A-Za-z]{3,9},? )?(?:"
    + "|".join(rf"\d{{1,4}}{mark}\d\d?{mark}\d{{1,4}}" for mark in ("-", "/", r"\. ?"))
    + rf"|{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?\d{{2,4}}|{_MONTH}[- ](?:{_DAY},? )?\d{{4}}"
    # A spreadsheet's "Mar-24" or "24-Mar" is a month or a day, so it is taken in to be refused.
    + rf"|{_MONTH}-\d\d|\d\d?-{_MONTH}|(?:0?[1-9]|1[0-2])/(?:19|20)\d\d"
    + rf"|\d{{4}}-{_MONTH}-\d\d?|(?:19|20)\d\d-(?:0[1-9]|1[0-2]))(?:(?:,? |T)\d.*)?"
)
_WITH_OFFSET = r".*\d:\d\d[\d:. ]*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)"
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
_AMBIGUOUS = (
    "could be day first or month first. State which, as in `date_format='%d/%m/%Y'`, or write "
    "2024-12-31."
)


def to_days(table: Table, name: str, usual: str) -> Parsed:
    """Read a column of dates, with or without times, as days since 1970 in UTC.

    Args:
        usual: The notation in training: "day first", "month first", a stated format or none.
    """
    if stored_as(cells := table.all_cells(name)) == "times":
        return Parsed(table.kept(as_days(as_numpy(cells))))
    form = table.dialect.date_format or usual * ("%" in usual)
    readings, filled = table.remember(
        ("dates", table.position(name), form),
        lambda: _readings(table.all_text(name), form),
        whole=True,
    )
    presumed = usual if usual in _ORDERS else ""
    problems = functools.partial(_unreadable, form if form in readings else ""), _AMBIGUOUS
    return settle(table, name, readings, filled, presumed=presumed, problems=problems)


def from_days(days: np.ndarray) -> np.ndarray:
    """Undo `to_days`, to the millisecond."""
    return np.round(days * _MICROSECONDS_PER_DAY / 1e3).astype("datetime64[ms]")


def zone_of(table: Table, name: str) -> str | None:
    """That of a typed column of dates, or UTC for text with offsets."""
    if stored_as(cells := table.all_cells(name)) == "times":
        return getattr(cells.type, "tz", None)
    return "UTC" if matches(table.all_text(name), _WITH_OFFSET).any() else None


def on_the_clock(days: np.ndarray, zone: str) -> np.ndarray:
    """Days in UTC, as the clocks of a zone show them."""
    dates = pd.DatetimeIndex(from_days(days), tz="UTC")
    return as_days(dates.tz_convert(zone).tz_localize(None).to_numpy())


def in_format(texts: pa.Array, form: str) -> np.ndarray:
    """The days of the texts that have this format of strftime, or "ISO8601", and else NaN."""
    moments = pd.to_datetime(texts.to_pylist(), format=form, errors="coerce", utc=True)
    days = as_days(moments.tz_localize(None).to_numpy())
    # pandas takes these for dates, in any format.
    return np.where(as_numpy(pc.is_in(texts, pa.array(["now", "today"]))), np.nan, days)


def _readings(cells: pa.Array, form: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """In the stated format if some cell has it, and else in both orders. Also the filled cells."""
    coded = cells.dictionary_encode()
    codes, texts = as_numpy(coded.indices), coded.dictionary
    filled = ~is_missing(texts)
    if form and not np.isnan(days := in_format(texts, form)).all():
        return {form: days[codes]}, filled[codes]
    days, iso = np.full(len(texts), np.nan), matches(texts, r"\d{4}-\d\d-\d\d.*")
    stamps = pc.replace_substring_regex(texts.filter(iso), " UTC$", "")
    days[iso] = in_format(stamps, "ISO8601")
    readings = {order: days.copy() for order in _ORDERS}
    if len(rest := np.flatnonzero(np.isnan(days) & filled)):
        rest = rest[matches(texts.take(rest), f"{LIKE_A_DATE}|{COMPACT_DATE}")]
        for places, alike in _by_shape(texts.take(rest)):
            for order, forms in _ORDERS.items():
                readings[order][rest[places]] = _in_some_format(alike, forms + _PLAIN)
    return {order: read[codes] for order, read in readings.items()}, filled[codes]


def _by_shape(texts: pa.Array) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Simplified texts that differ in their digits and letters alone, and so share a format."""
    for pattern, replacement in _SIMPLER:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    shapes = pc.replace_substring_regex(texts, r"\d", "0")
    codes = as_numpy(
        pc.replace_substring_regex(shapes, "[a-zA-Z]", "a").dictionary_encode().indices
    )
    for code in np.unique(codes):
        places = np.flatnonzero(codes == code)
        yield places, texts.take(places)


def _in_some_format(alike: pa.Array, days: list[str]) -> np.ndarray:
    few = alike[:: len(alike) // 5 + 1].to_pylist()
    forms = (day + time for day, time in itertools.product(days, _TIMES))
    form = next((form for form in forms if any(_parses(text, form) for text in few)), None)
    return in_format(alike, form) if form else np.full(len(alike), np.nan)


def _unreadable(form: str, others_fit: bool) -> str:
    what = "like the column's others" if others_fit else "of a known form"
    what = f"of the form {form}" if form else what
    return (
        f"is not a date {what}. Pass `date_format`, or write 2024-12-31, or with a time and zone "
        f"2024-12-31 23:59+01:00. {OR_CATEGORICAL}"
    )


def as_days(moments: np.ndarray) -> np.ndarray:
    """NumPy's dates of any unit, as days since 1970."""
    microseconds = moments.astype("datetime64[us]")
    return np.where(np.isnat(microseconds), np.nan, microseconds.view(int) / _MICROSECONDS_PER_DAY)


def _parses(text: str, form: str) -> bool:
    try:
        datetime.datetime.strptime(text, form)
    except ValueError:
        return False
    return True
