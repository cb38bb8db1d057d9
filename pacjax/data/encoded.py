"""An encoder's rows that know their inputs, since their own last bits change with the hardware."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


class Encoded(np.ndarray):
    """Rows from `encode`. Choosing, joining, projecting or copying them keeps their `inputs`.

    Attributes:
        inputs: A hash of each row's tokens or pixels, or None where that is no longer known.
    """

    inputs: np.ndarray | None = None

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Encoded) and self.shape == source.shape:
            self.inputs = source.inputs

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        has_rows = array.ndim == self.ndim and array.shape[:1] == self.shape[:1]
        return tagged(array, self.inputs) if has_rows else np.asarray(array)[()]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        found = super().__array_function__(function, types, args, kwargs)
        if function not in (np.concatenate, np.vstack, np.hstack) or found.ndim != self.ndim:
            return found
        if len(found) == len(self):
            return tagged(found, self.inputs)
        parts: Any = [getattr(part, "inputs", None) for part in args[0]]
        return found if any(p is None for p in parts) else tagged(found, np.concatenate(parts))

    def __reduce__(self) -> Any:
        return tagged, (np.asarray(self), self.inputs)

    def take(self, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
        """As for any array."""
        found, inputs = np.asarray(self).take(indices, axis, out, mode), self.inputs
        if inputs is None or axis != 0 or np.ndim(indices) != 1:
            return found
        return tagged(found, inputs.take(indices, mode=mode))

    def __getitem__(self, key: Any) -> Any:
        found = np.asarray(self)[key]
        if self.inputs is None or np.ndim(found) != self.ndim or not np.size(found):
            return found
        # The same key picks from the inputs, spread over each row's cells.
        spread = np.broadcast_to(self.inputs, self.shape[::-1]).T[key]
        return tagged(found, spread[(slice(None), *[0] * (self.ndim - 1))].copy())


def tagged(rows: Any, inputs: np.ndarray | None) -> Any:
    """The rows as `Encoded`, if their inputs are known."""
    if inputs is not None:
        rows = rows.view(Encoded)
        rows.inputs = inputs
    return rows


def hashes_of(contents: Iterable[bytes]) -> np.ndarray:
    """A uint64 for each."""
    digests = (hashlib.blake2b(content, digest_size=8).digest() for content in contents)
    return np.frombuffer(b"".join(digests), "<u8")
