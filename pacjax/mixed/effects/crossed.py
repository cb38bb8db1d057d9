"""A category of many levels that tasks share, such as the lecturers whom students rate.

Its column holds codes, and each level has a posterior mean and variance; `mixed.levels` finds them.
A negative code is that of a level which training lacked. It gets the first entry, which is the
prior.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, KernelEffect, Sample, selected
from pacjax.mixed.priors import Arrays, Priors

_FIRST_VARIANCE = 0.1


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    tables = {"means": np.zeros(size), "variances": np.full(size, _FIRST_VARIANCE)}
    return {"columns": columns, **tables}, {}


def _entries(name: str, arrays: Arrays, x: AnyArray) -> AnyArray:
    codes = selected(arrays, x)[..., 0].astype(int)
    return namespace(codes).take(arrays[name], codes, mode="clip")


def _levels(arrays: Arrays, inputs: Inputs) -> tuple[AnyArray, AnyArray]:
    return selected(arrays, inputs.x), _entries("variances", arrays, inputs.x)[..., None]


def _covariance(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    codes, variances = _levels(arrays, a)
    return (codes == selected(arrays, b.x).mT) * variances


EFFECT = KernelEffect(
    _build,
    _covariance,
    variance=lambda arrays, inputs: _entries("variances", arrays, inputs.x),
    gradient=lambda *_: {},
    mean=lambda arrays, x: _entries("means", arrays, x),
    levels=_levels,
)
