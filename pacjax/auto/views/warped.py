"""The latent value is the target itself, or its square root, logarithm or logit.

The noise is Student's at two levels: each task has its own size of noise, and each row may be an
outlier. Infinite degrees of freedom switch either off.
"""

import jax.numpy as jnp
import numpy as np
import scipy.special

from pacjax.auto import settings
from pacjax.auto.member.frame import Arrays, zero_shift
from pacjax.auto.views.interface import Fit, Sites, View, left_out_errors
from pacjax.core.arrays import namespace, special
from pacjax.data import Scaling, Summary
from pacjax.data.task import AnyArray

WARPS = "raw", "square root", "logarithm", "logit"
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


def measure(warp: str, y: np.ndarray) -> Arrays:
    """The view of these training targets."""
    distances = np.minimum(y, 1 - y) if warp == "logit" else y
    shift = zero_shift(distances) if warp in ("logarithm", "logit") else 0.0
    view = {
        "warp": float(WARPS.index(warp)),
        "shift": shift,
        "floor": max(distances.min() + shift, 1e-30) / 2,
        "task_degrees": settings.DEGREES[-1],
        "row_degrees": settings.DEGREES[-1],
    }
    warped = _warp(view, y)
    return view | {
        "centre": warped.mean(),
        "unit": warped.std() if np.ptp(warped) else abs(warped[0]) or 1.0,
    }


def _blank(summary: Summary) -> Arrays:
    _, _, centre, unit = Scaling.from_summary(summary, inputs=False, targets=True)
    return measure("raw", np.ones(1)) | {"centre": centre.sum(), "unit": unit.sum()}


def _warp(view: Arrays, y: AnyArray) -> AnyArray:
    xp = namespace(view, y)
    low, high = (xp.log(xp.maximum(gap + view["shift"], view["floor"])) for gap in (y, 1 - y))
    return _chosen(view, y, xp.sqrt(xp.maximum(y, 1e-30)), low, low - high)


def _chosen(view: Arrays, *options: AnyArray) -> AnyArray:
    if namespace(view["warp"], options) is np:
        return options[int(view["warp"])]
    # By value, so that members with different warps share one compiled program.
    return jnp.select([view["warp"] == i for i in range(len(WARPS))], options)


def _admits(view: Arrays, y: AnyArray) -> AnyArray:
    return _chosen(view, y > -np.inf, y >= 0, y >= 0, (y >= 0) & (y <= 1))


def _start(view: Arrays, y: AnyArray) -> Sites:
    values = (_warp(view, y) - view["centre"]) / view["unit"]
    ones = namespace(values).ones_like(values)
    return Sites(values, 0 * ones, ones, ones[..., :1])


def _misfits(sites: Sites, fit: Fit) -> tuple[AnyArray, AnyArray]:
    """Each row's squared fitted noise in its own unit, and what that is expected to be."""
    variances = sites.scales * fit.noise * fit.mask
    return variances * fit.pull**2, variances * fit.precision


def _refine(view: Arrays, y: AnyArray, sites: Sites, fit: Fit) -> Sites:
    squares, expected = _misfits(sites, fit)
    task, row = view["task_degrees"], view["row_degrees"]
    level = (task + sites.level * squares.sum(axis=-1, keepdims=True)) / (
        task + expected.sum(axis=-1, keepdims=True)
    )
    # Tied targets, as at the top of a scale, would otherwise drive a task's noise to zero.
    level = namespace(level).maximum(level, settings.LEAST_NOISE_LEVEL)
    scales = (row * level + sites.scales * squares) / (row + expected)
    return sites._replace(scales=scales, level=level)


def _learn(view: Arrays, fits: list[tuple[Sites, Fit]]) -> Arrays:
    """The degrees of freedom under which the tasks' and the rows' misfits are likeliest."""
    tasks, rows = [], []
    for sites, fit in fits:
        squares, expected = _misfits(sites, fit)
        tasks.append([sites.level[:, 0] * squares.sum(axis=1), expected.sum(axis=1)])
        rows.append(left_out_errors(sites, fit)[fit.mask] ** 2)
    totals, counts = np.concatenate(tasks, axis=1)
    totals, counts = totals[counts > 0.5], counts[counts > 0.5]
    return view | {
        "task_degrees": _likeliest_degrees(totals / counts, counts),
        "row_degrees": _likeliest_degrees(np.concatenate(rows), 1),
    }


def _likeliest_degrees(ratios: np.ndarray, counts: AnyArray) -> float:
    """Of an inverse-gamma variance, of which these are estimates from `counts` squares each."""
    degrees = settings.DEGREES[:, None, None]
    scales = np.exp(np.linspace(-0.8, 0.4, 7))[:, None]
    ratios = np.maximum(ratios, 1e-4) / scales
    likelihoods = (
        counts / 2 * np.log(counts * ratios / degrees)
        - (counts + degrees) / 2 * np.log1p(counts * ratios / degrees)
        - scipy.special.betaln(counts / 2, degrees / 2)
    )
    return float(settings.DEGREES[::-1][likelihoods.sum(axis=-1).max(axis=-1)[::-1].argmax()])


def _read(view: Arrays, mean: AnyArray, variance: AnyArray) -> AnyArray:
    """The target's mean and deviation, on a last axis."""
    xp = namespace(view, mean)
    warped = view["centre"] + view["unit"] * (
        mean[..., None] + xp.sqrt(variance)[..., None] * _NODES
    )
    highest = xp.minimum(view["centre"] + 12 * view["unit"], 80)
    values = _chosen(
        view,
        warped,
        xp.maximum(warped, 0) ** 2,
        xp.exp(xp.minimum(warped, highest)) - view["shift"],
        (1 + 2 * view["shift"]) * special(xp).expit(warped) - view["shift"],
    )
    centre = values @ _WEIGHTS / _WEIGHTS.sum()
    # In units of the gaps, so that no square leaves float32's range.
    gaps = values - centre[..., None]
    unit = xp.abs(gaps).sum(axis=-1) + 1e-30
    spread = (gaps / unit[..., None]) ** 2 @ _WEIGHTS / _WEIGHTS.sum()
    return xp.stack([centre, unit * xp.sqrt(spread + 1e-12)], axis=-1)


VIEW = View(_blank, _start, _refine, 3, _read, _learn, _admits)
