"""The latent value is a link of the target: the identity, or its root, logarithm or logit.

The noise is Student's at two levels: each task has its own variance, and each row may be an
outlier. Many degrees of freedom make either normal.
"""

from collections.abc import Callable

import numpy as np
import scipy.special

from pacjax.core.arrays import namespace, special
from pacjax.data import Summary
from pacjax.data.task import AnyArray
from pacjax.deferred import jnp
from pacjax.mixed.likelihoods import task_noise
from pacjax.mixed.likelihoods.interface import NODES, WEIGHTS, Likelihood, Residuals, Sites
from pacjax.mixed.priors import Arrays
from pacjax.mixed.standardizing import zero_shift

LINKS = "identity", "square root", "logarithm", "logit"
_DEGREES = np.array([3.0, 4, 6, 10, 20, 50, 1000])


def measure(link: str, y: np.ndarray, size: AnyArray, *, skips_zeros: bool = False) -> Arrays:
    """The likelihood of these training targets, or of those above zero."""
    zeros = np.mean(y == 0) * skips_zeros
    y = (y / _size_of_amount(zeros, size))[(y > 0) | (not skips_zeros)]
    distances = np.minimum(y, 1 - y) if link == "logit" else y
    shift = zero_shift(distances) if link in ("logarithm", "logit") else 0.0
    arrays = {
        "link": float(LINKS.index(link)),
        "shift": shift,
        # What is at most `least` counts as `floor`.
        "least": 1e-30,
        "floor": max(distances.min() + shift, 1e-30) / 2,
        "task_degrees": _DEGREES[-1],
        "row_degrees": _DEGREES[-1],
        "contamination": 0.0,
        # If it skips them, their share.
        "skips_zeros": zeros,
    }
    linked = _link(arrays, y)
    unit = linked.std() if np.ptp(linked) else abs(linked[0]) or 1.0
    # No exponential exceeds a thousand times the training targets' reach, or float32's range.
    highest = min(linked.max() + np.log(1e3), 80)
    return arrays | {"centre": linked.mean(), "unit": unit, "highest": highest}


def _size_of_amount(zeros: AnyArray, size: AnyArray) -> AnyArray:
    """Part of a larger exposure goes into fewer zeros, and the rest into larger amounts."""
    rate = namespace(zeros, size).log(zeros.clip(1e-6, 1 - 1e-6))
    return size * (namespace(rate).expm1(rate) / namespace(rate).expm1(rate * size)) ** (zeros > 0)


def _blank(summary: Summary) -> Arrays:
    centre, unit = summary.y_mean.sum(), summary.y_std.sum()
    return measure("identity", np.ones(1), 1.0) | {"centre": centre, "unit": unit + (unit == 0)}


def _by_link(arrays: Arrays, *options: Callable[[], AnyArray]) -> AnyArray:
    if namespace(arrays["link"]) is np:
        return options[int(arrays["link"])]()
    # By value, so that models with different links share one compiled program.
    return jnp.select([arrays["link"] == i for i in range(len(LINKS))], [f() for f in options])


def _link(arrays: Arrays, y: AnyArray) -> AnyArray:
    xp = namespace(y)

    def log(values: AnyArray) -> AnyArray:
        shifted = values + arrays["shift"]
        return xp.log(xp.where(shifted > arrays["least"], shifted, arrays["floor"]))

    return _by_link(
        arrays,
        lambda: y,
        lambda: xp.sqrt(xp.maximum(y, 1e-30)),
        lambda: log(y),
        lambda: log(y) - log(1 - y),
    )


def _inverse_link(arrays: Arrays, linked: AnyArray) -> AnyArray:
    xp, shift = namespace(linked), arrays["shift"]
    return _by_link(
        arrays,
        lambda: linked,
        lambda: xp.maximum(linked, 0) ** 2,
        lambda: xp.exp(xp.minimum(linked, arrays["highest"])) - shift,
        lambda: (1 + 2 * shift) * special(xp).expit(linked) - shift,
    )


def _admits(arrays: Arrays, y: AnyArray, size: AnyArray) -> AnyArray:
    link = arrays["link"]
    return ((y >= 0) | (link == 0)) & ((y <= size) | (link != LINKS.index("logit")))


def _start(arrays: Arrays, y: AnyArray, size: AnyArray) -> Sites:
    linked = _link(arrays, y / _size_of_amount(arrays["skips_zeros"], size))
    values = (linked - arrays["centre"]) / arrays["unit"]
    ones = namespace(values).ones_like(values)
    return Sites(values, 0 * ones, ones, ones[..., :1])


def _refine(arrays: Arrays, y: AnyArray, size: AnyArray, sites: Sites, fit: Residuals) -> Sites:
    task_scale = task_noise.factor(sites, fit, arrays["task_degrees"], arrays["contamination"])
    (squares, expected), row = task_noise.squares(sites, fit), arrays["row_degrees"]
    scales = (row * task_scale + sites.scales * squares) / (row + expected)
    return sites._replace(scales=scales, task_scale=task_scale)


def _learn(arrays: Arrays, fits: list[tuple[Sites, Residuals]]) -> Arrays:
    """The degrees of freedom under which the tasks' and the rows' residuals are likeliest."""
    tasks, rows = [], []
    for sites, fit in fits:
        squares, expected = task_noise.squares(sites, fit)
        tasks.append([sites.task_scale[:, 0] * squares.sum(axis=1), expected.sum(axis=1)])
        rows.append(fit.studentized(sites)[fit.mask] ** 2)
    totals, counts = np.concatenate(tasks, axis=1)
    totals, counts = totals[counts > 0.5], counts[counts > 0.5]
    return arrays | {
        "task_degrees": _likeliest_degrees(totals / counts, counts),
        "row_degrees": _likeliest_degrees(np.concatenate(rows), 1),
    }


def _likeliest_degrees(ratios: np.ndarray, counts: AnyArray) -> float:
    """Of an inverse-gamma variance, of which these are estimates from `counts` squares each."""
    degrees = _DEGREES[:, None, None]
    scales = np.exp(np.linspace(-0.8, 0.4, 7))[:, None]
    ratios = np.maximum(ratios, 1e-4) / scales
    likelihoods = (
        counts / 2 * np.log(counts * ratios / degrees)
        - (counts + degrees) / 2 * np.log1p(counts * ratios / degrees)
        - scipy.special.betaln(counts / 2, degrees / 2)
    )
    return float(_DEGREES[::-1][likelihoods.sum(axis=-1).max(axis=-1)[::-1].argmax()])


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: AnyArray) -> AnyArray:
    """By Gauss-Hermite quadrature."""
    xp = namespace(mean)
    nodes = mean[..., None] + xp.sqrt(variance)[..., None] * NODES
    values = _inverse_link(arrays, arrays["centre"] + arrays["unit"] * nodes)
    centre = values @ WEIGHTS
    # In units of the gaps, so that no square leaves float32's range.
    gaps = values - centre[..., None]
    unit = xp.abs(gaps).sum(axis=-1) + 1e-30
    std = unit * xp.sqrt((gaps / unit[..., None]) ** 2 @ WEIGHTS + 1e-12)
    return xp.stack([centre, std], axis=-1)


def _observes(arrays: Arrays, y: AnyArray) -> AnyArray:
    return (y != 0) | (arrays["skips_zeros"] == 0)


def _zero(arrays: Arrays) -> tuple[AnyArray, AnyArray]:
    is_power = arrays["link"] <= LINKS.index("square root")
    return -arrays["centre"] / arrays["unit"] * is_power, is_power


LIKELIHOOD = Likelihood(_blank, _start, _refine, 3, _predict, _learn, _admits, _observes, _zero)
