"""Checks on users' values, made where they enter."""

import numbers
from collections.abc import Mapping

import numpy as np

from pacjax.data.inputs import named_inputs
from pacjax.data.task import AnyArray
from pacjax.deferred import canonical, is_tracer


def require_finite(values: AnyArray, what: str, mask: AnyArray = None) -> None:
    """Refuse a real row that is not finite at JAX's precision. Traced values cannot be checked."""
    if isinstance(values, Mapping):
        for name, array in named_inputs(values, what).items():
            require_finite(array, name, mask)
        return
    if is_tracer(values) or is_tracer(mask):
        return
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return
    dtype = canonical(values.dtype)
    bad = ~(np.abs(values) <= np.finfo(dtype).max)
    if mask is not None:
        bad[~np.asarray(mask, bool)] = False
    if bad.any():
        where = tuple(np.argwhere(bad)[0])
        column = f", column {where[1]}" if len(where) == 2 else ""
        cure = f"Rescale it to fit {dtype}" if np.isfinite(values[where]) else "Drop or fill it"
        raise ValueError(f"{what} is {values[where]} in row {where[0]}{column}. {cure}.")


def require_count(minimum: int = 1, /, **counts: object) -> None:
    """Refuse settings that are not whole numbers from `minimum` up. None stands for a default."""
    for name, value in counts.items():
        if value is not None and not (
            isinstance(value, numbers.Integral) and int(value) >= minimum
        ):
            raise ValueError(f"{name}={value!r}, but it must be a whole number from {minimum} up.")


def require_positive(**settings: AnyArray) -> None:
    """Refuse settings that are not above zero. Traced values cannot be checked."""
    for name, value in settings.items():
        if not is_tracer(value) and not value > 0:
            raise ValueError(f"{name}={value!r}, but it must be above zero.")


def require_probability(**settings: float) -> None:
    """Refuse settings outside the open interval (0, 1)."""
    for name, value in settings.items():
        if not 0 < value < 1:
            raise ValueError(f"{name}={value!r}, but it must lie strictly between 0 and 1.")


def require_width(found: int, trained: int) -> None:
    """Refuse rows of another count of numbers. A single one would silently broadcast."""
    if found != trained:
        raise ValueError(
            f"A row has the width {found}, but the learner was trained on {trained}. Pass the same "
            "columns."
        )
