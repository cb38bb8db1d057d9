"""The rows of one task."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

# A NumPy array, a JAX array or a tracer.
AnyArray: TypeAlias = Any


class Data(NamedTuple):
    """Rows of one task.

    Attributes:
        x: Inputs, `[rows, ...]`.
        y: Targets, `[rows]` or `[rows, outputs]`; class labels count from 0.
        mask: `[rows]`, false on padding, whose content is ignored. None if all rows are real.
    """

    x: AnyArray
    y: AnyArray
    mask: AnyArray = None

    @property
    def real(self) -> jax.Array:
        """The mask as booleans, also when there is no padding."""
        return jnp.ones(len(self.y), bool) if self.mask is None else jnp.asarray(self.mask, bool)

    @property
    def size(self) -> jax.Array:
        """The number of real rows."""
        return self.real.sum()

    def average(self, values: jax.Array) -> jax.Array:
        """The mean of `values`, `[rows]`, over the real rows; zero if there are none."""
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
        parts = (part._replace(mask=part.real) for part in (self.data, self.query))
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)

    @property
    def size(self) -> jax.Array:
        """The task's number of rows before any subsampling."""
        return self.rows.size if self.full_size is None else self.full_size


def zero_padding(values: jax.Array, mask: jax.Array) -> jax.Array:
    """Set the padded rows to zero, so that their content reaches no value and no gradient."""
    mask = jnp.expand_dims(mask, range(mask.ndim, values.ndim))
    return jnp.where(mask, values, jnp.zeros((), values.dtype))
