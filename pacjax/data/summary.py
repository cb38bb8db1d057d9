"""What a learner may know about the whole task set while it sees one batch."""

import dataclasses

import jax
import jax.numpy as jnp

from pacjax.data.task_set import TaskSet


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """Shapes, moments and sizes of a task set. Moments pool all rows of all tasks.

    Attributes:
        x_mean, x_std: One value for each column, or for each channel (last axis) of an image.
            A column that is constant, up to rounding, has a deviation of exactly zero.
        y_mean, y_std: In the shape of one target: a scalar, or `[outputs]`.
        min_size, harmonic_size: The smallest task's number of rows, and the harmonic mean.
        x_shape, x_dtype: Of one row of inputs.
        num_tasks: The number of tasks, n.
        num_classes: See `TaskSet`.
    """

    x_mean: jax.Array
    x_std: jax.Array
    y_mean: jax.Array
    y_std: jax.Array
    min_size: jax.Array
    harmonic_size: jax.Array
    x_shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    x_dtype: str = dataclasses.field(metadata={"static": True})
    num_tasks: int = dataclasses.field(metadata={"static": True})
    num_classes: int | None = dataclasses.field(metadata={"static": True})


def summarize(tasks: TaskSet) -> Summary:
    """The `Summary` of a task set. Works under jit and vmap."""
    x = jnp.concatenate([part.x for part in tasks.parts])
    y = jnp.concatenate([part.y for part in tasks.parts])
    sizes = jnp.asarray(tasks.sizes, float)
    return Summary(
        *_moments(x.reshape(-1, x.shape[-1])),
        *_moments(y),
        min_size=sizes.min(),
        harmonic_size=1 / jnp.mean(1 / sizes),
        x_shape=x.shape[1:],
        x_dtype=x.dtype.name,
        num_tasks=len(tasks),
        num_classes=tasks.num_classes,
    )


def _moments(values: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Mapping to [0, 1] first keeps float32 sums accurate at any offset and any scale.
    values = values.astype(float)
    low = values.min(axis=0)
    spread = values.max(axis=0) - low
    varies = spread > 2 * jnp.finfo(values.dtype).eps * jnp.abs(low)
    unit = (values - low) / jnp.where(varies, spread, 1)
    return low + spread * unit.mean(axis=0), jnp.where(varies, spread * unit.std(axis=0), 0)
