"""Conditioning a normal vector on the order of its entries, by expectation propagation.

A search's results are taken for some rising function of latent scores. So only their order counts,
and neither their unit nor a wild value does. Each gap between neighbours gets a normal site.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.special

from pacjax.core.arrays import host_whitener

NUM_ROUNDS, DAMPING = 12, 0.7
# The variance with which equal results say that their gap is zero.
TIE_VARIANCE = 0.1


class Ordered(NamedTuple):
    """A value whose covariance with the gaps is c moves by `(root @ c) @ whitened`.

    Its variance falls by the squared length of `root @ c`.

    Attributes:
        log_evidence: Of the order, up to a term that depends on the number of ties alone.
    """

    root: np.ndarray
    whitened: np.ndarray
    log_evidence: np.ndarray


def condition(mean: np.ndarray, covariance: np.ndarray, is_tie: np.ndarray) -> Ordered:
    """On every gap being positive, or about zero where it `is_tie`.

    Args:
        mean, covariance: Of the gaps, `[..., gaps]` and `[..., gaps, gaps]`.
        is_tie: Of the first gaps, which lie between neighbours. Any further ones may be wide.
    """
    count, num_steps = mean.shape[-1], len(is_tie)
    is_step, is_tie = np.arange(count) < num_steps, np.pad(is_tie, (0, count - num_steps))
    # Among many results the gaps are small, and roughly exponential.
    usual = np.sqrt(np.einsum("...ii->...i", covariance)) * np.where(
        is_step, 2 / (num_steps + 2), 100
    )
    precision = np.where(is_tie, 1 / TIE_VARIANCE, usual**-2)
    shift = np.where(is_step & ~is_tie, 1 / usual, 0)
    for remaining in range(NUM_ROUNDS, -1, -1):
        values, variances = shift / precision, 1 / precision
        root = host_whitener(covariance + variances[..., None] * np.eye(count))
        whitened = (root @ (values - mean)[..., None])[..., 0]
        # What the prior and all other sites say of each gap.
        inverse = np.sum(root**2, axis=-2)
        error = (whitened[..., None, :] @ root)[..., 0, :] / inverse
        centre, spread = values - error, np.maximum(1 / inverse - variances, 1e-9)
        z = centre / np.sqrt(spread)
        log_mass = scipy.special.log_ndtr(z)
        if remaining:
            hazard = math.sqrt(2 / math.pi) / scipy.special.erfcx(-z / math.sqrt(2))
            lost = np.clip(hazard * (hazard + z), 1e-6, 1 - 1e-6)
            wanted = lost / (1 - lost) / spread
            pulled = wanted * centre + hazard * np.sqrt(spread) * (wanted + 1 / spread)
            step = DAMPING * ~is_tie
            precision, shift = (
                precision + step * (wanted - precision),
                shift + step * (pulled - shift),
            )
    of_sites = np.log(np.einsum("...ii->...i", root)) - whitened**2 / 2
    corrections = (log_mass + (error**2 * inverse - np.log(inverse)) / 2) * ~is_tie
    return Ordered(root, whitened, np.sum(of_sites + corrections, axis=-1))
