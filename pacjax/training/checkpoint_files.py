"""A folder of checkpoints, each a JSON header and named arrays under one checksum."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import textwrap
import time
import warnings
from typing import Any

import numpy as np

from pacjax.training.record import Arrays

FORMAT_VERSION = 2
OWNER = "owner.txt"

Header = dict[str, Any]


class CheckpointWarning(UserWarning):
    """A checkpoint could not be read or written, and training goes on without it."""


class Folder:
    """One run's view of a folder. Only the run that claimed it last may write to it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Imported here, because Orbax takes a while and most runs keep no checkpoints.
        from pacjax.training.checkpoint_store import Store

        self._store, self._token = Store(path), secrets.token_hex(8)
        self.path = self._store.path
        self._known, self._is_claimed = set(self._store.steps()), False

    def claim(self, step: int) -> None:
        """Become the folder's writer, and set aside the unreadable checkpoints after `step`."""
        # A folder that cannot be written to is reported by the first save.
        with contextlib.suppress(Exception):
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / OWNER).write_text(self._token)
            self._is_claimed = True
        for later in sorted(self._known):
            if later > step:
                self._store.set_aside(later, f"damaged-step-{later:09d}-{time.time_ns()}")

    def is_taken(self) -> bool:
        """Whether another run has claimed the folder, or written to it, since this one did."""
        try:
            is_lost = self._is_claimed and self._owner() not in (self._token, "")
            return is_lost or bool(set(self._store.steps()) - self._known)
        except Exception:
            return False

    def close(self) -> None:
        """Give up the claim."""
        with contextlib.suppress(Exception):
            if self._owner() == self._token:
                (self.path / OWNER).unlink()
        self._store.close()

    def write(self, step: int, header: Header, arrays: Arrays) -> None:
        """Add a checkpoint, and only then drop the oldest. A failure is a warning."""
        index = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
        text = json.dumps({"format_version": FORMAT_VERSION, **header, "arrays": index})
        # Orbax refuses arrays without elements, which the index alone restores.
        tree = {str(i): array for i, array in enumerate(arrays.values()) if array.size}
        tree["header"] = np.frombuffer(text.encode(), np.uint8)
        tree["sha256"] = _checksum(text, arrays)
        self._known.add(step)
        try:
            self._store.write(step, tree)
        except Exception as error:
            kept = self._store.newest
            warnings.warn(
                f"The checkpoint of step {step} could not be written to {self.path} "
                f"({_cause(error)}). "
                + (f"That of step {kept} is intact. " if kept else "There is no earlier one. ")
                + "Check that the folder can be reached and written to, and has free space.",
                CheckpointWarning,
                stacklevel=2,
            )

    def read_newest(self) -> tuple[Header, Arrays] | None:
        """The newest checkpoint that is whole, or None if there are no checkpoints."""
        faults = []
        for step in sorted(self._known, reverse=True):
            try:
                header, arrays = self._read(self._store.at(step))
            # Damage can surface as any kind of error, deep inside Orbax, and so can a timeout.
            # Only one that a local copy repeats is damage.
            except Exception:
                with self._store.fetched(step) as copy:
                    try:
                        header, arrays = self._read(copy)
                    except Exception as error:
                        faults.append(f"{self._store.at(step)} is damaged ({_cause(error)}).")
                        continue
            if header["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{self._store.at(step)} has format version {header['format_version']}, and "
                    f"this pacjax reads up to {FORMAT_VERSION}. Upgrade pacjax."
                )
            if faults:
                message = f"{' '.join(faults)} Resuming from step {step} instead."
                warnings.warn(message, CheckpointWarning, stacklevel=2)
            return header, arrays
        if faults:
            raise ValueError(
                f"{' '.join(faults)} No whole checkpoint is left. Restore one from a copy, or pass "
                "another checkpoint_dir to start again."
            )
        return None

    def _owner(self) -> str:
        path = self.path / OWNER
        return path.read_text() if path.exists() else ""

    def _read(self, folder: Any) -> tuple[Header, Arrays]:
        tree = self._store.read(folder)
        text = tree["header"].tobytes().decode()
        header = json.loads(text)
        if header["format_version"] > FORMAT_VERSION:
            return header, {}
        arrays = {
            name: np.asarray(tree[str(i)], dtype) if all(shape) else np.zeros(shape, dtype)
            for i, (name, (dtype, shape)) in enumerate(header["arrays"].items())
        }
        if not np.array_equal(tree["sha256"], _checksum(text, arrays)):
            raise ValueError("its checksum does not match")
        return header, arrays


def _checksum(text: str, arrays: Arrays) -> np.ndarray:
    hasher = hashlib.sha256(text.encode())
    for array in arrays.values():
        hasher.update(array.tobytes())
    return np.frombuffer(hasher.digest(), np.uint8)


def _cause(error: Exception) -> str:
    # TensorStore wraps the operating system's error in a page of its own words.
    if code := re.search(r"os_error_code='(\d+)'", str(error)):
        return os.strerror(int(code[1]))
    return textwrap.shorten(f"{type(error).__name__}: {error}", 160, placeholder=" ...")
