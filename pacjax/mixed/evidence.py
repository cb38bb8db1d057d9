"""The gradient of a model's log evidence over blocks of training tasks, in float64 on the host.

With the shared weights integrated out, all sites are jointly normal with covariance
G = B inv(P) B' + T, for the basis B, the weights' prior precision P, and T with a block for each
task. The log evidence's slope in G is (a a' - inv(G)) / 2, with a = inv(G) times the sites' values.
Only its diagonal blocks are needed, so the work is linear in the number of tasks.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from pacjax import trees
from pacjax.core.arrays import host_whitener
from pacjax.mixed.effects.interface import (
    Inputs,
    KernelEffect,
    NoiseEffect,
    RandomEffect,
    SharedEffect,
)
from pacjax.mixed.likelihoods.interface import Residuals, Sites, Size
from pacjax.mixed.model import effects_of
from pacjax.mixed.posterior import whiten
from pacjax.mixed.priors import Arrays


class Block(NamedTuple):
    """Tasks of similar size as one model sees them, `[tasks, rows, ...]`.

    Attributes:
        inputs: With the latest estimate of the shared mean, which the tasks' effects depend on.
        bases: Of the shared effects whose basis no parameter changes, by their positions.
    """

    inputs: Inputs
    bases: dict[int, np.ndarray]
    y: np.ndarray
    size: Size
    mask: np.ndarray
    sites: Sites

    @classmethod
    def of(
        cls,
        effects: Sequence[Arrays],
        inputs: Inputs,
        y: np.ndarray,
        size: Size,
        mask: np.ndarray,
        sites: Sites,
    ) -> "Block":
        """With the bases."""
        bases = {
            position: effect.basis(arrays, inputs.x)
            for position, effect, arrays in effects_of(effects, SharedEffect)
            if not effect.basis_parameters
        }
        return cls(
            inputs, bases, y, Size(*(np.broadcast_to(a, y.shape) for a in size)), mask, sites
        )

    def take(self, tasks: np.ndarray) -> "Block":
        """With only the tasks in these places."""
        return trees.map(lambda leaf: leaf[tasks], self)


class Whitened(NamedTuple):
    """A block's basis and values as independent rows of unit variance, and what led to them.

    Attributes:
        values_of: Each effect's basis, features, covariance or variance, by its position.
    """

    basis: np.ndarray
    values: np.ndarray
    root: np.ndarray
    raw_basis: np.ndarray
    noise: np.ndarray
    values_of: dict[int, np.ndarray]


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
    joined = np.concatenate([inputs.x[..., :0], *features.values()], axis=-1)
    gram = sum(kernels.values(), joined @ joined.mT)
    root = whiten(gram, sites.scales * noise + others + sites.variances, block.mask)
    basis = np.concatenate([*bases.values()], axis=-1)
    values = (root @ sites.values[..., None])[..., 0]
    return Whitened(root @ basis, values, root, basis, noise, bases | features | kernels | noises)


def prior_precisions(effects: Sequence[Arrays]) -> list[np.ndarray]:
    """Of each shared effect's weights."""
    found = []
    for _, effect, arrays in effects_of(effects, SharedEffect):
        if effect.log_variances:
            found.append(np.diag(np.exp(-effect.log_variances(arrays))))
        elif effect.precision:
            found.append(effect.precision(arrays))
    return found


def pool(precisions: list[np.ndarray], blocks: Iterable[Whitened]) -> tuple[np.ndarray, np.ndarray]:
    """The weights' posterior mean, and the upper triangular R with covariance R R'."""
    precision = scipy.linalg.block_diag(*precisions)
    products = np.zeros(len(precision))
    for block in blocks:
        basis = block.basis.reshape(-1, len(precision))
        precision += basis.T @ basis
        products += block.values.ravel() @ basis
    # The share of the diagonal outweighs rounding, which would break the factor on exact data.
    root = host_whitener(precision + 1e-13 * np.diag(np.diagonal(precision))).T
    return root @ (products @ root), root


def evaluate(effects: Sequence[Arrays], blocks: list[Block]) -> Pass:
    """One pass. The gradient holds the sites and the blocks' means still."""
    precisions, pieces = prior_precisions(effects), [whitened(effects, block) for block in blocks]
    weights, root = pool(precisions, pieces)
    gradients: list[Arrays] = [collections.defaultdict(float) for _ in effects]

    def add(position: int, gradient: Arrays) -> None:
        for name, part in gradient.items():
            gradients[position][name] += part

    ends = itertools.pairwise(np.cumsum([0, *map(len, precisions)]))
    shared = [*zip(effects_of(effects, SharedEffect), itertools.starmap(slice, ends), strict=True)]
    for ((i, effect, arrays), own), precision in zip(shared, precisions, strict=True):
        add(i, effect.gradient(arrays, _prior_slope(effect, precision, weights[own], root[own])))

    found = []
    for block, piece in zip(blocks, pieces, strict=True):
        inputs, values_of = block.inputs, piece.values_of
        weighted = ((piece.values - piece.basis @ weights)[:, None] @ piece.root)[:, 0]
        through_weights = piece.root.mT @ times(piece.basis, root)
        inverse = piece.root.mT @ piece.root - through_weights @ through_weights.mT
        diagonal = np.diagonal(inverse, axis1=1, axis2=2)
        slope = (weighted[..., None] * weighted[:, None] - inverse) / 2
        for i, random, arrays in effects_of(effects, RandomEffect):
            add(i, random.gradient(arrays, inputs, values_of[i], 2 * (slope @ values_of[i])))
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
    return Pass(gradients, [piece.raw_basis @ weights for piece in pieces], found)


def times(blocks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`blocks @ matrix` as one product, where NumPy would take one for each task."""
    return (blocks.reshape(-1, len(matrix)) @ matrix).reshape(*blocks.shape[:-1], matrix.shape[1])


def _prior_slope(
    effect: SharedEffect, precision: np.ndarray, weights: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """The log evidence's slope in an effect's `precision` or `log_variances`."""
    if effect.precision:
        return (np.linalg.inv(precision) - root @ root.T - np.outer(weights, weights)) / 2
    return ((weights**2 + np.sum(root**2, axis=1)) * np.diagonal(precision) - 1) / 2
