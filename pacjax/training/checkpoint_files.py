"""A folder of Orbax checkpoints, each a JSON header and named arrays under one checksum."""

import hashlib
import json
import os
import re
import textwrap
import time
import warnings
from typing import Any

import jax
import numpy as np

from pacjax.training.record import Arrays

FORMAT_VERSION = 1
KEEP = 3

Header = dict[str, Any]


class CheckpointWarning(UserWarning):
    """A checkpoint could not be read or written, and training goes on without it."""


class Folder:
    """Checkpoints `step-N`. Each is written under another name and then renamed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # Imported here, because that takes a while and most runs keep no checkpoints.
        import orbax.checkpoint as ocp
        from etils import epath

        path = os.fspath(path)
        self.path = epath.Path(path if "://" in path else os.path.abspath(path))
        self.path.mkdir(parents=True, exist_ok=True)
        # Each process acts alone, so that one that fails leaves no other waiting at a barrier.
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(me, {me}, f"pacjax{me}")
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        self._orbax = ocp.Checkpointer(handler, multiprocessing_options=alone)

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, newest first."""
        matches = (re.fullmatch(r"step-(\d{9,})", entry.name) for entry in self.path.iterdir())
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def write(self, step: int, header: Header, arrays: Arrays) -> None:
        """Add a checkpoint, and only then drop the oldest. A failure is a warning."""
        index = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
        text = json.dumps({"format_version": FORMAT_VERSION, **header, "arrays": index})
        # Orbax refuses arrays without elements, which the index alone restores.
        tree = {str(i): array for i, array in enumerate(arrays.values()) if array.size}
        tree["header"] = np.frombuffer(text.encode(), np.uint8)
        tree["sha256"] = _checksum(text, arrays)
        try:
            self._drop_unfinished()
            self._orbax.save(self._at(step), tree)
        except (OSError, ValueError) as error:
            self._drop_unfinished()
            kept = self.steps()
            warnings.warn(
                f"The checkpoint of step {step} could not be written to {self.path} "
                f"({_cause(error)}). "
                + (f"That of step {kept[0]} is intact. " if kept else "There is no earlier one. ")
                + "Free some space there, or check that the folder can be written to.",
                CheckpointWarning,
                stacklevel=2,
            )
            return
        for old in self.steps()[KEEP:]:
            self._at(old).rmtree()

    def read_newest(self) -> tuple[Header, Arrays] | None:
        """The newest checkpoint that is whole, or None if there are no checkpoints."""
        faults = []
        for step in self.steps():
            try:
                header, arrays = self._read(step)
            # Damage can surface as any kind of error, deep inside Orbax.
            except Exception as error:
                faults.append(f"{self._at(step)} is damaged ({_cause(error)}).")
                continue
            if header["format_version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{self._at(step)} has format version {header['format_version']}, and this "
                    f"pacjax reads up to {FORMAT_VERSION}. Upgrade pacjax."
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

    def set_aside_after(self, step: int) -> None:
        """Rename the checkpoints newer than the one that could be read."""
        for later in self.steps():
            if later > step:
                path = self._at(later)
                path.rename(self.path / f"damaged-{path.name}-{time.time_ns()}")

    def _read(self, step: int) -> tuple[Header, Arrays]:
        tree = self._orbax.restore(self._at(step))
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

    def _at(self, step: int) -> Any:
        return self.path / f"step-{step:09d}"

    def _drop_unfinished(self) -> None:
        for path in self.path.glob("step-*.orbax-checkpoint-tmp*"):
            path.rmtree()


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
