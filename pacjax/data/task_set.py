"""Ragged sets of tasks, stored flat so that memory is linear in the number of rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np

from pacjax import trees
from pacjax.data.inputs import join_rows, map_inputs, row_shape, take_rows
from pacjax.data.origin import Origin, joint_origin
from pacjax.data.task import AnyArray, Data, Task
from pacjax.deferred import jnp


@trees.node
@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """The rows of many tasks end to end: task `i` owns rows `offsets[i]` to `offsets[i + 1]`."""

    x: AnyArray
    y: AnyArray
    offsets: AnyArray
    largest: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_sizes(cls, x: AnyArray, y: AnyArray, sizes: np.ndarray) -> "Rows":
        """Give each task in turn the next `sizes[i]` rows."""
        offsets = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
        return cls(x, y, offsets, int(np.max(sizes, initial=0)))

    @property
    def sizes(self) -> AnyArray:
        """The number of rows of each task."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> np.ndarray:
        """The task of each row. Host only."""
        sizes = np.asarray(self.sizes)
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def positions(self) -> np.ndarray:
        """The place of each row within its task. Host only."""
        return np.arange(len(self.y)) - np.asarray(self.offsets)[self.owners]

    def keep(self, wanted: np.ndarray) -> "Rows":
        """The same tasks with only the rows where `wanted` is true. Host only."""
        sizes = np.bincount(self.owners[wanted], minlength=len(self.offsets) - 1)
        return self._of_rows(wanted, sizes)

    def take(self, ids: np.ndarray) -> "Rows":
        """The given tasks, in that order. Host only."""
        offsets = np.asarray(self.offsets)
        sizes = offsets[ids + 1] - offsets[ids]
        index = np.arange(sizes.sum()) + np.repeat(offsets[ids] - (np.cumsum(sizes) - sizes), sizes)
        return self._of_rows(index, sizes)

    def thin(self, generator: np.random.Generator, counts: AnyArray) -> np.ndarray:
        """Marks `counts` random rows of each task, or all of a smaller one. Host only."""
        rank, owners = self.positions, self.owners
        rank[np.lexsort((generator.random(len(rank)), owners))] = self.positions
        return rank < np.broadcast_to(counts, self.sizes.shape)[owners]

    def window(self, ids: np.ndarray, width: int, skips: AnyArray = 0) -> tuple[Data, np.ndarray]:
        """Each task's next `width` rows after `skips`, padded, and their indices. Host only."""
        index = (self.offsets[ids] + skips)[..., None] + np.arange(width)
        mask = index < self.offsets[ids + 1][..., None]

        def padded(array: np.ndarray) -> np.ndarray:
            result = np.zeros((*mask.shape, *array.shape[1:]), array.dtype)
            result[mask] = array[index[mask]]
            return result

        return Data(map_inputs(padded, self.x), padded(self.y), mask), index

    def _of_rows(self, rows: np.ndarray, sizes: np.ndarray) -> "Rows":
        x = map_inputs(lambda a: np.asarray(a)[rows], self.x)
        return Rows.from_sizes(x, np.asarray(self.y)[rows], sizes)


@trees.node
@dataclasses.dataclass(frozen=True, eq=False)
class TaskSet:
    """Tasks of any sizes, as a pytree. Build one with `stack_tasks`.

    `len(tasks)` counts tasks, `tasks[i]` is a `Task`, and a slice, a boolean mask or an array of
    positions gives another `TaskSet`.

    Attributes:
        data: Every task's sample.
        query: Every task's query rows, if the tasks come with that split.
        num_classes: One more than the largest target, if targets are integers from 0 up. Only
            classifiers read it.
        origin: For episodes from `sample_episodes`, their pool and how they were drawn from it.
    """

    data: Rows
    query: Rows | None = None
    num_classes: int | None = dataclasses.field(default=None, metadata={"static": True})
    origin: Origin | None = None

    @classmethod
    def from_arrays(cls, x: AnyArray, y: AnyArray, num_classes: int | None = None) -> "TaskSet":
        """Equal-sized tasks from `[tasks, rows, ...]` arrays, unchecked, so it works under jit."""
        num_tasks, num_rows = y.shape[:2]
        x, y = trees.map(lambda a: jnp.reshape(a, (num_tasks * num_rows, *a.shape[2:])), (x, y))
        return cls(Rows.from_sizes(x, y, np.full(num_tasks, num_rows)), None, num_classes)

    @property
    def parts(self) -> tuple[Rows, ...]:
        """`data`, and `query` if there is one."""
        return (self.data,) if self.query is None else (self.data, self.query)

    @property
    def sizes(self) -> AnyArray:
        """The number of rows of each task, query included."""
        return sum(part.sizes for part in self.parts)

    def all_rows(self) -> Rows:
        """Each task's data followed by its query. Host only."""
        order = np.argsort(np.concatenate([part.owners for part in self.parts]), kind="stable")
        x = take_rows(join_rows([part.x for part in self.parts]), order)
        y = np.concatenate([part.y for part in self.parts])[order]
        return Rows.from_sizes(x, y, np.asarray(self.sizes))

    def __len__(self) -> int:
        return self.data.offsets.shape[-1] - 1

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice | np.ndarray | list[int]) -> "TaskSet": ...
    def __getitem__(self, index: int | slice | np.ndarray | list[int]) -> "Task | TaskSet":
        ids = np.arange(len(self))[index]
        data, *query = (part.take(np.atleast_1d(ids)) for part in self.parts)
        if np.ndim(ids) == 0:
            return Task(Data(data.x, data.y), Data(query[0].x, query[0].y) if query else None)
        return TaskSet(data, query[0] if query else None, self.num_classes, self.origin)

    def __iter__(self) -> Iterator[Task]:
        return (self[i] for i in range(len(self)))


def row_format(tasks: TaskSet) -> str:
    """In words, what sets of tasks must have in common to be trained on together."""
    x, y = tasks.data.x, tasks.data.y
    return f"x {row_shape(x)} and y {y.shape[1:]}, {'with' if tasks.query else 'without'} a query"


def join_tasks(sets: Sequence[TaskSet]) -> TaskSet:
    """The tasks of several sets, in order. Host only."""
    formats = list(dict.fromkeys(map(row_format, sets)))
    if len(formats) > 1:
        raise ValueError(
            f"Some tasks have rows of {formats[0]}, and others of {formats[1]}. Make them alike."
        )
    parts = [
        Rows.from_sizes(
            join_rows([part.x for part in same]),
            np.concatenate([part.y for part in same]),
            np.concatenate([part.sizes for part in same]),
        )
        for same in zip(*trees.to_numpy([tasks.parts for tasks in sets]), strict=True)
    ]
    classes = most_classes([tasks.num_classes for tasks in sets])
    origin = joint_origin([tasks.origin for tasks in sets])
    return TaskSet(parts[0], parts[1] if sets[0].query else None, classes, origin)


def most_classes(counts: Sequence[int | None]) -> int | None:
    """The `num_classes` of several sets together."""
    return None if None in counts else max(count or 0 for count in counts)


def require_task_set(tasks: object, name: str = "tasks") -> None:
    """Refuse anything but a `TaskSet` with at least one task."""
    if not isinstance(tasks, TaskSet):
        raise TypeError(
            f"`{name}` is a {type(tasks).__name__}, not a TaskSet. "
            "Build one with pacjax.stack_tasks([(x1, y1), (x2, y2), ...]), or from a Pool with "
            "pacjax.sample_episodes."
        )
    if len(tasks) == 0:
        raise ValueError(f"`{name}` holds no tasks. Pass at least one.")
