"""A model as arrays, and what it believes of a task before it has seen any of that task's targets.

    latent value = shared effects(x) + the task's effects(x) + noise(x)

A model is a dict. A part that has a kind is a dict with one entry, from that kind's name to its
arrays, so the arrays' structure says what the model is.

    inputs       See `standardizing`.
    effects      A list of such parts, from `EFFECTS`.
    likelihood   One from `LIKELIHOODS`.
    departures   One from `DEPARTURES`.
    weights      The posterior mean of the shared effects' weights.
    root         R, where R R' is their posterior covariance.
    overlap      If tasks have parents, the regression of the basis times R on a parent's features.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects import EFFECTS
from pacjax.mixed.effects.interface import (
    Inputs,
    KernelEffect,
    NoiseEffect,
    RandomEffect,
    Sample,
    SharedEffect,
)
from pacjax.mixed.priors import Arrays, Priors
from pacjax.mixed.standardizing import standardized

Kind = TypeVar("Kind")


class Term(NamedTuple):
    """An effect that a model is to have.

    Attributes:
        name: A key of `EFFECTS`.
        size: Of its basis in each column, where that is a choice.
        options: Further keywords of its `build`. They change priors, and no stored shape.
    """

    name: str
    columns: np.ndarray = np.zeros(0, int)
    size: int = 0
    options: Mapping[str, Any] = {}

    def build(self, sample: Sample) -> tuple[Arrays, Priors]:
        """Its fixed arrays, and the priors of its parameters."""
        return EFFECTS[self.name].build(sample, self.columns, self.size, **self.options)


class Prior(NamedTuple):
    """The belief about some rows of a new task.

    Attributes:
        inputs: They hold the prior mean.
        features: Their inner product is the covariance of all but the kernels. The first, one for
            each shared weight, carry the uncertainty of the shared mean.
        noise: Its variance.
    """

    inputs: Inputs
    features: AnyArray
    noise: AnyArray

    def rows(self, some: slice) -> "Prior":
        """Those of each of `[tasks, rows]`."""
        (x, mean), features, noise = self
        return Prior(Inputs(x[:, some], mean[:, some]), features[:, some], noise[:, some])


def named(part: Arrays, kinds: Mapping[str, Kind]) -> tuple[Kind, Arrays]:
    """The kind of a part, and its arrays."""
    ((name, arrays),) = part.items()
    return kinds[name], arrays


def effects_of(effects: Sequence[Arrays], kind: type[Kind]) -> Iterator[tuple[int, Kind, Arrays]]:
    """The position, functions and arrays of each effect of one kind."""
    for position, part in enumerate(effects):
        for name in part:
            if isinstance(effect := EFFECTS[name], kind):
                yield position, effect, part[name]


def shared_basis(effects: Sequence[Arrays], x: AnyArray) -> AnyArray:
    """`[..., rows, weights]`, at standardised rows."""
    parts = [effect.basis(arrays, x) for _, effect, arrays in effects_of(effects, SharedEffect)]
    return namespace(x).concatenate(parts, axis=-1)


def prior(model: Arrays, x: AnyArray) -> Prior:
    """At the rows `x`."""
    x = standardized(model["inputs"], x)
    basis = shared_basis(model["effects"], x)
    mean = basis @ model["weights"] + offset(model["effects"], x)
    return prior_about(model["effects"], Inputs(x, mean), basis @ model["root"])


def offset(effects: Sequence[Arrays], x: AnyArray) -> AnyArray:
    """The part of the shared mean that has no weights, at standardised rows."""
    return sum(e.mean(arrays, x) for _, e, arrays in effects_of(effects, KernelEffect) if e.mean)


def prior_about(effects: Sequence[Arrays], inputs: Inputs, uncertainty: AnyArray) -> Prior:
    """Given the shared mean, and features whose inner product is its covariance."""
    own = [e.features(arrays, inputs) for _, e, arrays in effects_of(effects, RandomEffect)]
    noise = row_variance(effects, inputs, is_residual=True)
    return Prior(inputs, namespace(inputs.x).concatenate([uncertainty, *own], axis=-1), noise)


def covariance(effects: Sequence[Arrays], a: Prior, b: Prior) -> AnyArray:
    """Without noise, of every row of `a` with every row of `b`, which are other rows."""
    kernels = effects_of(effects, KernelEffect)
    parts = (effect.covariance(arrays, a.inputs, b.inputs) for _, effect, arrays in kernels)
    return sum(parts, a.features @ b.features.mT)


def gram(effects: Sequence[Arrays], rows: Prior) -> AnyArray:
    """Without noise, of some rows with each other."""
    own = row_variance(effects, rows.inputs, is_residual=False)[..., None]
    return covariance(effects, rows, rows) + own * namespace(own).eye(own.shape[-2])


def variance(effects: Sequence[Arrays], rows: Prior) -> AnyArray:
    """The diagonal of `gram`."""
    kernels = effects_of(effects, KernelEffect)
    parts = (effect.variance(arrays, rows.inputs) for _, effect, arrays in kernels)
    own = row_variance(effects, rows.inputs, is_residual=False)
    return sum(parts, own + (rows.features**2).sum(axis=-1))


def row_variance(effects: Sequence[Arrays], inputs: Inputs, *, is_residual: bool) -> AnyArray:
    """The noise, or else the variance that each row's function has apart from all others."""
    noises = [(effect, arrays) for _, effect, arrays in effects_of(effects, NoiseEffect)]
    parts = (e.variance(arrays, inputs) for e, arrays in noises if e.is_residual == is_residual)
    return sum(parts, 0 * inputs.mean)
