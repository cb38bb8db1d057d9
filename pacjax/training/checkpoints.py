"""When a run is saved, and whether a checkpoint belongs to the run that finds it."""

import contextlib
import ctypes
import json
import os
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from pacjax.core.config import as_source, first_difference
from pacjax.core.default_of_version_2 import converted_run
from pacjax.core.learner import is_network_state
from pacjax.data.naming import named_leaves
from pacjax.training.checkpoint_files import Folder, Header
from pacjax.training.feeds import Feed
from pacjax.training.optimizers import Optimizer
from pacjax.training.record import Arrays, Record, named, shapes
from pacjax.training.starting import in_stored_layout
from pacjax.training.step import State


class Checkpoints:
    """The checkpoints of one run. All processes read them, and the first one writes.

    Attributes:
        terminated: Whether this process has received SIGTERM.
    """

    def __init__(
        self, path: str | os.PathLike[str], seconds: float, feed: Feed, run: dict[str, Any]
    ) -> None:
        self.terminated = False
        self._folder, self._seconds, self._feed = Folder(path), seconds, feed
        self._run = json.loads(json.dumps(run))
        self._saved_step, self._saved_at = 0, time.monotonic()

    @property
    def due(self) -> bool:
        """Whether it is time to save."""
        return time.monotonic() - self._saved_at >= self._seconds

    def resume(self, like: State, num_steps: int, optimizer: Optimizer) -> Record | None:
        """The newest whole checkpoint, if there is one and this run can continue it."""
        header, arrays = self._folder.read_newest() or ({"step": 0}, {})
        step, hosts = header["step"], self._feed.hosts
        cure = "Use a checkpoint_dir that all of them can read."
        hosts.require_same(step, "the step of their newest checkpoint", cure)
        if not arrays:
            self._claim(0)
            return None
        if header["format_version"] == 1:
            header, arrays = _from_version_1(header, arrays, like)
        arrays, header["run"] = converted_run(arrays, header["run"])
        like = in_stored_layout(like, optimizer, header["run"]["state"])
        self._run["state"] = shapes(like)
        self._require_same(header["run"], self._run, "")
        self._require_same(header["run"]["state"], self._run["state"], "state", strict=True)
        if step > num_steps:
            raise ValueError(
                f"The checkpoint in {self._folder.path} is at step {step}, past num_steps="
                f"{num_steps}. Raise num_steps, or pass another checkpoint_dir."
            )
        where = f"the checksum of the stream's first {step} items"
        self._require_same(header["position"], self._feed.position(step), where)
        self._claim(step)
        self._saved_step = step
        return Record.from_arrays(arrays, like, self._feed.place)

    def save(self, record: Record) -> None:
        """Write the run so far, unless that has been done."""
        if record.done > self._saved_step:
            position = self._feed.position(record.done)
            arrays = record.to_arrays(self._feed.collect)
            header = {"step": record.done, "run": self._run, "position": position}
            writes = self._feed.hosts.rank == 0
            taken = writes and self._folder.is_taken()
            if writes and not taken:
                self._folder.write(record.done, header, arrays)
            # No process may exit, and so end the job, before the first has finished writing.
            if self._feed.hosts.largest(taken)[0]:
                raise ValueError(
                    f"Another run has started in {self._folder.path}, so this one stops at step "
                    f"{record.done} without writing there. Give each run its own checkpoint_dir."
                )
        self._saved_step, self._saved_at = record.done, time.monotonic()

    def close(self) -> None:
        """Leave the folder to any later run."""
        self._folder.close()

    @contextlib.contextmanager
    def catching_sigterm(self) -> Iterator[None]:
        """Note SIGTERM in `terminated`. Only the main thread can."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        # Python cannot see a handler set in C, such as that of `jax.distributed`. So its
        # `struct sigaction` is kept too, as bytes.
        sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *_: 0
        sigaction(signal.SIGTERM, None, native := ctypes.create_string_buffer(1024))
        earlier = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if earlier is None else earlier)
            sigaction(signal.SIGTERM, native, None)

    def _claim(self, step: int) -> None:
        if self._feed.hosts.rank == 0:
            self._folder.claim(step)

    def _require_same(self, saved: Any, given: Any, where: str, strict: bool = False) -> None:
        if difference := first_difference(saved, given, where, strict):
            # Defaults may have changed since, so the call is given whole.
            call = difference[0].startswith("learner.") and as_source(saved["learner"])
            where, saved, given = difference
            raise ValueError(
                f"The checkpoint in {self._folder.path} is of another run: {where} is {given!r} "
                f"here, and {saved!r} there. Pass what that run was given, or another "
                "checkpoint_dir." + (f" Its learner was {call}." if call else "")
            )


def _from_version_1(header: Header, arrays: Arrays, like: State) -> tuple[Header, Arrays]:
    """It lacks a network's fixed state, which the run took from its learner, as `like` has it."""
    leaves, stored = named_leaves(like), header["run"]["state"]
    lacking = {k: a for k, a in leaves.items() if is_network_state(k) and k not in stored}
    run = header["run"] | {"state": header["run"]["state"] | shapes(lacking)}
    parts = ["state", "best"] if "best/step" in arrays else ["state"]
    return header | {"run": run}, arrays | named(dict.fromkeys(parts, lacking))
