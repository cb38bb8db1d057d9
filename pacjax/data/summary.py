"""What a learner may know about the whole task set while it sees one batch."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any

import numpy as np

from pacjax import trees
from pacjax.data.devices import Hosts, arrays_of
from pacjax.data.inputs import AnyInputs, map_inputs, row_dtype, row_shape
from pacjax.data.naming import stored_fields
from pacjax.data.task import AnyArray
from pacjax.data.task_set import TaskSet, most_classes
from pacjax.deferred import canonical, jax


@stored_fields(
    x_mean="x_mean",
    x_std="x_std",
    y_mean="y_mean",
    y_std="y_std",
    min_size="min_size",
    harmonic_size="harmonic_size",
)
@trees.node
@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """Shapes, moments and sizes of a task set. Moments pool all rows of all tasks.

    Attributes:
        x_mean, x_std: One value for each column, or for each channel (last axis) of an image.
            A column that is constant, up to rounding, has a deviation of exactly zero.
        y_mean, y_std: In the shape of one target: a scalar, or `[outputs]`.
        min_size, harmonic_size: The smallest task's number of rows, and the harmonic mean.
        x_shape, x_dtype: Of one row of inputs. With a dict of inputs, each `x_` field is a dict.
        num_tasks: The number of tasks, n.
        num_classes: See `TaskSet`.
    """

    x_mean: AnyInputs
    x_std: AnyInputs
    y_mean: jax.Array
    y_std: jax.Array
    min_size: jax.Array
    harmonic_size: jax.Array
    x_shape: Any = dataclasses.field(metadata={"static": True})
    x_dtype: Any = dataclasses.field(metadata={"static": True})
    num_tasks: int = dataclasses.field(metadata={"static": True})
    num_classes: int | None = dataclasses.field(metadata={"static": True})


def summarize(tasks: TaskSet, hosts: Hosts = Hosts()) -> Summary:
    """The `Summary` of a task set, or of the sets of all `hosts`. Works under jit and vmap.

    Returns:
        A `Summary`, with moments of `[columns]` for the inputs, and in a target's shape.
    """
    xp, tasks = arrays_of(tasks)
    dtype = canonical(float)

    def pooled(value: AnyArray) -> AnyArray:
        return value[None] if hosts.size == 1 else np.concatenate(hosts.join(value[None]))

    def mean(values: AnyArray) -> AnyArray:
        total = pooled(values.sum(axis=0, dtype=float)).sum(axis=0)
        return (total / pooled(np.float64(len(values))).sum()).astype(dtype)

    def moments(parts: list[AnyArray]) -> tuple[AnyArray, AnyArray]:
        # Mapping to [0, 1] first keeps float32 sums accurate at any offset and any scale.
        values = xp.concatenate(parts, dtype=dtype)
        low = pooled(values.min(axis=0)).min(axis=0)
        spread = pooled(values.max(axis=0)).max(axis=0) - low
        varies = spread > 2 * np.finfo(dtype).eps * abs(low)
        values -= low
        values /= xp.where(varies, spread, 1)
        centre = mean(values)
        values -= centre
        values *= values
        return low + spread * centre, xp.where(varies, spread * xp.sqrt(mean(values)), 0)

    def of_columns(*parts: AnyArray) -> tuple[AnyArray, AnyArray]:
        return moments([a.reshape(-1, a.shape[-1] if a.ndim > 1 else 1) for a in parts])

    both = map_inputs(of_columns, *(part.x for part in tasks.parts))
    x, sizes = tasks.data.x, xp.asarray(tasks.sizes, dtype)
    arrays = (
        *(map_inputs(operator.itemgetter(i), both) for i in (0, 1)),
        *moments([part.y for part in tasks.parts]),
        pooled(sizes.min()).min(),
        1 / mean(1 / sizes),
    )
    counts, classes = zip(*hosts.gather([len(tasks), tasks.num_classes]), strict=True)
    return Summary(  # type: ignore[misc]
        *trees.map(lambda array: xp.asarray(array, dtype), arrays),
        x_shape=row_shape(x),
        x_dtype=row_dtype(x),
        num_tasks=sum(counts),
        num_classes=most_classes(classes),
    )
