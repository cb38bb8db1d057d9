"""A table's model as a file."""

import dataclasses
import os
from typing import Any

import numpy as np

from pacjax.auto.outlook import Outlook
from pacjax.data.naming import map_named, named_leaves
from pacjax.storage import model_file
from pacjax.storage.atomic import Path
from pacjax.tables import model as parts
from pacjax.tables.columns.schema import Schema
from pacjax.tables.files import writing
from pacjax.tables.model.baselines import Baselines
from pacjax.tables.model.parents import Parents
from pacjax.tables.model.seen import Seen
from pacjax.tables.model.table_model import TableModel

_GROUPS = "calibration/groups"


def save(model: TableModel, path: Path) -> None:
    """See `TableModel.save`."""
    writing.require_beside(path, model._training_file)
    shared = model._shared._replace(seen=None)
    contents = model_file.pack(model._learner, shared, model._row_layout, model.calibration)
    contents.header["table"] = dataclasses.asdict(model._schema)
    contents.header["outlook"] = model.outlook and dataclasses.asdict(model.outlook)
    # A model from an older file still has whole hashes.
    seen = {"table": model._seen, "calibration": model._calibrated_on}
    trees = {name: hashes and hashes.shortened() for name, hashes in seen.items()}
    contents.arrays.update(
        named_leaves(trees | {"search": model._search, "parents": model._parents})
    )
    contents.arrays.update(
        named_leaves({"table": model._baselines, _GROUPS: model._calibrated_groups})
    )
    model_file.write(path, contents)


def load(path: Path) -> TableModel:
    """Read a model that `pacjax fit` or `TableModel.save` wrote."""
    contents = model_file.read(path)
    if "table" not in contents.header:
        raise ValueError(
            f"{path} was saved from arrays and knows no column names. Open it with pacjax.load, or "
            "make a model with `pacjax fit`."
        )
    calibration, blank = model_file.calibration_in(contents), Seen(*np.zeros((4, 0)))
    wanted: dict[str, Any] = {"table": blank, "calibration": blank if calibration else None}
    wanted["search"] = parts.searching.BLANK if "search/sign" in contents.arrays else None
    wanted["parents"] = Parents(*np.zeros((4, 0))) if "parents/names" in contents.arrays else None
    found = map_named(lambda name, _: contents.arrays[name], wanted)
    outlook = contents.header["outlook"] and Outlook.from_dict(contents.header["outlook"])
    schema = Schema.from_dict(contents.header["table"])
    learner, shared = model_file.unpack(contents, on_host=True)
    fields = learner, shared, contents.header["rows"], schema, found["table"]
    return TableModel(
        *fields,
        _model_file=os.path.abspath(path),
        outlook=outlook,
        calibration=calibration,
        _calibrated_on=found["calibration"],
        _baselines=Baselines(*(contents.arrays.get(f"table/{name}") for name in Baselines._fields)),
        _calibrated_groups=contents.arrays.get(_GROUPS),
        _search=found["search"],
        _parents=found["parents"],
    )
