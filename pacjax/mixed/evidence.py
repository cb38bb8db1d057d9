"""The gradient of a model's log evidence over blocks of training tasks, in float64 on the host.

With the shared weights integrated out, all sites are jointly normal with covariance
G = B inv(P) B' + T, for the basis B, the weights' prior precision P, and T with a block for each
task. The log evidence's slope in G is (a a' - inv(G)) / 2, with a = inv(G) times the sites' values.
Only its diagonal blocks are needed, so the work is linear in the number of tasks. If tasks
have parents, each parent's weights are eliminated first, which keeps it linear.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pacjax import trees
from pacjax.core.arrays import host_whitener
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import (
    Inputs,
    KernelEffect,
    NoiseEffect,
    RandomEffect,
    SharedEffect,
)
from pacjax.mixed.likelihoods.interface import Residuals, Sites
from pacjax.mixed.model import effects_of, offset
from pacjax.mixed.priors import Arrays
from pacjax.mixed.solving import whiten

# Of the columns that `times_root` works out together.
_PANEL = 64


class Block(NamedTuple):
    """Tasks of similar size as one model sees them, `[tasks, rows, ...]`.

    Attributes:
        inputs: With the latest estimate of the shared mean, which the tasks' effects depend on.
        bases: Of the shared effects whose basis no parameter changes, by their positions.
        parents: `[tasks]`, a number that siblings share.
    """

    inputs: Inputs
    bases: dict[int, np.ndarray]
    y: np.ndarray
    size: AnyArray
    mask: np.ndarray
    sites: Sites
    parents: np.ndarray

    @classmethod
    def of(
        cls,
        effects: Sequence[Arrays],
        inputs: Inputs,
        y: np.ndarray,
        size: AnyArray,
        mask: np.ndarray,
        sites: Sites,
        parents: np.ndarray,
    ) -> "Block":
        """With the bases."""
        bases = {
            position: effect.basis(arrays, inputs.x)
            for position, effect, arrays in effects_of(effects, SharedEffect)
            if not effect.basis_parameters
        }
        return cls(inputs, bases, y, np.broadcast_to(size, y.shape), mask, sites, parents)

    def take(self, tasks: np.ndarray) -> "Block":
        """With only the tasks in these places."""
        return trees.map(lambda leaf: leaf[tasks], self)


class Whitened(NamedTuple):
    """A block's basis and values as independent rows of unit variance, and what led to them.

    Attributes:
        values_of: Each effect's basis, features, covariance or variance, by its position.
        of_parent: The parent's features, whitened.
    """

    basis: np.ndarray
    values: np.ndarray
    root: np.ndarray
    raw_basis: np.ndarray
    noise: np.ndarray
    values_of: dict[int, np.ndarray]
    of_parent: np.ndarray
    parents: np.ndarray


class Pooled(NamedTuple):
    """The posterior of the shared weights w: their mean, and the upper triangular R of R R'.

    Given w, parent g's weights have the mean `means[g] - gains[g] @ (w - weights)` and the
    covariance `covariances[g]`. For `overlap`, see `mixed.model`.
    """

    weights: np.ndarray
    root: np.ndarray
    means: np.ndarray
    gains: np.ndarray
    covariances: np.ndarray
    overlap: np.ndarray


class Pass(NamedTuple):
    """Each effect's gradient, and for each block the shared mean and how its sites fit."""

    gradients: list[Arrays]
    means: list[np.ndarray]
    residuals: list[Residuals]


def whitened(effects: Sequence[Arrays], block: Block) -> Whitened:
    """Take each task's own covariance out of its rows."""
    inputs, sites = block.inputs, block.sites
    bases = {
        i: block.bases[i] if i in block.bases else effect.basis(arrays, inputs.x)
        for i, effect, arrays in effects_of(effects, SharedEffect)
    }
    features = {i: e.features(a, inputs) for i, e, a in effects_of(effects, RandomEffect)}
    kernels = {i: e.covariance(a, inputs, inputs) for i, e, a in effects_of(effects, KernelEffect)}
    noises = {i: e.variance(a, inputs) for i, e, a in effects_of(effects, NoiseEffect)}
    noise: Any = sum(noises[i] for i, e, _ in effects_of(effects, NoiseEffect) if e.is_residual)
    others = sum(noises[i] for i, e, _ in effects_of(effects, NoiseEffect) if not e.is_residual)
    of_parent, joined = (
        np.concatenate(
            [inputs.x[..., :0]]
            + [features[i] for i, e, _ in effects_of(effects, RandomEffect) if e.of_parent == kind],
            axis=-1,
        )
        for kind in (True, False)
    )
    gram = sum(kernels.values(), joined @ joined.mT)
    root = whiten(gram, sites.scales * noise + others + sites.variances, block.mask)
    basis = np.concatenate([*bases.values()], axis=-1)
    values = (root @ (sites.values - offset(effects, inputs.x))[..., None])[..., 0]
    parts = basis, noise, bases | features | kernels | noises, root @ of_parent, block.parents
    return Whitened(root @ basis, values, root, *parts)


def prior_precisions(effects: Sequence[Arrays]) -> list[np.ndarray]:
    """Of each shared effect's weights."""
    found = []
    for _, effect, arrays in effects_of(effects, SharedEffect):
        if effect.log_variances:
            found.append(np.diag(np.exp(-effect.log_variances(arrays))))
        elif effect.precision:
            found.append(effect.precision(arrays))
    return found


def pool(precisions: list[np.ndarray], blocks: Iterable[Whitened]) -> Pooled:
    """Given all of the blocks."""
    size = sum(map(len, precisions))
    precision, products, by_parent = np.zeros((size, size)), np.zeros(size), np.zeros((0, 0, 0))
    for places, part in zip(_places(precisions), precisions, strict=True):
        precision[places, places] = part
    for block in blocks:
        basis = block.basis.reshape(-1, size)
        precision += basis.T @ basis
        products += block.values.ravel() @ basis
        if block.of_parent.size:
            both = np.concatenate([block.basis, block.values[..., None], block.of_parent], axis=-1)
            found = block.of_parent.mT @ both
            shape = np.maximum((block.parents.max() + 1, *found.shape[1:]), by_parent.shape)
            by_parent = np.pad(by_parent, [(0, more) for more in shape - by_parent.shape])
            np.add.at(by_parent, block.parents, found)
    if by_parent.size:
        crossed, values, own = np.split(by_parent, [size, size + 1], axis=-1)
        covariances = np.linalg.inv(own + np.eye(own.shape[1]))
        gains = covariances @ crossed
        precision -= crossed.reshape(-1, size).T @ gains.reshape(-1, size)
        products -= values.ravel() @ gains.reshape(-1, size)
    # The share of the diagonal outweighs rounding, which would break the factor on exact data.
    precision.flat[:: size + 1] *= 1 + 1e-13
    root = host_whitener(precision).T
    weights = root @ (products @ root)
    if not by_parent.size:
        return Pooled(weights, root, by_parent, by_parent, by_parent, np.zeros((0, size)))
    overlap = np.linalg.solve(own.sum(axis=0) + np.eye(own.shape[1]), crossed.sum(axis=0)) @ root
    means = (covariances @ values)[..., 0] - gains @ weights
    return Pooled(weights, root, means, gains, covariances, overlap)


def evaluate(effects: Sequence[Arrays], blocks: list[Block]) -> Pass:
    """One pass. The gradient holds the sites and the blocks' means still."""
    precisions, pieces = prior_precisions(effects), [whitened(effects, block) for block in blocks]
    pooled = pool(precisions, pieces)
    weights, root = pooled[:2]
    gradients: list[Arrays] = [collections.defaultdict(float) for _ in effects]

    def add(position: int, gradient: Arrays) -> None:
        for name, part in gradient.items():
            gradients[position][name] += part

    shared = [*zip(effects_of(effects, SharedEffect), _places(precisions), strict=True)]
    for ((i, effect, arrays), own), precision in zip(shared, precisions, strict=True):
        add(i, effect.gradient(arrays, _prior_slope(effect, precision, weights[own], root[own])))

    found = []
    for block, piece in zip(blocks, pieces, strict=True):
        inputs, values_of = block.inputs, piece.values_of
        residuals, basis = piece.values - piece.basis @ weights, piece.basis
        inverse = piece.root.mT @ piece.root
        if piece.of_parent.size:
            means, gains, covariances = (part[block.parents] for part in pooled[2:5])
            residuals = residuals - (piece.of_parent @ means[..., None])[..., 0]
            basis, of_parent = basis - piece.of_parent @ gains, piece.root.mT @ piece.of_parent
            inverse -= of_parent @ covariances @ of_parent.mT
        weighted = (residuals[:, None] @ piece.root)[:, 0]
        through_weights = piece.root.mT @ times_root(basis, root)
        inverse -= through_weights @ through_weights.mT
        diagonal = np.diagonal(inverse, axis1=1, axis2=2)
        slope = (weighted[..., None] * weighted[:, None] - inverse) / 2
        for i, random, arrays in effects_of(effects, RandomEffect):
            if random.of_parent:
                of_features = weighted[..., None] * means[:, None] - of_parent @ covariances
                of_features += through_weights @ times(gains, root).mT
            else:
                of_features = 2 * (slope @ values_of[i])
            add(i, random.gradient(arrays, inputs, values_of[i], of_features))
        for i, kernel, arrays in effects_of(effects, KernelEffect):
            add(i, kernel.gradient(arrays, inputs, values_of[i], slope))
        for i, noise, arrays in effects_of(effects, NoiseEffect):
            of_noise = (weighted**2 - diagonal) / 2 * block.sites.scales**noise.is_residual
            add(i, noise.gradient(arrays, inputs, values_of[i], of_noise))
        for (i, effect, arrays), own in shared:
            if effect.basis_gradient:
                # R is triangular, so its columns before these weights' hold nothing of them.
                later = times(through_weights[..., own.start :], root[own, own.start :].T)
                of_basis = weighted[..., None] * weights[own] - later
                add(i, effect.basis_gradient(arrays, inputs.x, values_of[i], of_basis))
        diagonal = np.where(block.mask, np.maximum(diagonal, 1e-9), 1)
        found.append(Residuals(weighted, diagonal, piece.noise, block.mask))
    offsets = (offset(effects, block.inputs.x) for block in blocks)
    return Pass(gradients, [p.raw_basis @ weights + next(offsets) for p in pieces], found)


def times(blocks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`blocks @ matrix` as one product, where NumPy would take one for each task."""
    return (blocks.reshape(-1, len(matrix)) @ matrix).reshape(*blocks.shape[:-1], matrix.shape[1])


def times_root(blocks: np.ndarray, root: np.ndarray) -> np.ndarray:
    """`times` for an upper triangular matrix, without most of the products with its zeros."""
    rows = blocks.reshape(-1, len(root))
    found = np.empty(rows.shape)
    for start in range(0, len(root), _PANEL):
        end = start + _PANEL
        np.matmul(rows[:, :end], root[:end, start:end], out=found[:, start:end])
    return found.reshape(blocks.shape)


def _places(precisions: list[np.ndarray]) -> list[slice]:
    """Of each shared effect's weights."""
    ends = itertools.accumulate(map(len, precisions), initial=0)
    return [*itertools.starmap(slice, itertools.pairwise(ends))]


def _prior_slope(
    effect: SharedEffect, precision: np.ndarray, weights: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """The log evidence's slope in an effect's `precision` or `log_variances`."""
    if effect.precision:
        prior = host_whitener(precision)
        return (prior.T @ prior - root @ root.T - np.outer(weights, weights)) / 2
    return ((weights**2 + np.vecdot(root, root)) * np.diagonal(precision) - 1) / 2
