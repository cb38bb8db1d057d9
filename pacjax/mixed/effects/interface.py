"""What an effect provides.

An effect's `arrays` hold its parameters and what it measured in training. Values are written once,
for NumPy and JAX, and take any leading axes. Gradients are for NumPy: each takes the slope of some
scalar in the effect's value, and returns that scalar's gradient in the parameters.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.priors import Arrays, Priors


class Sample(NamedTuple):
    """Training rows, which an effect measures when it is built.

    Attributes:
        x: `[rows, columns]`, standardised.
        groups: For each column, a number that the levels of one category share.
    """

    x: np.ndarray
    groups: np.ndarray
    generator: np.random.Generator


class Inputs(NamedTuple):
    """Standardised rows, `[..., rows, columns]`, and the shared mean at each."""

    x: AnyArray
    mean: AnyArray


# `(sample, columns, size, **options) ->` the fixed arrays, and the priors of the parameters.
Build: TypeAlias = Callable[..., tuple[Arrays, Priors]]


class SharedEffect(NamedTuple):
    """A part of the mean that all tasks share: a basis, and a normal prior on its weights.

    Attributes:
        basis: `(arrays, x) -> [..., rows, weights]`.
        log_variances: `(arrays) -> [weights]`, if the weights are independent.
        precision: `(arrays) -> [weights, weights]`, if they are not.
        gradient: `(arrays, slope)`, for whichever of those two it has.
        basis_parameters: Those that the basis depends on. Predictions need no others.
        basis_gradient: `(arrays, x, basis, slope)`, if there are any.
    """

    build: Build
    basis: Callable[[Arrays, AnyArray], AnyArray]
    gradient: Callable[[Arrays, np.ndarray], Arrays]
    log_variances: Callable[[Arrays], AnyArray] | None = None
    precision: Callable[[Arrays], AnyArray] | None = None
    basis_parameters: tuple[str, ...] = ()
    basis_gradient: Callable[[Arrays, np.ndarray, np.ndarray, np.ndarray], Arrays] | None = None


class RandomEffect(NamedTuple):
    """A task's own linear function: features, whose weights are standard normal.

    Attributes:
        features: `(arrays, inputs) -> [..., rows, features]`.
        gradient: `(arrays, inputs, features, slope)`.
        of_parent: Whether the tasks of one parent share the weights. A model lists it last.
    """

    build: Build
    features: Callable[[Arrays, Inputs], AnyArray]
    gradient: Callable[[Arrays, Inputs, np.ndarray, np.ndarray], Arrays]
    of_parent: bool = False


class KernelEffect(NamedTuple):
    """A task's own Gaussian process.

    Attributes:
        covariance: `(arrays, a, b) -> [..., rows of a, rows of b]`.
        variance: `(arrays, inputs) ->` its diagonal, or what broadcasts to that.
        gradient: `(arrays, inputs, covariance, slope)`, of some rows with themselves.
        mean: `(arrays, x) -> [..., rows]`, if it is not zero.
        levels: `(arrays, inputs) ->` codes and variances, `[..., rows, columns]` each, if it is an
            effect of levels that other tasks share.
    """

    build: Build
    covariance: Callable[[Arrays, Inputs, Inputs], AnyArray]
    variance: Callable[[Arrays, Inputs], AnyArray]
    gradient: Callable[[Arrays, Inputs, np.ndarray, np.ndarray], Arrays]
    mean: Callable[[Arrays, AnyArray], AnyArray] | None = None
    levels: Callable[[Arrays, Inputs], tuple[AnyArray, AnyArray]] | None = None


class NoiseEffect(NamedTuple):
    """A variance that each row has apart from all others.

    Attributes:
        variance: `(arrays, inputs) -> [..., rows]`.
        gradient: `(arrays, inputs, variance, slope)`.
        is_residual: Whether it is the noise proper, which a likelihood may scale for a task or a
            row. If not, it is uncertainty about the function at that row.
    """

    build: Build
    variance: Callable[[Arrays, Inputs], AnyArray]
    gradient: Callable[[Arrays, Inputs, np.ndarray, np.ndarray], Arrays]
    is_residual: bool = False


Effect: TypeAlias = SharedEffect | RandomEffect | KernelEffect | NoiseEffect


def selected(arrays: Arrays, x: AnyArray) -> AnyArray:
    """The columns of `x` that an effect reads. Like all stored arrays, their places are floats."""
    return x.take(arrays["columns"].astype(int, copy=False), axis=-1)


def stationary_variance(arrays: Arrays, inputs: Inputs) -> AnyArray:
    """The `variance` of a kernel that has the same at all rows."""
    return namespace(inputs.x).exp(arrays["log_variance"])


def column_sums(values: np.ndarray) -> np.ndarray:
    """Over all axes but the last."""
    rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
    return np.ones(len(rows)) @ rows
