"""The host's side of training: what happens between compiled chunks."""

import contextlib
import dataclasses
import math
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from pacjax.core.learner import Shared
from pacjax.data.devices import Hosts, to_host
from pacjax.inference.threads import one_blas_thread
from pacjax.training.checkpoints import Checkpoints
from pacjax.training.chunks import MAX_CHUNK_STEPS, Chunk, Pace
from pacjax.training.feeds import Feed
from pacjax.training.folds import Folds
from pacjax.training.gradients import Info
from pacjax.training.history import Progress
from pacjax.training.record import Record
from pacjax.training.step import State

REVIEW_STEPS = 100


@contextlib.contextmanager
def training(num_steps: int, done: int, progress: bool | None, hosts: Hosts) -> Iterator[tqdm]:
    """A progress bar on the first process, and one BLAS thread, for the length of a run."""
    hidden = True if hosts.rank else None if progress is None else not progress
    bar = tqdm(total=num_steps, initial=done, unit="step", disable=hidden)
    with bar, one_blas_thread():
        yield bar


class Diverged(Exception):
    """Its arguments are the step of a NaN or infinity, the last sound state and that one's step."""


@dataclasses.dataclass
class Run:
    """Drives `record` forward. With several processes, all take each decision together.

    Attributes:
        chunk: Of one run, or of many side by side. Those go on when some of them diverge.
        most_steps: In one call of `chunk`.
        diverged: Which of many runs have.
    """

    chunk: Chunk
    feed: Feed
    record: Record
    bar: tqdm
    validate: Callable[[Shared], float] | None = None
    callback: Callable[[Progress], Any] | None = None
    checkpoints: Checkpoints | None = None
    folds: Folds | None = None
    most_steps: int = MAX_CHUNK_STEPS
    diverged: np.ndarray | np.bool_ = np.False_

    def train(self, num_steps: int, patience: int | None) -> None:
        """Go on until `num_steps`, or until validation, the callback or the stream ends the run."""
        record, hosts, checkpoints = self.record, self.feed.hosts, self.checkpoints
        pace, earlier, stop = Pace(self.most_steps), (record.state, record.done), False
        while record.done < num_steps and not record.stalled(patience):
            wanted = min(pace.steps, num_steps - record.done, self.feed.inputs(record.done)[1])
            earliest = max(self.folds.due(record) if self.folds else 0, record.done + 1)
            review = REVIEW_STEPS * math.ceil(earliest / REVIEW_STEPS)
            wanted = min(wanted, review - record.done) if self.folds else wanted
            if self.validate or self.callback:
                wanted = min(wanted, REVIEW_STEPS - record.done % REVIEW_STEPS)
            flags = (checkpoints.due, checkpoints.terminated) if checkpoints else (False, False)
            fewest, stopped, due, terminated = hosts.largest(-wanted, stop, *flags)
            if checkpoints and (due or terminated):
                checkpoints.save(record)
            if terminated:
                raise SystemExit(128 + signal.SIGTERM)
            if stopped:
                break
            if not fewest:
                message = f"The stream ended after {record.done} of {num_steps} steps."
                warnings.warn(f"{message} Make it repeat, or lower num_steps.", stacklevel=3)
                break
            began, start = time.perf_counter(), (record.state, record.done)
            state, info, finite = self._advance(*start, -fewest, self.folds)
            pace.observe(-fewest, time.perf_counter() - began)
            record.extend(state, info)
            self.diverged = self.diverged | ~finite
            if finite.ndim == 0 and not finite:
                raise self._find_divergence(earlier, start, info)
            if self.folds and record.done == review:
                self.folds.review(record)
            earlier, stop = start, self._review(record.done % REVIEW_STEPS == 0)
        if checkpoints:
            checkpoints.save(record)
            if hosts.largest(checkpoints.terminated)[0]:
                raise SystemExit(128 + signal.SIGTERM)
        # After the checkpoint, so that a run that is extended later equals one that never paused.
        if record.done % REVIEW_STEPS:
            self._review(True)

    def _advance(
        self, state: State, done: int, count: int, folds: Folds | None = None
    ) -> tuple[State, Info, np.ndarray]:
        own = state, self.feed.inputs(done)[0], count
        state, *outcome = folds.advance(self.record, self.chunk, own) if folds else self.chunk(*own)
        info, finite = to_host(outcome)
        return state, jax.tree.map(lambda a: a[:count].copy(), info), finite

    def _review(self, in_full: bool) -> bool:
        """Report on the run. True if the callback asks to stop."""
        record = self.record
        if in_full and self.validate:
            record.score(self.validate(record.state.shared))
        call = in_full and self.feed.hosts.rank == 0 and self.callback
        if self.bar.disable and not call:
            return False
        scalars = record.means(record.done % REVIEW_STEPS or REVIEW_STEPS)
        shown = {"objective": scalars["objective"]}
        if record.losses:
            shown["validation"] = next(reversed(record.losses.values()), math.nan)
            scalars["validation_loss"] = shown["validation"]
        self.bar.set_postfix(shown, refresh=False)
        self.bar.update(record.done - self.bar.n)
        if not call:
            return False
        shared = record.state.shared
        shared = shared if self.feed.mesh is None else jax.device_put(to_host(shared))
        answer = call(Progress(record.done, shared, scalars))
        return isinstance(answer, bool | np.bool_) and bool(answer)

    def _find_divergence(
        self, earlier: tuple[State, int], start: tuple[State, int], info: Info
    ) -> Diverged:
        """Bisect the chunk, which spares healthy runs a check in each step."""
        (state, low), high = start, self.record.done
        while high - low > 1:
            middle = (low + high) // 2
            reached, _, finite = self._advance(state, low, middle - low)
            state, low, high = (reached, middle, high) if finite else (state, low, middle)
        if np.isfinite(info.objective[low - start[1]]):
            return Diverged(high, state, low)
        # The state at `low` is finite, but its objective is not.
        state, done = start if low > start[1] else earlier
        count = max(low - 1 - done, 0)
        return Diverged(low, self._advance(state, done, count)[0], done + count)
