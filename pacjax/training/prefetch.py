"""Tasks from an iterator, read on the host while the devices work."""

import dataclasses
import itertools
import warnings
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from pacjax.data import Batch, Stream, TaskSet, stack_tasks, summarize
from pacjax.data.batch import default_row_cap
from pacjax.data.devices import from_shards, own_shards
from pacjax.data.fingerprints import as_numbers, fingerprints, from_numbers
from pacjax.data.inputs import map_inputs, row_size
from pacjax.data.ledger import CLASSES, ROWS, entries, ledger_of, merged
from pacjax.data.streams import SAMPLE_TASKS, pad_steps
from pacjax.data.task_set import join_tasks, require_task_set, row_format
from pacjax.training.feeds import Draw, Feed, Inputs
from pacjax.training.step import State

BLOCK_STEPS = 100
BLOCK_BYTES = 2**26
MAX_REMEMBERED_TASKS = 1_000_000


class Block(NamedTuple):
    """Consecutive steps' padded batches, and the checksum of the stream before each and after."""

    batches: Any
    checksums: np.ndarray


class IteratorFeed(Feed):
    """Reads a block of steps ahead in one thread. The first items fix the compiled shape."""

    def __init__(
        self,
        key: jax.Array,
        stream: Stream,
        num_steps: int,
        max_rows: int | None,
        mesh: Mesh | None,
    ) -> None:
        super().__init__(mesh)
        items = map(_task_set, iter(stream.source), itertools.count())  # type: ignore[arg-type]
        first = list(itertools.islice(items, 1))
        if not first:
            raise ValueError("The iterator is empty. If it was used before, make a new one.")
        (most,) = self.hosts.largest(len(first[0]))
        first += itertools.islice(items, -(-SAMPLE_TASKS // most) - 1)
        self._first = join_tasks(first)
        self.require_own_tasks(self._first)
        self.tasks = stream.sample or self._first
        both = join_tasks([self._first, self.tasks])
        summary = summarize(self.tasks, self.hosts)
        self.summary = dataclasses.replace(summary, num_tasks=stream.num_tasks)
        self.draw = Draw(_from_block)

        self._widths = self.hosts.largest(
            *(max_rows or min(p.largest, default_row_cap(len(p.y), len(both))) for p in both.parts)
        )
        sizes = self.hosts.gather(max(map(len, first)))
        self._size, self._first_id = sizes[self.hosts.rank], sum(sizes[: self.hosts.rank])
        self._num_shards = 1 if mesh is None else len(own_shards(mesh))
        (self._share,) = self.hosts.largest(-(-self._size // self._num_shards))
        step_bytes = 4 * max(sizes) * sum(self._widths) * row_size(self.tasks.data.x)
        self._steps = min(max(BLOCK_BYTES // max(step_bytes, 1), 1), BLOCK_STEPS)

        self._seed = np.asarray(jax.random.bits(key, (2,), np.uint32)).tolist()
        self._items: Iterator[TaskSet] = itertools.islice(itertools.chain(first, items), num_steps)
        self._seen = set(as_numbers(fingerprints(both)).tolist())
        self._blocks = {-1: Block(None, np.zeros(1, np.uint64))}
        self._closed, self._thread = False, ThreadPoolExecutor(1)
        self._next = self._thread.submit(self._read, 0)

    def inputs(self, step: int) -> tuple[Inputs, int]:
        number, offset = divmod(step, self._steps)
        block = self._block(number)
        inputs = Inputs(block.batches, self.to_all_devices(np.int32(offset)))
        return inputs, max(len(block.checksums) - 1 - offset, 0)

    def position(self, step: int) -> str:
        number = (step - 1) // self._steps
        checksum = self._block(number).checksums[: step - number * self._steps + 1][-1]
        return f"{sum(self.hosts.gather(int(checksum))) % 2**64:016x}"

    def seen(self) -> np.ndarray:
        own = np.fromiter(self._seen, np.int64)
        tasks = from_numbers(np.unique(np.concatenate(self.hosts.join(own))))
        # The rows of an endless stream would not fit in memory, so only the first are kept.
        return merged(tasks, *self.hosts.join(entries(ledger_of(self._first), CLASSES, ROWS)))

    def close(self) -> None:
        self._closed = True
        self._thread.shutdown()

    def _block(self, number: int) -> Block:
        while (last := max(self._blocks)) < number:
            shards, prints = self._next.result()
            self._next = self._thread.submit(self._read, last + 2)
            self._remember(prints)
            steps = np.arange(len(prints), dtype=np.uint64) + (last + 1) * self._steps + 1
            sums = np.array([step.sum() for step in prints], np.uint64) * steps
            checksums = np.cumsum(np.concatenate([self._blocks[last].checksums[-1:], sums]))
            batches = None
            if shards and last + 1 == number:
                mesh = self.mesh
                batches = jax.device_put(shards[0]) if mesh is None else from_shards(shards, mesh)
            # The block before is kept for replaying a run that diverges.
            self._blocks = {last: self._blocks[last], last + 1: Block(batches, checksums)}
        return self._blocks[number]

    def _read(self, number: int) -> tuple[list[Batch], list[np.ndarray]]:
        """A block's batches for each of this process's shards, and each step's fingerprints."""
        wanted = itertools.islice(self._items, self._steps)
        steps = list(itertools.takewhile(lambda _: not self._closed, wanted))
        if not steps:
            return [], []
        steps = [self._conform(tasks, number * self._steps + i) for i, tasks in enumerate(steps)]
        shape = self._steps, self._num_shards * self._share
        batch = pad_steps([*self._seed, number, self.hosts.rank], steps, shape, self._widths)
        batch = batch._replace(ids=batch.ids + self._first_id)
        shards = [
            jax.tree.map(lambda a, i=i: a[:, i : i + self._share], batch)
            for i in range(0, shape[1], self._share)
        ]
        prints = as_numbers(fingerprints(join_tasks(steps)))
        return shards, np.split(prints, np.cumsum(list(map(len, steps)))[:-1])

    def _conform(self, tasks: TaskSet, index: int) -> TaskSet:
        """The item with the types of the first ones, if it fits their compiled shape."""
        like, rows = self._first.data, tasks.data
        found, wanted = (jax.tree.leaves((part.x, part.y)) for part in (rows, like))
        fault = None
        if len(tasks) > self._size:
            fault = f"{len(tasks)} tasks, and the first ones had at most {self._size}"
        elif row_format(tasks) != row_format(self._first):
            fault = f"rows of {row_format(tasks)}, and the first had {row_format(self._first)}"
        elif not all(
            np.can_cast(a.dtype, b.dtype, "same_kind") for a, b in zip(found, wanted, strict=True)
        ):
            types = [" and ".join(str(a.dtype) for a in arrays) for arrays in (found, wanted)]
            fault = "{} rows, not {}".format(*types)
        if fault:
            raise ValueError(f"Item {index} of the stream has {fault}. Make the items alike.")
        data, *query = (
            dataclasses.replace(
                part,
                x=map_inputs(lambda a, b: a.astype(b.dtype), part.x, like.x),
                y=part.y.astype(like.y.dtype),
            )
            for part in tasks.parts
        )
        return TaskSet(data, query[0] if query else None)

    def _remember(self, prints: list[np.ndarray]) -> None:
        if len(self._seen) > MAX_REMEMBERED_TASKS:
            return
        for step in prints:
            self._seen.update(step.tolist())
        if len(self._seen) > MAX_REMEMBERED_TASKS:
            warnings.warn(
                f"The model remembers only the stream's first {len(self._seen):,} tasks, so "
                "certify cannot refuse later ones. Keep its tasks out of the stream yourself.",
                stacklevel=2,
            )


def _task_set(item: Any, index: int) -> TaskSet:
    try:
        tasks = item if isinstance(item, TaskSet) else stack_tasks(item)
        require_task_set(tasks)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Item {index} of the stream should be one step's tasks, as a TaskSet or a list of "
            f"(x, y) pairs. {error}"
        ) from None
    return jax.device_get(tasks)


def _from_block(
    state: State, inputs: Inputs, index: jax.Array, axis_name: Hashable | None
) -> tuple[Batch, None]:
    return jax.tree.map(lambda a: a[inputs.whole + index], inputs.split), None
