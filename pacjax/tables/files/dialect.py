"""What a user can state about how a table is written."""

import dataclasses
import io
from typing import TypedDict

import pandas as pd


class Reading(TypedDict, total=False):
    """The keywords that every function with a table takes. See `Dialect`."""

    encoding: str | None
    separator: str | None
    decimal: str | None
    date_format: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a table is written. What is not stated is read from the table, or else refused.

    Attributes:
        encoding: Of a text file, such as "cp1252". The default is UTF-8.
        separator: The character between a text file's cells.
        decimal: "." or ",", in numbers that are stored as text.
        date_format: Of dates that are stored as text, such as "%d/%m/%Y".
    """

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                io.TextIOWrapper(io.BytesIO(), self.encoding)
            except LookupError:
                raise ValueError(
                    f"`encoding={self.encoding!r}` is unknown. Pass a name such as cp1252, "
                    "latin-1 or utf-16."
                ) from None
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(
                f"`separator={self.separator!r}` cannot stand between cells. Pass one character, "
                "such as ';' or '\\t'."
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal={self.decimal!r}` is no decimal mark. Pass '.' or ','.")
        if self.date_format is not None and not _is_date_format(self.date_format):
            raise ValueError(
                f"`date_format={self.date_format!r}` is no format. Write it in the codes of "
                "strftime, such as %d/%m/%Y for 31/12/2024."
            )


def _is_date_format(form: str) -> bool:
    try:
        pd.to_datetime(["1"], format=form, errors="coerce")
    except Exception:
        # A code that is there twice fails in `re`, and an unknown one in pandas.
        return False
    return "%" in form
