"""An encoder's rows that know their inputs, since their own last bits change with the hardware."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np


class Encoded(np.ndarray):
    """Rows from `encode`. Choosing some of them, or arithmetic on them, keeps their `inputs`.

    Attributes:
        inputs: A hash of each row's tokens or pixels, or None where that is no longer known.
    """

    inputs: np.ndarray | None = None

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, Encoded) and self.shape == source.shape:
            self.inputs = source.inputs

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return tagged(array, self.inputs) if array.shape == self.shape else np.asarray(array)[()]

    def __getitem__(self, key: Any) -> Any:
        found = np.asarray(self)[key]
        if self.inputs is None or np.shape(found)[1:] != self.shape[1:]:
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
