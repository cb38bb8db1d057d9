"""Numbers and dates from text cells. What could be read in two ways is refused, not guessed."""

import datetime
import itertools
import re

import numpy as np
import pandas as pd

from pacjax.tables.reading import CellError, Table

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", ".", "-"}
_SPACERS = " '\u00a0\u202f\u2019"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: rf"[-+\u2212]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+)(?:[{mark}]\d*)?"
    rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, other in _OTHER_MARK.items()
}
# Also takes in currency and per cent signs, so that such a column is refused, not made categories.
_LIKE_A_NUMBER = rf"[^\w]{{0,3}}\d[\d.,{_SPACERS}]*(?:[eE][-+]?\d+)?[^\w]{{0,2}}"
_LIKE_A_DATE = (
    r"(?:\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|[A-Za-z]{3,9} \d\d?, \d{4})(?:[ T]\d.*)?"
)
_DAYS = [
    *(
        mark.join(order.split())
        for mark in "/.-"
        for order in ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y")
    ),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%d-%b-%Y", "%d-%b-%y"),
]
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"


def guess_kind(cells: pd.Series) -> str:
    """Whether most of a column's filled cells look like a "date" or a "number", or are "text"."""
    counts = cells.value_counts()
    counts = counts[~counts.index.str.casefold().isin(_MISSING)]
    for kind, pattern in (("date", _LIKE_A_DATE), ("number", _LIKE_A_NUMBER)):
        if 2 * counts[_matches(counts.index, pattern)].sum() >= max(counts.sum(), 1):
            return kind
    return "text"


def require_filled(cells: pd.Series, kind: str) -> None:
    """Refuse missing cells. In text, "NA" and its like are ordinary words."""
    missing = cells == "" if kind == "text" else cells.str.casefold().isin(_MISSING)
    if missing.any():
        raise CellError(
            cells, missing, "is a missing value. Fill it in, or drop the row or column."
        )


def to_numbers(cells: pd.Series, table: Table, usual: str) -> tuple[np.ndarray, str]:
    """Read a column with decimal points or decimal commas, and any thousands separators.

    Returns:
        The numbers, and their decimal mark if it mattered. `usual` is the one from training.
    """
    fits = {mark: _matches(cells, pattern) for mark, pattern in _NUMBER.items()}
    readings = {mark: _convert(cells, mark) for mark in fits if fits[mark].all()}
    if not readings:
        problem = (
            "is not a plain number like the column's others. Correct it or, if the column holds "
            "categories, name it in fit's --categorical."
        )
        raise CellError(cells, ~max(fits.values(), key=np.sum), problem)
    values, mark = next(iter(readings.values())), "" if len(readings) == 2 else min(readings)
    if len(readings) == 2 and (differ := readings["."] != readings[","]).any():
        mark = _decimal_mark(table, cells, usual)
        if not mark:
            problem = (
                "could have a decimal mark or a thousands separator. Save the file without "
                "thousands separators, with decimal points and commas between cells."
            )
            raise CellError(cells, differ, problem)
        values = readings[mark]
    if (huge := ~(np.abs(values) < 1e30)).any():
        raise CellError(cells, huge, "is over the limit of 1e30. Use a larger unit.")
    return values, mark


def to_days(cells: pd.Series, usual: str) -> tuple[np.ndarray, str]:
    """Read a column of dates, with or without times.

    Returns:
        Days since 1970, and how their format starts: "%d" or "%m". `usual` is that of training.
    """
    first = cells.iloc[0]
    formats = [d + t for d, t in itertools.product(_DAYS, _TIMES) if _parses(first, d + t)]
    if re.match(r"\d{4}-", first):
        formats = ["ISO8601"]
    epoch, day = pd.Timestamp(0, tz="UTC").as_unit("s"), np.timedelta64(1, "D")
    readings = {
        form[:2]: (pd.to_datetime(cells, format=form, errors="coerce", utc=True) - epoch) / day
        for form in formats
    }
    whole = {start: days.to_numpy() for start, days in readings.items() if days.notna().all()}
    if not whole:
        bad = min((days.isna() for days in readings.values()), key=np.sum, default=cells == first)
        raise CellError(cells, bad, "is not a date like the column's others. Write 2024-12-31.")
    if usual in whole:
        return whole[usual], usual
    days, *others = whole.values()
    if others and (differ := days != others[-1]).any():
        raise CellError(cells, differ, "could be day first or month first. Write 2024-12-31.")
    return days, "" if others else min(whole)


def is_number(text: str) -> bool:
    """Whether a cell is a plain number, with either decimal mark."""
    return any(re.fullmatch(pattern, text) for pattern in _NUMBER.values())


def _matches(cells: pd.Series | pd.Index, pattern: str) -> np.ndarray:
    match = re.compile(pattern).fullmatch
    return np.array([match(cell) is not None for cell in cells.tolist()], bool)


def _convert(cells: pd.Series, mark: str) -> np.ndarray:
    plain = str.maketrans(f"{mark}\u2212", ".-", _OTHER_MARK[mark] + _SPACERS)
    return np.array([float(cell.translate(plain)) for cell in cells.tolist()])


def _decimal_mark(table: Table, cells: pd.Series, usual: str) -> str:
    """The mark of the table's other numbers, or else the one that all hints agree on, if any."""
    marks = set()
    for _, column in table.cells.head(1000).items():
        fitting = [mark for mark in _NUMBER if _matches(column.str.strip(), _NUMBER[mark]).all()]
        marks.update(fitting if len(fitting) == 1 else [])
    if len(marks) != 1:
        suggests_a_comma = table.separator == ";" or cells.str.contains(",").any()
        marks = {usual, "" if suggests_a_comma else "."} - {""}
    return marks.pop() if len(marks) == 1 else ""


def _parses(text: str, form: str) -> bool:
    try:
        datetime.datetime.strptime(text, form)
    except ValueError:
        return False
    return True
