"""Calibrating and certifying a table's model on held-out tasks."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pacjax.certificates import Certificate
from pacjax.certificates.calibration import calibration_of, require_enough
from pacjax.certificates.checks import require_method
from pacjax.certificates.held_out import METHODS, certify_trial
from pacjax.data.checks import require_probability
from pacjax.data.forks import require_own_jax
from pacjax.data.keys import fold_in, key_of
from pacjax.evaluation import predict_tasks
from pacjax.tables.files.dialect import Dialect
from pacjax.tables.files.reading import Source, file_of
from pacjax.tables.model import scoring
from pacjax.tables.model.held_out import HeldOut
from pacjax.tables.model.seen import FITTED, Seen, hash_names, require_fresh, require_new_groups

if TYPE_CHECKING:
    from pacjax.tables.model.table_model import TableModel


class Evidence(NamedTuple):
    """The arguments that both share; see `TableModel.certify`."""

    table: Source
    shots: int
    order_by: str | None
    group: str | None
    waivers: dict[str, bool]
    seed: int
    dialect: Dialect

    def read(self, model: TableModel, calibrated: Seen | None) -> tuple[HeldOut, str | None]:
        """The tasks, which must be new, and the column of their groups."""
        schema, source = model._schema, file_of(self.table) or "the table"
        how = self.table, self.shots, self.order_by, self.dialect
        held, known = HeldOut.read(key_of(self.seed), schema, *how), {FITTED: model._seen}
        known |= {} if calibrated is None else {"calibrated": calibrated}
        require_fresh(held.grouped, source, known, **self.waivers)
        if model._parents and schema.within and not self.waivers["names_coincide"]:
            model._parents.require_new(held.grouped.names, source, schema.within)
        return held, self.group or schema.within


def calibrated(model: TableModel, asked: Evidence, level: float, delta: float | None) -> TableModel:
    """See `TableModel.calibrate`."""
    (held, group), schema = asked.read(model, None), model._schema
    trial = held.trial(group).stating(scope=(f"the target is {schema.target.name!r}",))
    require_enough(trial, level, delta)
    key, shared = fold_in(key_of(asked.seed), 1), model._told(held.split, held.names, True)
    prediction = predict_tasks(key, model._learner, shared, held.split)
    found = calibration_of(trial, prediction, level, delta, functools.partial(scoring.miss, schema))
    groups = None if group is None else np.unique(hash_names(held.groups(group)))
    seen = Seen.to_keep(held.grouped)
    return dataclasses.replace(
        model, calibration=found, _calibrated_on=seen, _calibrated_groups=groups
    )


def certificate(
    model: TableModel,
    asked: Evidence,
    tolerance: float | str | None,
    interval: bool,
    delta: float,
    method: str,
) -> Certificate:
    """See `TableModel.certify`."""
    if interval and tolerance is not None:
        raise ValueError("`interval` and `tolerance` ask for two certificates. Pass only one.")
    require_own_jax()
    if interval:
        loss = scoring.interval_loss(model._schema, model.calibration)
    else:
        loss = scoring.error_loss(model._schema, tolerance)
    require_probability(delta=delta)
    require_method(method, METHODS)
    (held, group), earlier = asked.read(model, model._calibrated_on), model._calibrated_groups
    if group is not None and earlier is not None and not asked.waivers["names_coincide"]:
        require_new_groups(held.groups(group), file_of(asked.table) or "the table", earlier)
    trial, shared = held.trial(group), model._told(held.split, held.names, True)
    found = certify_trial(key_of(asked.seed), model._learner, shared, trial, loss, delta, method)
    details = {"rows_left_out": float(n)} if (n := held.grouped.rows_left_out) else {}
    return dataclasses.replace(found, details=found.details | details)
