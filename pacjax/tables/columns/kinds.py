"""Whether a column holds numbers, dates or categories."""

from datetime import timedelta

import numpy as np
import pyarrow as pa

from pacjax.tables.columns.dates import COMPACT_DATE, LIKE_A_DATE, in_format
from pacjax.tables.columns.notation import GAPS, is_missing
from pacjax.tables.columns.numbers import CLOCK, NUMBER, SPACERS, all_match, plain_numbers
from pacjax.tables.files.cells import as_numpy, matches, stored_as
from pacjax.tables.files.table import Table

# Also takes in stray signs, so that such a column is refused, and not made categories.
LIKE_A_NUMBER = rf"[^\pL\pN]{{0,3}}\d[\d.,{SPACERS}]*(?:[eE][-+]?\d+)?[^\pL\pN]{{0,2}}"
# Such as "12 years", "1. März 2024" or "CHF 12.50", but not "Room 12".
WITH_UNIT = r"[-+]?\d[\d.,]* ?[\pL°%].*|\pL{1,3}[.$]? ?-?\d+[.,][\d.,]+"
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
_KINDS = {"categories": "text", "booleans": "text", "durations": "number", "times": "date"}
_SAMPLE = 5_000


def guess_kind(table: Table, name: str) -> str:
    """Whether most of a column's filled cells are a "date" or a "number", or else "text".

    Numbers that are the levels of a banded column count as text.
    """
    if (storage := stored_as(table.all_cells(name))) in _KINDS:
        return _KINDS[storage]
    if storage == "objects" and any(isinstance(c, timedelta) for c in table.all_cells(name)):
        return "number"
    values = as_numpy(table.all_cells(name)) if storage == "numbers" else plain_numbers(table, name)
    form = table.dialect.date_format
    if values is not None:
        values = table.kept(values)
        if not len(values := values[~np.isnan(values)]):
            return "text"
        could_be_dates = (values == np.floor(values)).all() and (form or values.min() > 19_000_000)
        if not could_be_dates and not (form and "." in form):
            return "number"
    texts = _sample(table, name)
    if not len(texts):
        return "text"
    if form and np.mean(~np.isnan(in_format(texts, form))) >= (0.5 if values is None else 1):
        return "date"
    if all_match(texts, NUMBER):
        return "date" if all_match(texts, COMPACT_DATE) else _numbers_or_bands(table, name, texts)
    if matches(texts, LIKE_A_DATE).mean() >= 0.5:
        return "date"
    if matches(texts, f"{LIKE_A_NUMBER}|{CLOCK}").mean() >= 0.5:
        return _numbers_or_bands(table, name, texts)
    return "text"


def is_banded(table: Table, name: str) -> bool:
    """Whether a column has a few levels, some of them ranges: 0, 1, 2, 3+ or <18, 18-24, 65+.

    Its exact numbers must be single digits or recur. Otherwise they are measurements, and a "<0.5"
    among them is a fault.
    """
    codes, texts = table.levels(name)
    filled = [i for i, text in enumerate(texts) if text.lower() not in GAPS]
    if len(filled) > _MOST_LEVELS:
        return False
    levels, counts = [texts[i] for i in filled], np.bincount(codes)[filled]
    if (is_number := matches(levels, NUMBER)).all():
        return False
    is_band = matches(levels, _BAND) & ~is_number
    if not is_band.any() or np.sum(~is_band) > _MOST_EXACT_LEVELS:
        return False
    exact = counts[~is_band & matches(levels, LIKE_A_NUMBER) & ~matches(levels, r"\d")]
    return bool(exact.sum() >= 3 * len(exact))


def _numbers_or_bands(table: Table, name: str, sample: pa.Array) -> str:
    # The sample spares most columns a full pass, which is needed to find a rare band.
    return "text" if len(sample.unique()) <= _MOST_LEVELS and is_banded(table, name) else "number"


def _sample(table: Table, name: str) -> pa.Array:
    """Of the filled cells."""
    texts = table.text(name)
    rows = np.flatnonzero(~is_missing(texts))
    return texts.take(rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE), dtype=int)])
