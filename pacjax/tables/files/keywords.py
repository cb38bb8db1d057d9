"""The keywords that a function with a table has left over."""

import inspect
from collections.abc import Callable
from typing import Any

from pacjax.tables.files.dialect import Dialect, Reading
from pacjax.tables.files.table import suggestion


def dialect_of(function: Callable[..., Any], reading: Reading) -> Dialect:
    """The `**reading` of a call. A keyword that is none of those is a mistake in that call."""
    for name in sorted(reading.keys() - Reading.__annotations__.keys()):
        known = {*inspect.signature(function).parameters, *Reading.__annotations__} - {"reading"}
        hint = suggestion(name, sorted(known))
        raise TypeError(f"{function.__name__}() has no keyword {name!r}. {hint}")
    return Dialect(**reading)
