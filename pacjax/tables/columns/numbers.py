"""Numbers in their many spellings. What could be read in two ways is refused, not guessed."""

import functools
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.tables.columns.notation import OR_CATEGORICAL, Parsed, is_missing, settle
from pacjax.tables.files.cells import as_numpy, as_text, matches, stored_as, tidy
from pacjax.tables.files.table import Table

SPACERS = " '\u00a0\u202f\u2009\u2019"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: rf"[-+\x{{2212}}]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{SPACERS}]\d{{3}})+)"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    for mark, other in _OTHER_MARK.items()
}
NUMBER = "|".join(_NUMBER.values())
CLOCK = r"\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
BOOLEAN = "(?i)true|false"
# Amounts in these currencies have a decimal point, unless semicolons hint at another country.
_WITH_POINT = "$\u00a3\u00a5\u20b9"
_AMBIGUOUS = (
    "could have a decimal mark or a thousands separator. State the decimal mark: `decimal='.'` or "
    "`decimal=','`."
)


def to_numbers(table: Table, name: str, usual: str) -> Parsed:
    """Read a column with decimal points or decimal commas, and any thousands separators.

    Booleans are 0 and 1. Durations and times of day, such as 10:30, are hours. A per cent or
    currency sign must be in every cell, and 12% is 0.12. `usual` is the mark in training.
    """
    cells = table.all_cells(name)
    if (storage := stored_as(cells)) == "durations":
        found = Parsed(table.kept(as_numpy(cells) / np.timedelta64(1, "h")))
    elif storage in ("numbers", "booleans"):
        if cells.type == pa.float32():
            # By way of its shortest spelling, it gives the number that a CSV file would.
            cells = cells.cast(pa.string()).cast(pa.float64())
        found = Parsed(table.kept(np.asarray(as_numpy(cells), float)))
    else:
        found = _of_text(table, name, usual)
    if (huge := np.abs(found.values) >= 1e30).any():
        raise table.fault(name, huge, "is over the limit of 1e30. Correct it, or empty the cell.")
    return found


def plain_numbers(table: Table, name: str) -> np.ndarray | None:
    """All of a text column's rows, if Arrow can read them as they are. That is far faster."""

    def cast() -> np.ndarray | None:
        texts, filled = _texts(table, name)
        texts = texts if filled.all() else pc.if_else(filled, texts, None)
        try:
            # The first few cells usually tell, and failing on all of them is slow.
            texts[:20].cast(pa.float64())
            values = as_numpy(texts.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None
        return values if np.isfinite(values[filled]).all() else None

    return table.remember(("plain", table.position(name)), cast, whole=True)


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Whether all texts match a pattern as a whole."""
    return bool(matches(texts[:100], pattern).all() and matches(texts[100:], pattern).all())


def _texts(table: Table, name: str) -> tuple[pa.Array, np.ndarray]:
    """All of a column's rows, and which are filled."""

    def spell() -> tuple[pa.Array, np.ndarray]:
        if stored_as(cells := table.all_cells(name)) == "objects":
            texts = tidy(as_text(cells, for_numbers=True))
        else:
            texts = table.all_text(name)
        return texts, ~is_missing(texts)

    return table.remember(("numerals", table.position(name)), spell, whole=True)


def _of_text(table: Table, name: str, usual: str) -> Parsed:
    (texts, filled), stated = _texts(table, name), table.dialect.decimal
    if stated != "," and (plain := plain_numbers(table, name)) is not None:
        if stated or not pc.match_substring(texts, ".").true_count:
            return Parsed(table.kept(plain), stated or "")
        is_disputed = table.is_query and usual == ","
        if not is_disputed and not all_match(_only(texts, filled), _NUMBER[","]):
            return Parsed(table.kept(plain), ".")
    kept = _only(table.kept(texts), table.kept(filled))
    if not len(kept):
        return Parsed(np.full(len(table), np.nan))
    if (hours := _without_mark(kept)) is not None:
        values = np.full(len(table), np.nan)
        values[table.kept(filled)] = hours
        return Parsed(values)
    sign = next((c for c in kept[0].as_py() if c == "%" or unicodedata.category(c) == "Sc"), "")
    readings = {
        mark: table.remember(
            ("numbers", table.position(name), sign, mark),
            functools.partial(_read, table, name, sign, mark),
            whole=True,
        )
        for mark in stated or _NUMBER
    }
    found = settle(
        table,
        name,
        readings,
        filled,
        presumed=_presumed(table, kept, sign, usual),
        problems=(functools.partial(_unreadable, stated), _AMBIGUOUS),
        elsewhere=lambda: table.remember("marks", lambda: _marks_in(table), whole=True),
    )
    if table.is_query and found.notation == "," and not (stated or usual):
        # Without the rows that have a comma, 1.234 would be taken to have a decimal point.
        lone = matches(table.kept(texts), r"[^,]*\.[^,]*")
        if lone.any() and table.whole.separator != ";":
            raise table.fault(name, lone, _AMBIGUOUS)
    return found._replace(sign=sign)


def _only(texts: pa.Array, wanted: np.ndarray) -> pa.Array:
    return texts if wanted.all() else texts.filter(wanted)


def _without_mark(texts: pa.Array) -> np.ndarray | None:
    """Booleans, or times as hours, if all are such."""
    first = texts[0].as_py()
    if first.isalpha() and all_match(texts, BOOLEAN):
        return matches(texts, "(?i)true").astype(float)
    if ":" in first and all_match(texts, CLOCK):
        parts = texts.to_pandas().str.split(":", expand=True).fillna("0").to_numpy(float)
        return parts @ 60.0 ** -np.arange(parts.shape[1])
    return None


def _read(table: Table, name: str, sign: str, mark: str) -> np.ndarray:
    """All rows, with NaN for a cell that is no number with this sign and decimal mark."""
    if mark == "." and (values := plain_numbers(table, name)) is not None:
        return values
    texts, _ = _texts(table, name)
    readable = np.ones(len(texts), bool)
    if sign:
        symbol = re.escape(sign)
        signed = rf"^([-+\x{{2212}}]?){symbol}\pZ*([^{symbol}]*)$|^([^{symbol}]*?)\pZ*{symbol}$"
        readable = matches(texts, signed)
        texts = pc.replace_substring_regex(texts, signed, r"\1\2\3", max_replacements=1)
    readable &= matches(texts, _NUMBER[mark])
    plain = pc.replace_substring(_only(texts, readable), _OTHER_MARK[mark], "")
    # Matching is several times faster than replacing, which few columns need.
    if not matches(plain, rf"[-+\deE{mark}]*").all():
        plain = pc.replace_substring_regex(plain, f"[{SPACERS}]", "")
        plain = pc.replace_substring(plain, "\u2212", "-")
    plain = plain if mark == "." else pc.replace_substring(plain, mark, ".")
    values = np.full(len(texts), np.nan)
    values[readable] = as_numpy(plain.cast(pa.float64()))
    return values / 100 if sign == "%" else values


def _unreadable(stated: str | None, others_fit: bool) -> str:
    mark = f" with `decimal={stated!r}`" if stated else ""
    problem = (
        f"is not a plain number like the column's others{mark}. Correct it, or empty the cell if "
        "the value is missing."
        if others_fit
        else f"is not a plain number{mark}. Save the column without words or units."
    )
    return f"{problem} {OR_CATEGORICAL}"


def _presumed(table: Table, texts: pa.Array, sign: str, usual: str) -> str:
    """The decimal mark that all hints agree on, if any."""
    semicolons, commas = table.whole.separator == ";", pc.match_substring(texts, ",").true_count
    marks = {usual}
    if semicolons:
        marks.add("," if commas and usual else "")
    elif not commas or (sign and sign in _WITH_POINT):
        marks.add(".")
    return marks.pop() if len(marks := marks - {""}) == 1 else ""


def _marks_in(table: Table) -> list[str]:
    """The decimal marks that some column of the source leaves no doubt about."""
    marks = set()
    for cells in table.whole.columns:
        if stored_as(cells) in ("text", "objects"):
            cells = cells[:: len(cells) // 5_000 + 1]
            if isinstance(cells, np.ndarray):
                # A cell that is stored as a number says nothing about how the others were typed.
                cells = cells[[isinstance(cell, str) for cell in cells]]
            texts = tidy(as_text(cells))
            texts = _only(texts, ~is_missing(texts))
            fitting = [mark for mark in _NUMBER if all_match(texts, _NUMBER[mark])]
            marks.update(fitting if len(fitting) == 1 else [])
    return sorted(marks)
