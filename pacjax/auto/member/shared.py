"""The mean that all tasks share: `basis(x) @ weights`, with a normal prior on the weights.

The basis has a constant, the columns, harmonics of time, harmonics of each curved column, and a
kernel seen from the frame's centres, in that order. So a linear member's is the start of a
flexible member's.
"""

import numpy as np
import scipy.linalg
import scipy.special

from pacjax.auto import settings
from pacjax.auto.member import distances
from pacjax.auto.member.frame import Arrays, Inputs
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray

_LOG_ORDERS = np.log(np.arange(1, settings.NUM_HARMONICS + 1))
_LOG_TIME_ORDERS = np.log(np.arange(1, settings.NUM_TIME_HARMONICS + 1))
# These parameters shape the weights' prior alone, so predictions do not need them.
OF_THE_PRIOR = "slopes", "time_curve", "time_shocks", "time_decay", "curves", "decay", "kernel"


def num_weights(frame: Arrays) -> int:
    """The size of the basis."""
    harmonics = (
        len(frame["time"]) * settings.NUM_TIME_HARMONICS
        + len(frame["curved"]) * settings.NUM_HARMONICS
    )
    return 1 + len(frame["mean"]) + harmonics + len(frame["centres"])


def basis(params: Arrays, frame: Arrays, rows: Inputs) -> AnyArray:
    """`[..., rows, weights]`."""
    return namespace(params, rows).concatenate(
        [fixed_basis(rows), kernel(params, frame, rows.near)], axis=-1
    )


def fixed_basis(rows: Inputs) -> AnyArray:
    """The part of the basis that no parameter changes."""
    xp = namespace(rows)
    blocks = (
        xp.ones_like(rows.standard[..., :1]),
        rows.standard,
        _harmonics(rows.time_rank, settings.NUM_TIME_HARMONICS),
        _harmonics(rows.ranks, settings.NUM_HARMONICS),
    )
    return xp.concatenate(blocks, axis=-1)


def kernel(params: Arrays, frame: Arrays, near: AnyArray) -> AnyArray:
    """The rational quadratic kernel of rows with the centres, which mixes many length scales."""
    relevance = namespace(params).exp(params["relevance"])
    return 1 / (1 + distances.squared(near * relevance, frame["centres"] * relevance) / 2)


def prior_precision(params: Arrays, frame: Arrays) -> np.ndarray:
    """Of the weights. Those of the kernel make a Gaussian process, exact at the centres."""
    time = params["time_curve"][:, None] - params["time_decay"] * _LOG_TIME_ORDERS
    time = np.logaddexp(time, params["time_shocks"][:, None])
    curves = params["curves"][:, None] - params["decay"] * _LOG_ORDERS
    log_variances = np.concatenate([[np.log(10)], params["slopes"], time.ravel(), curves.ravel()])
    among = kernel(params, frame, frame["centres"]) + settings.JITTER * np.eye(
        len(frame["centres"])
    )
    return scipy.linalg.block_diag(
        np.diag(np.exp(-log_variances)), among / np.exp(params["kernel"])
    )


def pull_back_prior(
    params: Arrays, frame: Arrays, precision: np.ndarray, weights: np.ndarray, root: np.ndarray
) -> Arrays:
    """The log evidence's gradient through the prior, given the weights' posterior; see `pool`."""
    size = len(precision) - len(frame["centres"])
    excess = ((weights**2 + np.sum(root**2, axis=1)) * np.diagonal(precision) - 1)[1:size] / 2
    ends = np.cumsum([len(params["slopes"]), len(params["time_curve"]) * len(_LOG_TIME_ORDERS)])
    slopes, time, curves = np.split(excess, ends)
    time, curves = time.reshape(-1, len(_LOG_TIME_ORDERS)), curves.reshape(-1, len(_LOG_ORDERS))
    ratio = params["time_curve"] - params["time_shocks"]
    smooth = time * scipy.special.expit(ratio[:, None] - params["time_decay"] * _LOG_TIME_ORDERS)
    among = precision[size:, size:]
    moment = root[size:] @ root[size:].T + np.outer(weights[size:], weights[size:])
    slope = (np.linalg.inv(among) - moment) / 2
    centres = frame["centres"]
    of_kernel = slope / np.exp(params["kernel"]), kernel(params, frame, centres)
    return {
        "slopes": slopes,
        "time_curve": smooth.sum(axis=1),
        "time_shocks": (time - smooth).sum(axis=1),
        "time_decay": -np.sum(smooth * _LOG_TIME_ORDERS),
        "curves": curves.sum(axis=1),
        "decay": -np.sum(curves * _LOG_ORDERS),
        "kernel": -np.sum(slope * among),
        "relevance": pull_back_kernel(params, frame, centres, *of_kernel),
    }


def pull_back_kernel(
    params: Arrays, frame: Arrays, near: np.ndarray, slope: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """From a slope in the `values` of `kernel` to that in its log relevances."""
    relevance = np.exp(params["relevance"])
    return distances.pull_back(
        -slope * values**2 / 2, near * relevance, frame["centres"] * relevance
    )


def _harmonics(ranks: AnyArray, count: int) -> AnyArray:
    waves = namespace(ranks).cos(np.pi * ranks[..., None] * np.arange(1, count + 1))
    return waves.reshape(*ranks.shape[:-1], ranks.shape[-1] * count)
