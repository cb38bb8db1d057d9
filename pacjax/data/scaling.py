"""Standardisation, which lets learners ignore the user's units."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.data.naming import stored_fields
from pacjax.data.summary import Summary
from pacjax.data.task import AnyArray, Data, Task, zero_padding
from pacjax.data.wording import counted


@stored_fields(x_mean="x_mean", x_factor="x_factor", y_mean="y_mean", y_std="y_std")
class Scaling(NamedTuple):
    """Maps the user's rows to standard ones: `(x - x_mean) * x_factor`, `(y - y_mean) / y_std`.

    A column that was constant in training has the factor zero. Nothing was learned about it, so
    it is ignored if it moves later. Fields of None leave inputs, or class labels, as they are.
    """

    x_mean: AnyArray = None
    x_factor: AnyArray = None
    y_mean: AnyArray = None
    y_std: AnyArray = None

    @classmethod
    def from_summary(cls, summary: Summary, *, inputs: bool, targets: bool) -> "Scaling":
        """Standardise the inputs, the targets or both, with the pooled moments."""
        scaling = cls()
        if inputs:
            varies = summary.x_std > 0
            factor = varies / jnp.where(varies, summary.x_std, 1)
            scaling = scaling._replace(x_mean=summary.x_mean, x_factor=factor)
        if targets:
            fallback = jnp.where(summary.y_mean == 0, 1, jnp.abs(summary.y_mean))
            y_std = jnp.where(summary.y_std > 0, summary.y_std, fallback)
            scaling = scaling._replace(y_mean=summary.y_mean, y_std=y_std)
        return scaling

    def inputs(self, x: AnyArray) -> jax.Array:
        """Standard inputs. A vector counts as one column."""
        x = jnp.asarray(x)
        if self.x_mean is None:
            return x
        columns = x[:, None] if x.ndim == 1 else x
        if columns.ndim < 2 or columns.shape[-1:] != self.x_mean.shape:
            count = len(self.x_mean)
            what, axes = ("channel", "rows, ...") if x.ndim > 2 else ("column", "rows")
            raise ValueError(
                f"x has shape {x.shape}, but the learner was trained on {counted(count, what)}. "
                f"Pass x as [{axes}, {count}]."
            )
        return (columns - self.x_mean) * self.x_factor

    def rows(self, data: Data) -> Data:
        """Standard rows: at least one, with a mask, zero padding and `[rows, outputs]` targets."""
        x, y, mask = jnp.asarray(data.x), jnp.asarray(data.y), data.real
        if not len(x) == len(y) == len(mask):
            raise ValueError(
                f"x has {len(x)} rows, y {len(y)} and the mask {len(mask)}. They must be equal."
            )
        x = self.inputs(zero_padding(x, mask))
        if self.y_mean is not None:
            if y.shape[1:] != self.y_mean.shape:
                raise ValueError(
                    f"y has shape {y.shape}, but the learner was trained on targets like "
                    f"{(len(y), *self.y_mean.shape)}. Reshape it."
                )
            y = (zero_padding(y, mask) - self.y_mean) / self.y_std
            y = y.reshape(len(y), self.y_mean.size)
        data = Data(zero_padding(x, mask), zero_padding(y, mask), mask)
        if len(mask) == 0:
            return jax.tree.map(lambda a: jnp.zeros((1, *a.shape[1:]), a.dtype), data)
        return data

    def task(self, task: Task) -> Task:
        """A task with standard rows."""
        query = None if task.query is None else self.rows(task.query)
        return task._replace(data=self.rows(task.data), query=query)
