"""One column's cells as an Arrow array, and as text."""

import datetime
import functools
import math
import re
import unicodedata
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# An Arrow array or, for a column such as [1.5, "n/a"], a NumPy array of objects. See `stored_as`.
Cells: TypeAlias = Any
TEXT = pa.large_string()


def cells_of(column: pd.Series) -> Cells:
    """Text, categories, numbers, booleans, times or durations, and anything else as objects."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = column.array.codes
        levels = as_text(cells_of(dtype.categories.to_series()))
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), levels)
    if isinstance(dtype, np.dtype):
        values = column.to_numpy()
        if dtype.kind == "O" and pd.api.types.infer_dtype(values) == "string":
            return pa.array(values, TEXT, from_pandas=True)
        is_plain = dtype.char in "?bhilqBHILQfdMm" and dtype.isnative
        return pa.array(values, from_pandas=True) if is_plain else values.astype(object)
    if isinstance(dtype, pd.SparseDtype):
        return cells_of(column.sparse.to_dense())
    if isinstance(dtype, pd.StringDtype | pd.ArrowDtype) or dtype.kind in "biufM":
        array = pa.array(column if dtype.kind == "M" else column.array)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if stored_as(array) != "objects":
            return array
    return column.to_numpy(object)


def stored_as(cells: Cells) -> str:
    """One of "text", "numbers", "booleans", "categories", "times", "durations" and "objects"."""
    if isinstance(cells, np.ndarray):
        return "objects"
    return _storage(cells.type)


@functools.lru_cache(maxsize=256)
def _storage(kind: pa.DataType) -> str:
    tests = {
        "text": kind in (pa.string(), TEXT),
        "numbers": pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()),
        "booleans": pa.types.is_boolean(kind),
        "categories": pa.types.is_dictionary(kind),
        "times": pa.types.is_timestamp(kind),
        "durations": pa.types.is_duration(kind),
    }
    return next((name for name, holds in tests.items() if holds), "objects")


def as_text(cells: Cells, *, for_numbers: bool = False) -> pa.Array:
    """Cells of any type as text. An empty one is "".

    Args:
        for_numbers: Spell the number 1.234 as 1.2340, which cannot be taken for thousands.
    """
    if isinstance(cells, np.ndarray):
        return pa.array([*map(_spell_number if for_numbers else spell, cells)], TEXT)
    if stored_as(cells) == "text" or pa.types.is_integer(cells.type):
        texts = cells if cells.type == TEXT else cells.cast(TEXT)
    else:
        coded = cells if stored_as(cells) == "categories" else cells.dictionary_encode()
        values = coded.dictionary.to_pandas()
        # Through NumPy, a float32 keeps its own short spelling.
        values = values.to_numpy() if values.dtype == np.float32 else values.tolist()
        texts = pa.array([*map(spell, values)], TEXT).take(coded.indices)
    return texts.fill_null("") if texts.null_count else texts


def spell(value: Any) -> str:
    """One cell as text. A whole number has no decimals, so the id 7.0 in a sheet is "7"."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating) and not math.isnan(value):
        return str(value).removesuffix(".0")
    if pd.isna(value) is True:
        return ""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def tidy(texts: pa.Array) -> pa.Array:
    """Text without the differences that cannot be seen."""
    if pc.string_is_ascii(texts).false_count == 0:
        return pc.ascii_trim_whitespace(texts)
    coded = texts.dictionary_encode()
    return pa.array([*map(visible, coded.dictionary.to_pylist())], TEXT).take(coded.indices)


def visible(text: str) -> str:
    """Text without spaces around it, and with accents in one of their two encodings."""
    return unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").strip()


def fold(name: str) -> str:
    """A name without differences of case, spacing or the width of letters."""
    plain = unicodedata.normalize("NFKC", visible(name))
    return " ".join(plain.replace("_", " ").casefold().split())


def matches(texts: pa.Array | list[str], pattern: str) -> np.ndarray:
    """Which texts match a pattern of RE2 as a whole."""
    texts = pa.array(texts, TEXT) if isinstance(texts, list) else texts
    return as_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def as_numpy(array: pa.Array) -> np.ndarray:
    """With NaN for a missing number."""
    return array.to_numpy(zero_copy_only=False)


def _spell_number(value: Any) -> str:
    if isinstance(value, datetime.timedelta) and value.days >= 0:
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    text = spell(value)
    padded = not isinstance(value, str) and re.fullmatch(r"-?\d+\.\d{3}", text)
    return f"{text}0" if padded else text
