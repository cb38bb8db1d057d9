"""A random effect that a task's rows share where they have the same code in a column.

It serves for the levels of a category that training lacked. The code zero stands for none. A
negative one marks a gap, which counts as a level only if the input is constant within tasks.
"""

import numpy as np

from pacjax.core.arrays import namespace
from pacjax.data.task import AnyArray
from pacjax.mixed.effects.interface import Inputs, KernelEffect, Sample, column_sums, selected
from pacjax.mixed.priors import LOG_VARIANCE, Arrays, Priors


def _build(sample: Sample, columns: np.ndarray, size: int) -> tuple[Arrays, Priors]:
    fixed = {"columns": columns, "shares_gaps": np.zeros(len(columns))}
    return fixed, {"log_variances": [LOG_VARIANCE._replace(groups=columns)]}


def _variances(arrays: Arrays, inputs: Inputs) -> AnyArray:
    codes = selected(arrays, inputs.x)
    has_level = (codes > 0) | ((codes < 0) & (arrays["shares_gaps"] > 0))
    return has_level * namespace(codes).exp(arrays["log_variances"])


def _each(arrays: Arrays, a: Inputs, b: Inputs, wanted: AnyArray = slice(None)) -> AnyArray:
    left, right = (selected(arrays, rows.x)[..., wanted] for rows in (a, b))
    is_same = left[..., None, :] == right[..., None, :, :]
    return is_same * _variances(arrays, a)[..., None, wanted]


def _has_codes(arrays: Arrays, inputs: Inputs) -> bool:
    """They are rare, so NumPy looks before it works."""
    return namespace(inputs.x) is not np or selected(arrays, inputs.x).any()


def _covariance(arrays: Arrays, a: Inputs, b: Inputs) -> AnyArray:
    if not _has_codes(arrays, a):
        return np.zeros((*a.x.shape[:-1], b.x.shape[-2]))
    if namespace(a.x, arrays["log_variances"]) is not np:
        return _each(arrays, a, b).sum(axis=-1)
    # JAX alone can fuse the columns away.
    return _each(arrays, a, b, np.flatnonzero(column_sums(_variances(arrays, a)))).sum(axis=-1)


def _variance(arrays: Arrays, inputs: Inputs) -> AnyArray:
    return _variances(arrays, inputs).sum(axis=-1) if _has_codes(arrays, inputs) else 0.0


def _levels(arrays: Arrays, inputs: Inputs) -> tuple[AnyArray, AnyArray]:
    codes = selected(arrays, inputs.x)
    return codes, (codes > 0) * _variances(arrays, inputs)


def _gradient(arrays: Arrays, inputs: Inputs, covariance: np.ndarray, slope: np.ndarray) -> Arrays:
    return {"log_variances": column_sums(slope[..., None] * _each(arrays, inputs, inputs))}


EFFECT = KernelEffect(_build, _covariance, _variance, _gradient, levels=_levels)
