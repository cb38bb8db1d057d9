"""The rows of one task."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pacjax.data.inputs import AnyInputs, join_rows, map_inputs
from pacjax.deferred import jax, jnp

# A NumPy array, a JAX array or a tracer.
AnyArray: TypeAlias = Any


class Data(NamedTuple):
    """Rows of one task.

    Attributes:
        x: Inputs, `[rows, ...]`, or a dict of such arrays.
        y: Targets, `[rows]` or `[rows, outputs]`; class labels count from 0.
        mask: `[rows]`, false on padding, whose content is ignored. None if all rows are real.
    """

    x: AnyArray
    y: AnyArray
    mask: AnyArray = None

    @property
    def real(self) -> jax.Array:
        """The mask as booleans, also when there is no padding."""
        mask = jnp.ones(np.shape(self.y)[:1], bool) if self.mask is None else self.mask
        return jnp.asarray(mask, bool)

    @property
    def size(self) -> jax.Array:
        """The number of real rows."""
        return self.real.sum()

    def average(self, values: jax.Array) -> jax.Array:
        """The mean of `values`, `[rows]` or `[rows, 1]`, over the real rows; zero without any."""
        shape, rows = jnp.shape(values), self.real.shape
        if shape == (*rows, 1):
            values = values[..., 0]
        elif shape not in (rows, ()):
            raise ValueError(
                f"average got values of shape {shape} for {rows[-1]} rows. Pass one for each row, "
                "such as values.sum(axis=-1)."
            )
        return jnp.where(self.real, values, 0).sum() / jnp.maximum(self.size, 1)


class Task(NamedTuple):
    """One task: rows to adapt on and, optionally, rows set aside for scoring.

    Attributes:
        data: The task's sample, or its support set when there is a `query`.
        query: Rows that are scored but not adapted on.
        full_size: The task's number of rows, query included, if these are a subsample of them.
    """

    data: Data
    query: Data | None = None
    full_size: AnyArray = None

    @property
    def rows(self) -> Data:
        """All rows, query included."""
        if self.query is None:
            return self.data
        parts = ((part.x, part.y, part.real) for part in (self.data, self.query))
        return Data(*(join_rows(pair, jnp) for pair in zip(*parts, strict=True)))

    @property
    def size(self) -> jax.Array:
        """The task's number of rows before any subsampling."""
        return self.rows.size if self.full_size is None else self.full_size


def zero_padding(values: AnyInputs, mask: jax.Array) -> AnyInputs:
    """Set the padded rows to zero, so that their content reaches no value and no gradient."""

    def zeroed(array: AnyArray) -> jax.Array:
        array = jnp.asarray(array)
        real = jnp.expand_dims(mask, range(mask.ndim, array.ndim))
        return jnp.where(real, array, jnp.zeros((), array.dtype))

    return map_inputs(zeroed, values)
