"""The latent value is a link of the target: the identity, or its root, logarithm or logit.

The noise is Student's at two levels: each task has its own variance, and each row may be an
outlier. Many degrees of freedom make either normal.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import scipy.special

from pacjax.core.arrays import namespace, special
from pacjax.data import Summary
from pacjax.data.task import AnyArray
from pacjax.mixed.likelihoods.interface import Likelihood, Residuals, Sites, Size
from pacjax.mixed.priors import Arrays
from pacjax.mixed.standardizing import zero_shift

LINKS = "identity", "square root", "logarithm", "logit"
_DEGREES = np.array([3.0, 4, 6, 10, 20, 50, 1000])
# Tied targets, as at the top of a scale, would otherwise drive a task's noise to zero.
_LEAST_TASK_SCALE = 0.05
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


def measure(link: str, y: np.ndarray, size: Size) -> Arrays:
    """The likelihood of these training targets."""
    y = y / size.factor
    distances = np.minimum(y, 1 - y) if link == "logit" else y
    shift = zero_shift(distances) if link in ("logarithm", "logit") else 0.0
    arrays = {
        "link": float(LINKS.index(link)),
        "shift": shift,
        "floor": max(distances.min() + shift, 1e-30) / 2,
        "task_degrees": _DEGREES[-1],
        "row_degrees": _DEGREES[-1],
    }
    linked = _link(arrays, y)
    unit = linked.std() if np.ptp(linked) else abs(linked[0]) or 1.0
    return arrays | {"centre": linked.mean(), "unit": unit}


def _blank(summary: Summary) -> Arrays:
    centre, unit = summary.y_mean.sum(), summary.y_std.sum()
    return measure("identity", np.ones(1), Size()) | {"centre": centre, "unit": unit + (unit == 0)}


def _by_link(arrays: Arrays, *options: Callable[[], AnyArray]) -> AnyArray:
    if namespace(arrays["link"]) is np:
        return options[int(arrays["link"])]()
    # By value, so that models with different links share one compiled program.
    return jnp.select([arrays["link"] == i for i in range(len(LINKS))], [f() for f in options])


def _link(arrays: Arrays, y: AnyArray) -> AnyArray:
    xp = namespace(y)

    def log(values: AnyArray) -> AnyArray:
        return xp.log(xp.maximum(values + arrays["shift"], arrays["floor"]))

    return _by_link(
        arrays,
        lambda: y,
        lambda: xp.sqrt(xp.maximum(y, 1e-30)),
        lambda: log(y),
        lambda: log(y) - log(1 - y),
    )


def _inverse_link(arrays: Arrays, linked: AnyArray) -> AnyArray:
    xp, shift = namespace(linked), arrays["shift"]
    highest = xp.minimum(arrays["centre"] + 12 * arrays["unit"], 80)
    return _by_link(
        arrays,
        lambda: linked,
        lambda: xp.maximum(linked, 0) ** 2,
        lambda: xp.exp(xp.minimum(linked, highest)) - shift,
        lambda: (1 + 2 * shift) * special(xp).expit(linked) - shift,
    )


def _admits(arrays: Arrays, y: AnyArray, size: Size) -> AnyArray:
    link = arrays["link"]
    return ((y >= 0) | (link == 0)) & ((y <= size.factor) | (link != LINKS.index("logit")))


def _start(arrays: Arrays, y: AnyArray, size: Size) -> Sites:
    values = (_link(arrays, y / size.factor) - arrays["centre"]) / arrays["unit"]
    ones = namespace(values).ones_like(values)
    return Sites(values, 0 * ones, ones, ones[..., :1])


def _squares(sites: Sites, fit: Residuals) -> tuple[AnyArray, AnyArray]:
    """Each row's squared fitted noise over its variance, and what that is expected to be."""
    variances = sites.scales * fit.noise * fit.mask
    return variances * fit.weighted**2, variances * fit.precision


def _refine(arrays: Arrays, y: AnyArray, size: Size, sites: Sites, fit: Residuals) -> Sites:
    squares, expected = _squares(sites, fit)
    task, row = arrays["task_degrees"], arrays["row_degrees"]
    total, count = (part.sum(axis=-1, keepdims=True) for part in (squares, expected))
    task_scale = (task + sites.task_scale * total) / (task + count)
    task_scale = namespace(task_scale).maximum(task_scale, _LEAST_TASK_SCALE)
    scales = (row * task_scale + sites.scales * squares) / (row + expected)
    return sites._replace(scales=scales, task_scale=task_scale)


def _learn(arrays: Arrays, fits: list[tuple[Sites, Residuals]]) -> Arrays:
    """The degrees of freedom under which the tasks' and the rows' residuals are likeliest."""
    tasks, rows = [], []
    for sites, fit in fits:
        squares, expected = _squares(sites, fit)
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


def _predict(arrays: Arrays, mean: AnyArray, variance: AnyArray, size: Size) -> AnyArray:
    """By Gauss-Hermite quadrature."""
    xp = namespace(mean)
    nodes = mean[..., None] + xp.sqrt(variance)[..., None] * _NODES
    values = _inverse_link(arrays, arrays["centre"] + arrays["unit"] * nodes)
    centre = values @ _WEIGHTS / _WEIGHTS.sum()
    # In units of the gaps, so that no square leaves float32's range.
    gaps = values - centre[..., None]
    unit = xp.abs(gaps).sum(axis=-1) + 1e-30
    std = unit * xp.sqrt((gaps / unit[..., None]) ** 2 @ _WEIGHTS / _WEIGHTS.sum() + 1e-12)
    return xp.stack([centre * size.factor, std * size.factor], axis=-1)


LIKELIHOOD = Likelihood(_blank, _start, _refine, 3, _predict, _learn, _admits)
