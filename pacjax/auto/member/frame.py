"""The coordinates in which a member sees the inputs, measured from the training rows."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pacjax.auto import settings
from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray

# Arrays by name. A saved model stores them under these names.
Arrays: TypeAlias = dict[str, Any]


class Inputs(NamedTuple):
    """Rows in a frame's coordinates. Each field has a last axis, which may be empty.

    Attributes:
        standard: All columns, centred. Numbers have unit variance, and indicators a unit step.
        time: The standard time, if there is one.
        time_rank, ranks: Where the time and each curved column lie among the training rows', from
            0 to 1.
        near: The standard columns in which the kernels measure distance.
    """

    standard: AnyArray
    time: AnyArray
    time_rank: AnyArray
    ranks: AnyArray
    near: AnyArray


class Layout(NamedTuple):
    """The roles of the columns, as positions.

    Attributes:
        groups: For each column, which of the user's it comes from: a category's levels share one.
    """

    groups: np.ndarray
    time: np.ndarray
    curved: np.ndarray
    near: np.ndarray

    @property
    def linear(self) -> "Layout":
        """Without what is flexible, apart from time."""
        return self._replace(curved=self.curved[:0], near=self.near[:0])


def inputs(frame: Arrays, x: AnyArray) -> Inputs:
    """Of `[..., columns]` rows."""
    xp = namespace(frame, x)
    logarithms = xp.log(xp.maximum(x + frame["shift"], frame["floor"]))
    standard = (xp.where(frame["is_logged"] > 0, logarithms, x) - frame["mean"]) * frame["factor"]
    time, curved, near = (standard[..., frame[n].astype(int)] for n in ("time", "curved", "near"))
    ranks = _ranks(time, frame["time_knots"]), _ranks(curved, frame["knots"])
    return Inputs(standard, time, *ranks, near)


def find_layout(x: np.ndarray, y: np.ndarray, time: int | None) -> Layout:
    """Where columns are too many for the flexible parts, those go in that tell most about `y`."""
    groups, distinct = _groups(x), np.array([len(np.unique(column)) for column in x.T])
    levels = np.bincount(groups)[groups]
    by_strength = np.argsort(-_strengths(x, y), kind="stable")

    def strongest(allowed: np.ndarray, most: int) -> np.ndarray:
        return np.sort(by_strength[allowed[by_strength]][:most])

    is_time = np.arange(x.shape[1]) == time
    return Layout(
        groups,
        np.flatnonzero(is_time),
        strongest((distinct > 2) & (levels == 1) & ~is_time, settings.MOST_CURVED_COLUMNS),
        strongest(
            (distinct > 1) & (levels <= settings.MOST_KERNEL_LEVELS), settings.MOST_KERNEL_COLUMNS
        ),
    )


def measure_frame(
    generator: np.random.Generator,
    layout: Layout,
    x: np.ndarray,
    offset: np.ndarray,
    *,
    logarithms: bool,
) -> Arrays:
    """The frame of `[rows, columns]` inputs.

    Args:
        offset: What was subtracted from each column, which hides where its zero lies.
        logarithms: Whether skewed columns that are never negative enter as their logarithms.
    """
    low, high = x.min(axis=0), x.max(axis=0)
    varies = high - low > 2 * np.finfo(np.float32).eps * np.abs(low)
    is_indicator = ((x == low) | (x == high)).all(axis=0)
    is_indicator |= np.bincount(layout.groups)[layout.groups] > 1
    shift, is_logged = offset.astype(float), np.zeros(len(low), bool)
    for i in np.setdiff1d(np.flatnonzero(varies & ~is_indicator & logarithms), layout.time):
        values, rounding = x[:, i] + offset[i], 1e-6 * abs(offset[i])
        if -rounding <= values.min() < values.max() / 3:
            shift[i] += zero_shift(values, rounding)
            is_logged[i] = abs(_skewness(np.log(x[:, i] + shift[i]))) < _skewness(values) - 0.1
    floor = np.where(is_logged, (low + shift) / 4, 1)
    values = np.where(is_logged, np.log(np.maximum(x + shift, floor)), x)
    spread = np.where(is_indicator, high - low, values.std(axis=0))
    mean, factor = values.mean(axis=0), varies / np.where(varies, spread, 1)
    standard = (values - mean) * factor
    return {
        "shift": shift,
        "floor": floor,
        "is_logged": is_logged.astype(float),
        "mean": mean,
        "factor": factor,
        "time": layout.time.astype(float),
        "curved": layout.curved.astype(float),
        "near": layout.near.astype(float),
        "time_knots": _knots(standard[:, layout.time]),
        "knots": _knots(standard[:, layout.curved]),
        "centres": _spread(generator, standard[:, layout.near]),
    }


def zero_shift(values: np.ndarray, rounding: float = 0.0) -> float:
    """What to add before taking logarithms: nothing, unless there are zeros."""
    positive = values[values > rounding]
    return float(np.quantile(positive, 0.1)) if 0 < len(positive) < len(values) else 0.0


def _ranks(values: AnyArray, knots: AnyArray) -> AnyArray:
    """Linear between the `[columns, knots]`, and flat beyond them."""
    xp = namespace(values, knots)
    shares = (values[..., None] - knots[:, :-1]) / xp.maximum(xp.diff(knots), 1e-6)
    return xp.clip(shares, 0, 1).mean(axis=-1)


def _knots(columns: np.ndarray) -> np.ndarray:
    """Quantiles of the distinct values, so that ties leave no gaps."""
    levels = np.linspace(0, 1, settings.NUM_KNOTS)
    knots = [np.quantile(np.unique(column), levels) for column in columns.T]
    return np.reshape(knots, (-1, settings.NUM_KNOTS))


def _groups(x: np.ndarray) -> np.ndarray:
    """Neighbouring columns in [0, 1] that sum to one in every row are the levels of a category."""
    groups, start = np.arange(x.shape[1]), 0
    while start < x.shape[1]:
        total, end = np.zeros(len(x)), start
        while end < x.shape[1] and x[:, end].min() >= 0 and total.min() < 1 - 1e-4:
            total, end = total + x[:, end], end + 1
            if total.max() > 1 + 1e-4:
                break
        is_category = end > start and np.allclose(total, 1, atol=1e-4)
        end = end if is_category else start + 1
        groups[start:end], start = start, end
    return np.unique(groups, return_inverse=True)[1]


def _strengths(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """How much of the variance of the targets' ranks a parabola in each column explains."""
    ranks = np.searchsorted(np.sort(y), y).astype(float)
    line = x - x.mean(axis=0)
    curves = line, line**2 - np.mean(line**2, axis=0)
    return np.sum([(ranks @ c) ** 2 / np.maximum(np.sum(c**2, axis=0), 1e-300) for c in curves], 0)


def _skewness(values: np.ndarray) -> float:
    return float(np.mean(((values - values.mean()) / values.std()) ** 3))


def _spread(generator: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Rows drawn one by one, each in proportion to its squared distance from those before."""
    if not rows.shape[1]:
        return np.zeros((0, 0))
    chosen, distances = [0], np.full(len(rows), np.inf)
    while len(chosen) < settings.NUM_CENTRES:
        distances = np.minimum(distances, np.sum((rows - rows[chosen[-1]]) ** 2, axis=1))
        if not distances.any():
            break
        chosen.append(generator.choice(len(rows), p=distances / distances.sum()))
    return rows[chosen]
