"""Standardisation, which lets learners ignore the user's units."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pacjax import trees
from pacjax.data.inputs import AnyInputs, as_columns, count_rows, map_inputs, named_inputs
from pacjax.data.naming import stored_fields
from pacjax.data.summary import Summary
from pacjax.data.task import AnyArray, Data, Task, zero_padding
from pacjax.data.wording import counted
from pacjax.deferred import is_tracer, jax, jnp


@stored_fields(x_mean="x_mean", x_factor="x_factor", y_mean="y_mean", y_std="y_std")
class Scaling(NamedTuple):
    """Maps the user's rows to standard ones: `(x - x_mean) * x_factor`, `(y - y_mean) / y_std`.

    A column that was constant in training has the factor zero. Nothing was learned about it, so
    it is ignored if it moves later. Fields of None leave inputs, or class labels, as they are. For
    a dict of inputs the first two are dicts, with None for entries of whole numbers, such as ids.
    """

    x_mean: AnyArray = None
    x_factor: AnyArray = None
    y_mean: AnyArray = None
    y_std: AnyArray = None

    @classmethod
    def from_summary(cls, summary: Summary, *, inputs: bool, targets: bool) -> Scaling:
        """Standardise the inputs, the targets or both, with the pooled moments."""
        scaling = cls()
        if inputs:
            is_dict = isinstance(summary.x_dtype, Mapping)

            def if_scaled(dtype: str, value: AnyArray) -> AnyArray:
                return None if is_dict and not jnp.issubdtype(dtype, jnp.floating) else value

            factor = map_inputs(lambda std: (std > 0) / jnp.where(std > 0, std, 1), summary.x_std)
            scaling = cls(
                *(map_inputs(if_scaled, summary.x_dtype, a) for a in (summary.x_mean, factor))
            )
        if targets:
            fallback = jnp.where(summary.y_mean == 0, 1, jnp.abs(summary.y_mean))
            y_std = jnp.where(summary.y_std > 0, summary.y_std, fallback)
            scaling = scaling._replace(y_mean=summary.y_mean, y_std=y_std)
        return scaling

    def inputs(self, x: AnyInputs) -> AnyInputs:
        """Standard inputs, in the shape of `x`. A vector alone counts as one column."""
        x = map_inputs(jnp.asarray, x)
        if self.x_mean is None:
            return x
        found, wanted = named_inputs(x), named_inputs(self.x_mean)
        if found.keys() != wanted.keys():
            raise ValueError(
                f"The inputs are {', '.join(found)}, but the learner was trained on "
                f"{', '.join(wanted)}. Pass those."
            )
        for name, mean in wanted.items():
            if mean is not None:
                _require_columns(name, found[name], mean)
        return map_inputs(_standard, as_columns(x), self.x_mean, self.x_factor)

    def require_same_scale(self, x: AnyInputs) -> None:
        """Refuse images of fractions after training on bytes, and the reverse.

        Images are `[rows, height, width, channels]`. Traced values cannot be checked.
        """
        if self.x_mean is None:
            return
        found, factors = named_inputs(x), named_inputs(self.x_factor)
        for name, mean in named_inputs(self.x_mean).items():
            arrays = found.get(name), mean, factors[name]
            if not any(a is None or is_tracer(a) for a in arrays):
                _require_same_pixels(name, *arrays)

    def rows(self, data: Data) -> Data:
        """Standard rows: at least one, with a mask, zero padding and `[rows, outputs]` targets."""
        x, y, mask = map_inputs(jnp.asarray, data.x), jnp.asarray(data.y), data.real
        count = y.shape[0]
        if not count_rows(x) == count == mask.shape[0]:
            raise ValueError(
                f"x has {count_rows(x)} rows, y {count} and the mask {mask.shape[0]}. They must "
                "be equal."
            )
        x = self.inputs(zero_padding(x, mask))
        if self.y_mean is not None:
            if y.shape[1:] != self.y_mean.shape:
                raise ValueError(
                    f"y has shape {y.shape}, but the learner was trained on targets like "
                    f"{(count, *self.y_mean.shape)}. Reshape it."
                )
            y = (zero_padding(y, mask) - self.y_mean) / self.y_std
            y = y.reshape(count, self.y_mean.size)
        data = Data(zero_padding(x, mask), zero_padding(y, mask), mask)
        if count == 0:
            return trees.map(lambda a: jnp.zeros((1, *a.shape[1:]), a.dtype), data)
        return data

    def task(self, task: Task) -> Task:
        """A task with standard rows."""
        query = None if task.query is None else self.rows(task.query)
        return task._replace(data=self.rows(task.data), query=query)


def scalings_in(tree: AnyArray) -> list[Scaling]:
    """Those at any depth of a learner's frozen values."""
    parts = trees.leaves(tree, is_leaf=lambda part: isinstance(part, Scaling))
    return [part for part in parts if isinstance(part, Scaling)]


def _standard(values: jax.Array, mean: AnyArray, factor: AnyArray) -> jax.Array:
    return values if mean is None else (values - mean) * factor


def _require_columns(name: str, values: jax.Array, mean: AnyArray) -> None:
    if values.ndim == 0 or (values.shape[1:] or (1,))[-1:] != mean.shape:
        what, axes = ("channel", "rows, ...") if values.ndim > 2 else ("column", "rows")
        raise ValueError(
            f"{name} has shape {values.shape}, but the learner was trained on "
            f"{counted(len(mean), what)}. Pass {name} as [{axes}, {len(mean)}]."
        )


def _require_same_pixels(name: str, values: AnyArray, mean: AnyArray, factor: AnyArray) -> None:
    shape = np.shape(values)
    is_image = len(shape) == 4 and shape[3] in (1, 3, 4) and min(shape[1:3]) >= 8
    if not (is_image and shape[0] and np.any(factor)):
        return
    values, mean, factor = (np.asarray(a) for a in (values, mean, factor))
    std, low, high = np.median(1 / factor[factor > 0]), values.min(), values.max()
    if mean.min() >= 0 and mean.max() <= 255 and 8 <= std <= 128:
        # Normalised pixels stay within 3 of zero. A dark image of bytes is whole numbers.
        is_small = values.dtype.kind == "f" and 0 < max(-low, high) <= 3
        if is_small and (high == 1 or (values != values.round()).any()):
            raise ValueError(
                f"{name} runs from {low:.3g} to {high:.3g}, but the learner was trained on pixels "
                "from 0 to 255. Pass them as bytes, neither scaled nor normalised."
            )
    is_bright = abs(mean).max() <= 1 and std <= 1.5 and low >= 0 and 64 <= high <= 255
    if is_bright and values.mean() > 4 and (values == values.round()).all():
        raise ValueError(
            f"{name} holds bytes up to {high:.0f}, but the learner was trained on pixels of "
            f"about {mean.mean():.2g} ± {std:.2g}. Scale them as those were."
        )
