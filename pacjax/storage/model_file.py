"""The saved model: one safetensors file, with no code in it. docs/model-format.md describes it."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib
import json
import math
import pathlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

import pacjax
from pacjax import certificates, trees
from pacjax.auto.learner import stacked_model
from pacjax.certificates.seen import shortened
from pacjax.core.config import first_difference, rebuild
from pacjax.core.default_of_version_2 import CENTRE
from pacjax.core.learner import MetaLearner, Shared, is_network_state
from pacjax.core.widths import WIDTHS, Widths, with_widths
from pacjax.data import Summary, TaskSet, summarize
from pacjax.data.forks import require_own_jax
from pacjax.data.inputs import map_inputs, named_inputs
from pacjax.data.naming import map_named, named_leaves, stored_name
from pacjax.data.task_set import Rows
from pacjax.deferred import canonical, jax
from pacjax.storage.atomic import MODEL_OPENING, Path, write_atomically
from pacjax.storage.contents import Contents
from pacjax.storage.migrations import FORMAT_VERSION, fits_version, migrated
from pacjax.storage.probe import has_own_code, make_probe, require_same_prediction

if TYPE_CHECKING:
    from pacjax.certificates import Calibrated, Calibration
    from pacjax.training import State

# Of one row's input, and of its target.
MAX_ROW_VALUES = 2**26
_UNSOUND = "Its header does not describe its arrays: copy the file again, or refit."


def save(
    path: Path,
    learner: MetaLearner | Calibrated,
    state: State | Shared | None = None,
    *,
    tasks: TaskSet | None = None,
) -> None:
    """Write all that predictions and certificates need to one file, atomically.

    Pass a learner and its state, or only a model from `calibrate`. A `Shared`, as from
    `fit_certified`, needs its training `tasks` too, which give the shapes of a row.

    >>> pacjax.save("model.safetensors", learner, state)
    """
    if isinstance(learner, certificates.Calibrated):
        model, learner = learner, learner.learner
        contents = pack(learner, model.shared, model._row_layout, model.calibration)
    elif isinstance(state, pacjax.State):
        contents = pack(learner, state.shared, row_layout(state.summary))
    elif isinstance(state, Shared) and isinstance(tasks, TaskSet):
        contents = pack(learner, state, row_layout(summarize(tasks)))
    else:
        raise TypeError(
            f"`state` is a {type(state).__name__}. Pass the state that fit returned, or a Shared "
            "with its training tasks as tasks=."
        )
    write(path, sealed(contents, learner))


def load(
    path: Path, learner: MetaLearner | None = None, *, check: bool = True
) -> tuple[MetaLearner, Shared]:
    """Read a saved model.

    Args:
        learner: Needed only if the saved one has parts of your own, such as a network.
        check: Whether such a learner must give the prediction that was stored with the model.

    Returns:
        `learner, shared`, for `adapt`, `evaluate` and `certify`.

    >>> pacjax.save("model", learner, state)
    >>> loaded, shared = pacjax.load("model")
    >>> loaded.config == learner.config
    True
    """
    return unpack(read_of_arrays(path), learner, check=check)


def load_calibrated(
    path: Path, learner: MetaLearner | None = None, *, check: bool = True
) -> Calibrated:
    """Read a saved model from `calibrate`. The arguments are those of `load`.

    Returns:
        The `Calibrated` model. `load` reads the same file without its calibration.

    >>> pacjax.save("model", pacjax.calibrate(key, learner, state.shared, new_tasks, 2, level=0.9))
    >>> pacjax.load_calibrated("model").calibration.level
    0.9
    """
    contents = read_of_arrays(path)
    if (calibration := calibration_in(contents)) is None:
        raise ValueError(
            f"{path} is not calibrated. Open it with pacjax.load, and pass it to pacjax.calibrate."
        )
    model = unpack(contents, learner, check=check)
    return certificates.Calibrated(*model, calibration, contents.header["rows"])


def calibration_in(contents: Contents) -> Calibration | None:
    """A file's calibration, if it has one."""
    values = contents.header.get("calibration")
    return None if values is None else certificates.Calibration.from_dict(values)


def row_layout(summary: Summary) -> dict[str, Any]:
    """The kind of rows that a learner was trained on, which decides its parameters' shapes."""
    return {
        "x_shape": summary.x_shape,
        "x_dtype": summary.x_dtype,
        "y_shape": summary.y_mean.shape,
        "num_classes": summary.num_classes,
    }


def pack(
    learner: MetaLearner,
    shared: Shared,
    rows: dict[str, Any],
    calibration: Calibration | None = None,
) -> Contents:
    """The arrays and header of a trained learner, given its `row_layout`."""
    arrays = {name: np.asarray(leaf) for name, leaf in named_leaves(shared).items()}
    ledgers = {name: array for name, array in arrays.items() if _is_ledger(name)}
    arrays |= {name: shortened(own, ledgers.get("seen", own)) for name, own in ledgers.items()}
    more: dict[str, Any] = {}
    if calibration is not None:
        more["calibration"] = dataclasses.asdict(calibration)
    return Contents(arrays, {"learner": learner.config, "rows": rows, **more})


def sealed(contents: Contents, learner: MetaLearner) -> Contents:
    """Contents that are known to load, with a probe if the learner has code of the user's."""
    try:
        _, shared = unpack(contents, learner)
    except ValueError as error:
        raise ValueError(
            "`state` does not fit `learner`, so the file could not be loaded. Save it with the "
            "learner that was trained."
        ) from error
    if not has_own_code(learner):
        return contents
    probe = make_probe(learner, shared, contents.header["rows"])
    return contents._replace(header=contents.header | {"probe": probe})


def unpack(
    contents: Contents,
    learner: MetaLearner | None = None,
    *,
    on_host: bool = False,
    check: bool = True,
) -> tuple[MetaLearner, Shared]:
    """Undo `pack`. With `on_host` the arrays stay NumPy's, and JAX is not started."""
    arrays, header = contents
    if not on_host:
        require_own_jax()
    _require_plausible(header["rows"], arrays)
    config = header["learner"] or {"custom": "the recipe"}
    # The default has no parts, and needs no JAX.
    is_default = learner is None and config.get("call") == stored_name(stacked_model)
    if learner is None:
        learner = rebuild(config, [stacked_model]) if is_default else _rebuilt(config, contents)
    elif None not in (configs := (header["learner"], learner.config)) and (
        difference := first_difference(*configs, "learner", strict=False)
    ):
        where, saved, given = difference
        raise ValueError(
            f"{where} is {given!r}, but the file was saved with {saved!r}. "
            "Pass the learner that was saved."
        )

    def fill(name: str, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        found = arrays.get(name)
        if found is None or (found.shape != wanted.shape and not _is_ledger(name)):
            raise ValueError(
                f"The learner needs {name} of shape {wanted.shape}, but the file has "
                f"{'none' if found is None else found.shape}. Pass the learner that was saved."
            )
        return found

    init = _initializer(learner, **header["rows"])
    try:
        template = init(None) if is_default else jax.eval_shape(lambda: init(jax.random.key(0)))
    except (MemoryError, OverflowError):
        raise ValueError(f"The model's learner is too large to build. {_UNSOUND}") from None
    needed = named_leaves(template)
    # An earlier file's config lacks `standardize`, so comparing configs cannot show this.
    if "frozen/scaling/x_mean" in arrays.keys() - needed.keys():
        raise ValueError(
            "The saved model standardises its inputs, and this learner does not. "
            "Pass the learner that was saved."
        )
    fixed = set(filter(is_network_state, needed)) - arrays.keys()
    if header.get("lacks_network_state") and fixed:
        own = jax.jit(lambda key: {k: a for k, a in named_leaves(init(key)).items() if k in fixed})
        arrays = arrays | trees.to_numpy(own(jax.random.key(0)))
    shared = map_named(fill, template)._replace(seen=arrays.get("seen"))
    if f"frozen/{WIDTHS}/shots" in arrays:
        widths = map_named(lambda name, _: arrays[f"frozen/{WIDTHS}/{name}"], Widths(0, 0))
        shared = with_widths(shared, widths)
    if check and header.get("probe"):
        require_same_prediction(learner, shared, header["rows"], header["probe"])
    return learner, shared if on_host else jax.device_put(shared)


def write(path: Path, contents: Contents) -> None:
    """Write a model file."""
    # safetensors silently scrambles arrays that are not contiguous.
    arrays = {name: np.asarray(array, order="C") for name, array in contents.arrays.items()}
    header = json.dumps(contents.header)
    metadata = {
        "format": "pacjax-model",
        "format_version": str(FORMAT_VERSION),
        "written_by": pacjax.__version__,
        "header": header,
        "sha256": _digest(arrays, header, FORMAT_VERSION),
    }
    write_atomically(path, _sorted(safetensors.numpy.save(arrays, metadata)))


def read(path: Path) -> Contents:
    """Read a model file as the present version has it. Refuse a foreign, newer or damaged one."""
    if not pathlib.Path(path).is_file():
        raise FileNotFoundError(f"There is no model file at {path}. Check the path.")
    # safetensors calls every file that it cannot open a missing one.
    open(path, "rb").close()
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _require_readable(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError):
        raise ValueError(_why_unreadable(path)) from None
    version = int(metadata["format_version"])
    if metadata.get("sha256") != _digest(arrays, metadata.get("header", ""), version):
        raise ValueError(
            f"{path} is damaged: its checksum does not match. Copy it again, or refit."
        )
    contents = Contents(arrays, json.loads(metadata["header"]))
    if not fits_version(contents, version):
        raise ValueError(
            f"{path} is damaged: it claims format version {version}, and holds another. Copy it "
            "again, or refit."
        )
    return migrated(contents, version)


def exported_parts() -> list[Any]:
    """A file can ask to have those of these called that have a stored name, and nothing else."""
    names = "bounds", "networks", "base.kernels", "base", "meta", "legacy", "auto"
    modules = [importlib.import_module(f"pacjax.{name}") for name in names]
    return [getattr(module, name) for module in modules for name in module.__all__]


def read_of_arrays(path: Path) -> Contents:
    """`read`, refusing a model of a table."""
    contents = read(path)
    if "table" in contents.header:
        # Its learner works on centred and encoded values, so raw ones would give wrong predictions.
        raise ValueError(f"{path} is a model of a table. Open it with pacjax.tables.load.")
    return contents


def _rebuilt(config: dict[str, Any], contents: Contents) -> MetaLearner:
    """A hyper-posterior's centre is among the arrays, and its loss serves only training."""
    if config.get("call") != "gaussian_hyper_posterior":
        return rebuild(config, exported_parts())
    (arrays, header), given = contents, config["arguments"]
    centre = {k.removeprefix(CENTRE): a for k, a in arrays.items() if k.startswith(CENTRE)}
    parts = unpack(Contents(centre, header | {"learner": given["learner"], "probe": None}))
    numbers = {k: v for k, v in given.items() if k not in ("learner", "centre", "loss")}
    return pacjax.gaussian_hyper_posterior(*parts, loss=_unsaved_loss, **numbers)


def _unsaved_loss(prediction: Any, y: Any) -> Any:
    raise ValueError("A file holds no loss. To train on, pass the learner to pacjax.load.")


def _is_ledger(name: str) -> bool:
    return name == "seen" or name.endswith("/centre/seen")


def _sorted(content: bytes) -> bytes:
    """The same file with its keys in order, so that equal models give equal bytes."""
    end = 8 + int.from_bytes(content[:8], "little")
    keys = json.loads(content[8:end])
    text = json.dumps(keys, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    return content[:8] + text.ljust(end - 8) + content[end:]


def _why_unreadable(path: Path) -> str:
    with open(path, "rb") as file:
        opening = file.read(8 + len(MODEL_OPENING))[8:]
    if MODEL_OPENING.startswith(opening):
        return f"{path} is not a whole pacjax model: it is truncated or damaged. Copy it again."
    return f"{path} is not a pacjax model. Give the file that `pacjax fit` or `save` wrote."


def _require_readable(path: Path, metadata: Mapping[str, str]) -> None:
    version = metadata.get("format_version", "")
    if metadata.get("format") != "pacjax-model" or not version.isdecimal() or not int(version):
        raise ValueError(f"{path} is a safetensors file, but not a pacjax model. Check the path.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this pacjax reads up to {FORMAT_VERSION}. "
            f"Upgrade to pacjax {metadata.get('written_by')} or later."
        )


def _require_plausible(rows: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Refuse shapes that would be allocated before any array could contradict them."""
    for name, shape in (
        named_inputs(rows["x_shape"], "x_shape") | {"y_shape": rows["y_shape"]}
    ).items():
        is_shape = all(isinstance(size, int) and size >= 0 for size in shape)
        if not is_shape or math.prod(max(size, 1) for size in shape) > MAX_ROW_VALUES:
            raise ValueError(
                f"The model claims {name} {shape}, and the limit is {MAX_ROW_VALUES:,} "
                f"values. {_UNSOUND}"
            )
    means = arrays.get("frozen/scaling/x_mean", np.zeros(()))
    if means.ndim == 1 and list(means.shape) != list(rows["x_shape"])[-1:]:
        raise ValueError(
            f"The model claims x_shape {rows['x_shape']}, but was trained on {len(means):,} "
            f"columns. {_UNSOUND}"
        )


def _initializer(
    learner: MetaLearner, x_shape: Any, x_dtype: Any, y_shape: list[int], num_classes: int | None
) -> Callable[[Any], Shared]:
    """Makes the learner's `Shared` for rows of this kind, which shows its structure and shapes."""

    def zeros(shape: list[int], dtype: str) -> np.ndarray:
        return np.zeros((1, *shape), canonical(dtype))

    x, y = map_inputs(zeros, x_shape, x_dtype), np.zeros((1, *y_shape))
    tasks = TaskSet(Rows.from_sizes(x, y, np.ones(1)), None, num_classes)
    return lambda key: learner.init(key, summarize(tasks))[0]


def _digest(arrays: Mapping[str, np.ndarray], header: str, version: int) -> str:
    digest = hashlib.sha256((header if version < 3 else f"{version} {header}").encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
