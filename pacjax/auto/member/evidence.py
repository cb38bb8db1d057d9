"""The gradient of a member's log evidence over blocks of training tasks, in float64 on the host.

With the shared weights integrated out, all sites are jointly normal with covariance
G = B inv(P) B' + T, for the basis B, the weights' prior precision P, and T with a block for each
task. The log evidence's slope in G is (a a' - inv(G)) / 2, with a = inv(G) times the sites' values.
Only its diagonal blocks are needed, so the work is linear in the number of tasks.
"""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from pacjax.auto.member import deviation, shared
from pacjax.auto.member.adapting import whiten
from pacjax.auto.member.frame import Arrays, Inputs
from pacjax.auto.views.interface import Fit, Sites
from pacjax.inference.factoring import host_whitener


class Block(NamedTuple):
    """Tasks of similar size as one member sees them, `[tasks, rows, ...]`.

    Attributes:
        fixed: See `shared.fixed_basis`.
        mean: The latest estimate of the shared mean, which the tasks' deviations depend on.
    """

    rows: Inputs
    fixed: np.ndarray
    y: np.ndarray
    mask: np.ndarray
    sites: Sites
    mean: np.ndarray

    def of(self, tasks: np.ndarray) -> "Block":
        """With only the tasks in these places."""
        return jax.tree.map(lambda leaf: leaf[tasks], self)


class Whitened(NamedTuple):
    """A block's basis and values as independent rows of unit variance, and what led to them."""

    basis: np.ndarray
    values: np.ndarray
    root: np.ndarray
    kernel: np.ndarray
    own: deviation.Features
    parts: dict[str, np.ndarray]


class Outcome(NamedTuple):
    """The gradient by parameter, and for each block the shared mean and how its sites fit."""

    gradient: Arrays
    means: list[np.ndarray]
    fits: list[Fit]


def whitened(params: Arrays, frame: Arrays, block: Block) -> Whitened:
    """Take each task's own covariance out of its rows."""
    own = deviation.features(params, block.rows, block.mean)
    parts, sites = deviation.kernels(params, own, own), block.sites
    noise = sites.scales * own.noise + sites.variances
    root = whiten(deviation.total(own, own, parts), noise, block.mask)
    kernel = shared.kernel(params, frame, block.rows.near)
    basis = root @ np.concatenate([block.fixed, kernel], axis=-1)
    return Whitened(basis, (root @ sites.values[..., None])[..., 0], root, kernel, own, parts)


def pool(precision: np.ndarray, blocks: Iterable[Whitened]) -> tuple[np.ndarray, np.ndarray]:
    """The weights' posterior mean, and the upper triangular R with covariance R R'."""
    precision, products = precision.copy(), np.zeros(len(precision))
    for block in blocks:
        basis = block.basis.reshape(-1, len(precision))
        precision += basis.T @ basis
        products += block.values.ravel() @ basis
    # The share of the diagonal outweighs rounding, which would break the factor on exact data.
    root = host_whitener(precision + 1e-13 * np.diag(np.diagonal(precision))).T
    return root @ (products @ root), root


def evaluate(params: Arrays, frame: Arrays, blocks: list[Block]) -> Outcome:
    """One pass. The gradient holds the sites and the blocks' means still."""
    precision = shared.prior_precision(params, frame)
    pieces = [whitened(params, frame, block) for block in blocks]
    weights, root = pool(precision, pieces)
    gradient = collections.defaultdict(
        float, shared.pull_back_prior(params, frame, precision, weights, root)
    )
    size, means, fits = blocks[0].fixed.shape[-1], [], []
    for block, piece in zip(blocks, pieces, strict=True):
        residuals = piece.values - piece.basis @ weights
        pull = (residuals[:, None] @ piece.root)[:, 0]
        doubt = piece.root.mT @ _times(piece.basis, root)
        inverse = piece.root.mT @ piece.root - doubt @ doubt.mT
        precisions = np.diagonal(inverse, axis1=1, axis2=2)
        slope = (pull[..., None] * pull[:, None] - inverse) / 2
        noise_slope = (pull**2 - precisions) / 2 * block.sites.scales
        for name, part in deviation.pull_back(
            params, piece.own, piece.parts, slope, noise_slope
        ).items():
            gradient[name] += part
        of_kernel = pull[..., None] * weights[size:] - _times(
            doubt[..., size:], root[size:, size:].T
        )
        gradient["relevance"] += shared.pull_back_kernel(
            params, frame, block.rows.near, of_kernel, piece.kernel
        )
        means.append(block.fixed @ weights[:size] + piece.kernel @ weights[size:])
        fits.append(
            Fit(
                pull,
                np.where(block.mask, np.maximum(precisions, 1e-9), 1),
                piece.own.noise,
                block.mask,
            )
        )
    return Outcome(gradient, means, fits)


def _times(blocks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`blocks @ matrix` as one product, where NumPy would take one for each task."""
    return np.tensordot(blocks, matrix, 1)
