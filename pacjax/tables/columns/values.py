"""What a column holds, and its numbers. What could be read in two ways is refused, not guessed."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.tables.files.table import TEXT, CellError, Table, as_text, is_float32, matches, tidy

# How programs and people mark a gap, with the errors that formulas leave in a spreadsheet.
_MISSING = (
    r"(?i)|na|n/a|n\.a\.|<na>|nan|nat|null|none|\?|\.|--?|\x{2013}|\x{2014}"
    r"|#n/a|#(?:div/0|value|ref|num|null)!|#name\?"
)
_SPACERS = " '\u00a0\u202f\u2009\u2019"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: rf"[-+\x{{2212}}]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+)"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, other in _OTHER_MARK.items()
}
NUMBER = "|".join(_NUMBER.values())
_CLOCK = r"\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
BOOLEAN = "(?i)true|false"
# Also takes in currency and per cent signs, so that such a column is refused, not made categories.
LIKE_A_NUMBER = rf"[^\pL\pN]{{0,3}}\d[\d.,{_SPACERS}]*(?:[eE][-+]?\d+)?[^\pL\pN]{{0,2}}"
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
_END = r"\p{Sc}? ?[-\x{2212}]?\d(?:[\d.,]*\d)?(?: ?[\pL%\p{Sc}\x{b0}]+)?"
_BEYOND = "more|less|fewer|over|under|above|below|older|younger|higher|lower|greater|up"
_WORDS_BEFORE = f"(?:{_BEYOND})(?: than| to)?|at (?:least|most)"
_BANDS = (
    rf"(?:[<>]=?|=[<>]|[\x{{2264}}\x{{2265}}]|{_WORDS_BEFORE}) ?{_END}",
    rf"{_END} ?(?:\+|plus|(?:or|and|&) (?:{_BEYOND}))",
    rf"{_END} ?(?:-|\x{{2013}}|\x{{2014}}|to) ?<?{_END}",
    rf"[(\[]{_END}[,;] ?{_END}[)\]]",
)
# A label for a range of numbers, such as ">=5", "3+", "5 or more", "10-19 years" or "(0, 5]".
_BAND = rf"(?i)(?:{'|'.join(_BANDS)})(?: ?\pL+)?"
# With more levels than this, or more that are no bands, a column is taken for measurements.
_MOST_LEVELS, _MOST_EXACT_LEVELS = 30, 12
OR_CATEGORICAL = "If the column holds categories or classes, name it in fit's --categorical."
_SAMPLE = 5_000


def guess_kind(table: Table, name: str) -> str:
    """Whether most of a column's filled cells are a "date" or a "number", or else "text".

    Numbers that are the levels of a banded column count as text.
    """
    column = table.column(name)
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return "text"
    if column.dtype.kind == "m":
        return "number"
    if column.dtype.kind in "iuf":
        cells = as_text(_sample(column.dropna()))
    else:
        cells = _filled(_sample(column))
        # A sample says too little about a column that is mostly empty.
        cells = cells if len(cells) > 100 else _sample(_filled(column))
    if len(cells) and matches(cells, COMPACT_DATE).all():
        return "date"
    for kind, pattern in (("date", LIKE_A_DATE), ("number", f"{LIKE_A_NUMBER}|{_CLOCK}")):
        if 2 * matches(cells, pattern).sum() >= max(len(cells), 1):
            return "text" if kind == "number" and is_banded(table, name) else kind
    return "text"


def is_banded(table: Table, name: str) -> bool:
    """Whether a column has a few levels, some of them ranges: 0, 1, 2, 3+ or <18, 18-24, 65+.

    Its exact numbers must be single digits or recur. Otherwise they are measurements, and a "<0.5"
    among them is a fault.
    """
    column = table.column(name)
    # The sample spares most columns a full pass, which is needed to find a rare band.
    if column.dtype.kind in "biufmM" or _filled(_sample(column)).nunique() > _MOST_LEVELS:
        return False
    counts = table.text(name).value_counts()
    counts = counts[~is_missing(pd.Series(counts.index, dtype=TEXT))]
    levels = pd.Series(counts.index, dtype=TEXT)
    is_band = matches(levels, _BAND) & ~matches(levels, NUMBER)
    if not is_band.any() or len(levels) > _MOST_LEVELS or np.sum(~is_band) > _MOST_EXACT_LEVELS:
        return False
    exact = counts[~is_band & matches(levels, LIKE_A_NUMBER) & ~matches(levels, r"\d")]
    return bool(exact.sum() >= 3 * len(exact))


def is_missing(cells: pd.Series) -> np.ndarray:
    """Which text cells are empty, or hold a word for a gap, such as NA."""
    return matches(cells, _MISSING)


def to_numbers(table: Table, name: str, usual: str) -> tuple[np.ndarray, str]:
    """Read a column with decimal points or decimal commas, and any thousands separators.

    Booleans are 0 and 1. Durations and times of day, such as 10:30, are hours.

    Returns:
        The numbers, NaN where missing, and their decimal mark if it mattered. `usual` is the one
        from training.
    """
    column, mark = table.column(name), ""
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(hours=1)
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        if is_float32(column):
            # By way of its shortest spelling, it gives the number that a CSV file would.
            values = np.asarray(pa.array(np.float32(values)).cast(pa.string()).cast(pa.float64()))
    else:
        cells = tidy(as_text(column, for_numbers=True))
        values, filled = np.full(len(cells), np.nan), ~is_missing(cells)
        values[filled], mark = _parse(cells[filled], table, usual)
    if (huge := np.abs(values) >= 1e30).any():
        raise CellError(column, huge, "is over the limit of 1e30. Correct it, or empty the cell.")
    return values, mark


def _filled(column: pd.Series) -> pd.Series:
    cells = tidy(as_text(column))
    return cells[~is_missing(cells)]


def _parse(cells: pd.Series, table: Table, usual: str) -> tuple[np.ndarray, str]:
    if _all_match(cells, BOOLEAN):
        return matches(cells, "(?i)true").astype(float), ""
    if _all_match(cells, _CLOCK):
        parts = cells.str.split(":", expand=True).fillna("0").to_numpy(float)
        return parts @ 60.0 ** -np.arange(parts.shape[1]), ""
    readings = {mark: _convert(cells, mark) for mark in _NUMBER if _all_match(cells, _NUMBER[mark])}
    if not readings:
        fits = max((matches(cells, form) for form in (*_NUMBER.values(), _CLOCK)), key=np.sum)
        problem = (
            "is not a plain number like the column's others. Correct it, or empty the cell if the "
            "value is missing."
            if fits.any()
            else "is not a plain number. Save the column without words, units or signs such as %."
        )
        raise CellError(cells, ~fits, f"{problem} {OR_CATEGORICAL}")
    if len(readings) == 1:
        return readings[min(readings)], min(readings)
    if not (differ := readings["."] != readings[","]).any():
        return readings["."], ""
    if mark := _decimal_mark(table, cells, usual):
        return readings[mark], mark
    problem = (
        "could have a decimal mark or a thousands separator. Save the file without thousands "
        "separators, with decimal points and commas between cells."
    )
    raise CellError(cells, differ, problem)


def _all_match(cells: pd.Series, pattern: str) -> bool:
    # The first few cells usually tell.
    return bool(matches(cells.iloc[:100], pattern).all() and matches(cells, pattern).all())


def _convert(cells: pd.Series, mark: str) -> np.ndarray:
    plain = pa.array(cells)
    # Matching is several times faster than replacing, which few columns need.
    if not _all_match(cells, rf"[-+\deE{mark}]*"):
        plain = pc.replace_substring_regex(plain, f"[{_OTHER_MARK[mark]}{_SPACERS}]", "")
        plain = pc.replace_substring(plain, "\u2212", "-")
    plain = plain if mark == "." else pc.replace_substring(plain, mark, ".")
    return np.asarray(plain.cast(pa.float64()))


def _decimal_mark(table: Table, cells: pd.Series, usual: str) -> str:
    """The mark of the table's other numbers, or else the one that all hints agree on, if any."""
    marks = set()
    for _, column in _sample(table.cells).items():
        # A cell that is stored as a number says nothing about how the others were typed.
        texts = _filled(column.loc[[isinstance(cell, str) for cell in column.tolist()]])
        fitting = [mark for mark in _NUMBER if _all_match(texts, _NUMBER[mark])]
        marks.update(fitting if len(fitting) == 1 else [])
    if len(marks) != 1:
        signs = table.separator == ";", bool(cells.str.contains(",").any())
        marks = {usual, "" if any(signs) else ".", "," if all(signs) and usual else ""} - {""}
    return marks.pop() if len(marks) == 1 else ""


def _sample(rows: pd.Series) -> pd.Series:
    return rows.iloc[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE), dtype=int)]
