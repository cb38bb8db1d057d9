"""Cells that are missing, and cells that two notations read differently: 1.234, or 01/02/2024."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacjax.tables.files.cells import TEXT, as_numpy, matches
from pacjax.tables.files.table import Table

# How programs and people mark a gap, with the errors that formulas leave in a spreadsheet.
GAPS = frozenset(
    ("", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "none", "?", ".", "-", "--")
) | {"\u2013", "\u2014", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?"}
OR_CATEGORICAL = "If the column holds categories or classes, name it in fit's `categorical`."
# A measurement beyond a limit, such as "<1.0", ">= 500", "90+" or "BLQ".
CENSORED = (
    r"(?i)(?:=?[<>\x{2264}\x{2265}]|(?:less|more|greater) than |below |above )[^<>]+|[\d.,]+\+"
    r"|b[dq]l|bl+o?[dq]|[lu]?lo[dq]|n\.?d\.?|not detected|undetect(?:ed|able)"
)
IF_CENSORED = (
    "is censored: its value lies beyond a limit, so emptying such cells or dropping their rows "
    "would bias the model. Write the limit in their place, or half of a lower limit of detection, "
    "in every table. For a feature, add a column that marks them. For the target, predictions are "
    "then of the values so written, and say nothing of how far beyond the limit one lies."
)
_GAPS = pa.array(sorted(GAPS), TEXT)


class Parsed(NamedTuple):
    """A column's values, with NaN where they are missing.

    Attributes:
        notation: The decimal mark, or the order or format of dates, if it mattered.
        sign: The per cent or currency sign that its numbers have, if any.
    """

    values: np.ndarray
    notation: str = ""
    sign: str = ""


def is_missing(texts: pa.Array) -> np.ndarray:
    """Which texts are empty, or a word for a gap, such as NA."""
    return as_numpy(pc.is_in(pc.ascii_lower(texts), _GAPS))


def settle(
    table: Table,
    name: str,
    readings: dict[str, np.ndarray],
    filled: np.ndarray,
    *,
    presumed: str,
    problems: tuple[Callable[[bool], str], str],
    elsewhere: Callable[[], list[str]] = list,
) -> Parsed:
    """A column's values in the one notation that is right for it, or else an error.

    A cell that both notations read follows the source's other cells, in kept rows or not, and
    failing those what is presumed. In a query they must agree, or else its reading would depend on
    the other rows that are asked for.

    Args:
        readings: All of the source's rows in one or two notations, with NaN where unreadable.
        filled: Which of those rows hold no gap.
        presumed: The notation that is to be expected without evidence, if any.
        problems: The words for a cell that cannot be read, given whether others can, and for one
            that is ambiguous.
        elsewhere: The notations that the source's other columns show.
    """
    unread = {notation: np.isnan(values) & filled for notation, values in readings.items()}
    whole = [notation for notation in readings if not table.kept(unread[notation]).any()]
    if not whole:
        bad = min(map(table.kept, unread.values()), key=np.sum)
        if (censored := bad & matches(table.text(name), CENSORED)).any():
            raise table.fault(name, censored, f"{IF_CENSORED} {OR_CATEGORICAL}")
        raise table.fault(name, bad, problems[0](bool((table.kept(filled) & ~bad).any())))
    if len(readings) == 1:
        return Parsed(table.kept(readings[whole[0]]), whole[0])
    one, other = readings
    shown = [a for a, b in ((one, other), (other, one)) if (unread[b] & ~unread[a]).any()]
    differ = table.kept((readings[one] < readings[other]) | (readings[one] > readings[other]))
    if not differ.any():
        return Parsed(table.kept(readings[whole[0]]), shown[0] if len(shown) == 1 else "")
    if len(evidence := shown or elsewhere()) == 1:
        notation = "" if table.is_query and presumed not in ("", *evidence) else evidence[0]
    else:
        notation = "" if shown else presumed
    if not notation:
        raise table.fault(name, differ, problems[1])
    return Parsed(table.kept(readings[notation]), notation)
