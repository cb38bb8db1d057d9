"""What a trained model cannot know of a row: an input that is missing, unseen, or far away.

Training holds no such rows, so their effects are not fitted. They are measured, by how much the
model's latent value changes with each input over the training rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pacjax.mixed import model as mixed
from pacjax.mixed.effects.interface import Inputs, Sample
from pacjax.mixed.model import Term
from pacjax.mixed.priors import Arrays
from pacjax.mixed.standardizing import standardized

# Of the rows that are changed in all, and for one input.
_MOST_VALUES, _MOST_ROWS, _LEAST_ROWS = 5e6, 200, 16
# Beyond its range, an input's slope is uncertain by this share of its variance within.
_EXTRAPOLATION = 0.5


class Feature(NamedTuple):
    """An input as users know it.

    Attributes:
        columns: Its one, or the levels of a category.
        mark: The column that is negative where it is missing, and holds a code for an unseen level.
        is_of_task: Whether it is constant within tasks.
        has_gaps: Whether it is missing so often in training that a `gap_noise` was fitted.
        extrapolates: Whether values beyond its range are expected, as they are of the time.
    """

    columns: np.ndarray
    mark: int | None
    is_of_task: bool
    has_gaps: bool
    extrapolates: bool

    @property
    def is_category(self) -> bool:
        """Whether it has levels."""
        return len(self.columns) > 1


def extended(
    model: Arrays, x: np.ndarray, features: Sequence[Feature], sample: Sample
) -> tuple[list[Term], Arrays]:
    """The further terms, and the model with them. `x` are training rows, and `sample` the same."""
    count = int(np.clip(_MOST_VALUES / (len(features) * x.shape[1] + 1), _LEAST_ROWS, _MOST_ROWS))
    x = x[sample.generator.permutation(len(x))[:count]]
    usual = _without_uncertainty(model, standardized(model["inputs"], x))
    shifts, variances = np.reshape([_change(model, x, usual, one) for one in features], (-1, 2)).T
    terms, effects, log_variances = [], [*model["effects"]], np.log(variances + 1e-12)

    def add(name: str, wanted: list[bool], columns: list, **arrays: np.ndarray) -> None:
        if any(wanted):
            terms.append(Term(name, np.array(columns)[wanted].astype(int)))
            chosen = {key: values[wanted] for key, values in arrays.items()}
            effects.append({name: terms[-1].build(sample)[0] | chosen})

    marks, of_task = [f.mark for f in features], np.array([f.is_of_task for f in features], float)
    is_new = [f.mark is not None and not f.has_gaps for f in features]
    varies = [new and not f.is_of_task for new, f in zip(is_new, features, strict=True)]
    add("gap_noise", varies, marks, log_variances=log_variances)
    levels = [f.mark is not None and (f.is_category or f.is_of_task) for f in features]
    add("same_level", levels, marks, log_variances=log_variances, shares_gaps=of_task * is_new)
    far = [not (f.is_category or f.extrapolates) for f in features]
    first = [f.columns[0] for f in features]
    add("extrapolation", far, first, log_variances=log_variances + np.log(_EXTRAPOLATION))
    # A gap is filled with the median, at which the mean need not be the average one.
    numbers = [new and not f.is_category for new, f in zip(is_new, features, strict=True)]
    add("linear", numbers, marks)
    return terms, model | {
        "effects": effects,
        "weights": np.r_[model["weights"], -shifts[numbers]],
        "root": np.pad(model["root"], (0, sum(numbers))),
        "overlap": np.pad(model["overlap"], ((0, 0), (0, sum(numbers)))),
    }


def _change(model: Arrays, x: np.ndarray, usual: mixed.Prior, one: Feature) -> tuple[float, float]:
    """The mean and variance of the latent value's change when a filled input gets its value."""
    effects, filled = model["effects"], x.copy()
    # A table's numbers are measured from their median.
    filled[:, one.columns] = x[:, one.columns].mean(axis=0) if one.is_category else 0
    if one.mark is None and not one.is_category:
        filled[:, one.columns] = np.median(x[:, one.columns])
    other = _without_uncertainty(model, standardized(model["inputs"], filled))
    changes = (usual.inputs.mean - other.inputs.mean)[:, 0]
    pairs = (usual, usual), (other, other), (usual, other)
    own = max(np.dot([1, 1, -2], [mixed.covariance(effects, *pair).mean() for pair in pairs]), 0)
    if not one.is_category:
        return changes.mean(), changes.var() + own
    # Levels with few rows are shrunk, so their uncertainty counts too. And a few levels are a
    # small sample of all that there are.
    bases = [mixed.shared_basis(effects, rows.inputs.x[:, 0]) for rows in (usual, other)]
    uncertain = np.mean(np.sum(((bases[0] - bases[1]) @ model["root"]) ** 2, axis=1))
    count = len(one.columns)
    return 0.0, (np.mean(changes**2) + uncertain + own) * (count + 1) / max(count - 3, 1)


def _without_uncertainty(model: Arrays, x: np.ndarray) -> mixed.Prior:
    """With each standardised row as a task of its own."""
    mean = mixed.shared_basis(model["effects"], x) @ model["weights"]
    return mixed.prior_about(model["effects"], Inputs(x[:, None], mean[:, None]), x[:, None, :0])
