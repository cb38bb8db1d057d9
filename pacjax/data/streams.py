"""Tasks that are never held all at once: drawn by a function, or read from an iterator."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.data.batch import Batch, sample_batch
from pacjax.data.checks import require_count
from pacjax.data.episodes import origin_of
from pacjax.data.inputs import as_columns
from pacjax.data.stacking import as_task, stack_tasks
from pacjax.data.task import Data, Task
from pacjax.data.task_set import TaskSet, join_tasks, require_task_set

SAMPLE_TASKS = 128
# Tasks of images are large, and a few of them already settle the scaling.
SAMPLE_CELLS = 2**23
FEWEST_SAMPLE_TASKS = 8

Sampler = Callable[[jax.Array], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """A source of fresh tasks, with what a learner would otherwise read off a whole task set.

    `fit` also takes a bare function or iterator, with these defaults.

    Attributes:
        source: Either a function of a key that JAX can trace, giving one task or a `TaskSet`;
            or an iterable, each item of which is one step's `TaskSet` or list of `(x, y)`.
        num_tasks: The n in objectives that weigh the tasks against a hyper-prior.
        sample: Typical tasks, which set the scaling and the number of classes. By default, the
            first 128 or so of the source, or fewer if a function gives very large ones.
    """

    source: Sampler | Iterable[Any]
    num_tasks: int = 1000
    sample: TaskSet | None = None

    def __post_init__(self) -> None:
        require_count(num_tasks=self.num_tasks)
        if self.sample is not None:
            require_task_set(self.sample, "sample")
        if not (callable(self.source) or isinstance(self.source, Iterable)):
            raise TypeError(
                f"A stream cannot read a {type(self.source).__name__}. "
                "Pass a function of a key, or an iterator of task sets."
            )


def draw_batch(
    key: jax.Array,
    sampler: Sampler,
    tasks_per_step: int | None,
    max_rows: int | None,
    axis_name: Hashable | None,
) -> Batch:
    """This device's share of one step's batch from a function."""
    if isinstance(jax.eval_shape(sampler, key), TaskSet):
        key, batch_key = jax.random.split(key)
        whole = sample_batch(batch_key, sampler(key), tasks_per_step, max_rows=max_rows)
        return whole.own_share(axis_name)
    if tasks_per_step is None or max_rows is not None:
        raise ValueError(
            "The function gives one task, which is used whole. Say with tasks_per_step how many "
            "to draw for a step, and omit max_rows."
        )
    ids = jnp.arange(tasks_per_step, dtype=jnp.int32)
    share = Batch(None, ids, jnp.ones(tasks_per_step)).own_share(axis_name)  # type: ignore
    task = jax.vmap(lambda i: _one_task(sampler(jax.random.fold_in(key, i))))(share.ids)
    return share._replace(task=task)


def draw_sample(key: jax.Array, sampler: jax.tree_util.Partial) -> TaskSet:
    """Up to about `SAMPLE_TASKS` checked tasks from a function."""
    try:
        stacked = jax.device_get(_draw_many(key, sampler))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            "The function that draws tasks runs under jit, and JAX cannot trace it. Write it with "
            "jax.numpy and jax.random, or pass an iterator, which runs on the host."
        ) from error
    count = len(jax.tree.leaves(stacked)[0])
    draws = [jax.tree.map(lambda a, i=i: a[i], stacked) for i in range(count)]
    if not isinstance(stacked, TaskSet):
        return dataclasses.replace(stack_tasks(draws), origin=origin_of(sampler))
    sample = stack_tasks(task for tasks in draws for task in tasks)
    return dataclasses.replace(sample, num_classes=stacked.num_classes or sample.num_classes)


def pad_steps(
    seed: list[int], steps: list[TaskSet], shape: tuple[int, int], widths: list[int]
) -> Batch:
    """The tasks of several steps as NumPy arrays `[steps, tasks, rows, ...]`.

    Args:
        seed: Decides the rows kept of a task that has more than `widths`.
        shape: The steps and tasks to pad to.
    """
    tasks = join_tasks(steps)
    counts = np.pad([len(step) for step in steps], (0, shape[0] - len(steps)))[:, None]
    real = np.arange(shape[1]) < counts
    firsts = np.minimum(np.cumsum(counts)[:, None] - counts, len(tasks) - 1)
    places = firsts + np.arange(shape[1]) * real
    parts = []
    for i, (part, width) in enumerate(zip(tasks.parts, widths, strict=True)):
        if part.largest > width:
            part = part.keep(part.thin(np.random.default_rng([*seed, i]), width))
        parts.append(part.window(places, width)[0])
    task = Task(parts[0], parts[1] if tasks.query else None, tasks.sizes[places])
    ids = np.broadcast_to(np.arange(shape[1], dtype=np.int32), shape)
    return Batch(task, ids, real.astype(float))  # type: ignore[arg-type]


@jax.jit
def _draw_many(key: jax.Array, sampler: Sampler) -> Any:
    one = jax.eval_shape(sampler, key)
    if isinstance(one, TaskSet):
        count = _sample_size(_size([part.x for part in one.parts]) // len(one))
        return jax.vmap(sampler)(jax.random.split(key, -(-count // len(one))))
    count = _sample_size(_size(jax.eval_shape(lambda key: _one_task(sampler(key)).rows, key).x))
    return jax.vmap(lambda key: _one_task(sampler(key)))(jax.random.split(key, count))


def _size(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def _sample_size(cells_per_task: int) -> int:
    return min(max(SAMPLE_CELLS // max(cells_per_task, 1), FEWEST_SAMPLE_TASKS), SAMPLE_TASKS)


def _one_task(drawn: Any) -> Task:
    if not isinstance(drawn, Task | Data | tuple) or isinstance(drawn, Batch):
        raise TypeError(
            f"The function that draws tasks returned a {type(drawn).__name__}. Return one task, "
            "as (x, y), Data or Task, or several from TaskSet.from_arrays."
        )
    task = as_task(drawn, 0)

    def columns(data: Data) -> Data:
        return Data(as_columns(data.x), data.y, data.real)

    return Task(columns(task.data), task.query and columns(task.query), task.full_size)
