"""A model file that also holds one task's adapted posterior."""

import jax
import numpy as np

from pacjax.certificates.calibrated import layout_of
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.data import Data
from pacjax.data.devices import is_key
from pacjax.data.inputs import as_columns, map_inputs, row_dtype
from pacjax.data.naming import map_named, named_leaves
from pacjax.storage.atomic import Path
from pacjax.storage.contents import Contents
from pacjax.storage.model_file import pack, read_of_arrays, sealed, unpack, write

_PREFIX = "posterior/"


def save_posterior(
    path: Path, learner: MetaLearner, shared: Shared, context: Data, posterior: PyTree
) -> None:
    """Write a model together with `posterior = learner.adapt(key, shared, context)`, atomically.

    Of `context` only the shapes are stored. A Gaussian process's posterior reveals its rows anyway.

    >>> posterior = learner.adapt(key, state.shared, context)
    >>> pacjax.save_posterior("task.safetensors", learner, state.shared, context, posterior)
    """
    write(path, with_posterior(learner, shared, context, posterior))


def with_posterior(
    learner: MetaLearner, shared: Shared, context: Data, posterior: PyTree
) -> Contents:
    """The contents of such a file, which are known to load."""
    if not isinstance(shared, Shared) or not isinstance(context, Data):
        raise TypeError(
            f"save_posterior got a {type(shared).__name__} and a {type(context).__name__}. Call it "
            "as save_posterior(path, learner, state.shared, pacjax.Data(x, y), posterior)."
        )
    x, y = as_columns(map_inputs(np.asarray, context.x)), np.asarray(context.y)
    rows = layout_of(x, y, jax.eval_shape(learner.predict, posterior, x))
    arrays, header = pack(learner, shared, rows)
    for name, leaf in named_leaves(posterior).items():
        arrays[_PREFIX + name] = np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)
    about = {"num_rows": len(y), "y_dtype": row_dtype(y), "has_mask": context.mask is not None}
    contents = sealed(Contents(arrays, header | {"posterior": about}), learner)
    posterior_in(contents, learner, shared)
    return contents


def load_posterior(
    path: Path, learner: MetaLearner | None = None, *, check: bool = True
) -> tuple[MetaLearner, PyTree]:
    """Read a file from `save_posterior`. The arguments are those of `load`.

    Returns:
        `learner, posterior`, for `learner.predict(posterior, x)`.

    >>> posterior = learner.adapt(key, state.shared, context)
    >>> pacjax.save_posterior("task", learner, state.shared, context, posterior)
    >>> _, loaded = pacjax.load_posterior("task", learner)
    >>> learner.predict(loaded, context.x).mean.shape
    (5,)
    """
    contents = read_of_arrays(path)
    if "posterior" not in contents.header:
        raise ValueError(f"{path} holds no posterior. Open it with pacjax.load, and adapt.")
    learner, shared = unpack(contents, learner, check=check)
    return learner, posterior_in(contents, learner, shared)


def posterior_in(contents: Contents, learner: MetaLearner, shared: Shared) -> PyTree:
    """The posterior that a file holds."""
    rows, about = contents.header["rows"], contents.header["posterior"]

    def like(shape: list[int], dtype: str) -> jax.ShapeDtypeStruct:
        dtype = jax.dtypes.canonicalize_dtype(dtype).name
        return jax.ShapeDtypeStruct((about["num_rows"], *shape), dtype)

    def fill(name: str, wanted: jax.ShapeDtypeStruct) -> jax.Array:
        found: PyTree = contents.arrays.get(_PREFIX + name)
        if found is not None and is_key(wanted):
            found = jax.random.wrap_key_data(found)
        if found is None or found.shape != wanted.shape:
            raise ValueError(
                f"The learner's posterior has {name} of shape {wanted.shape}, and this one has "
                f"{'none' if found is None else found.shape}. Pass the learner and the context "
                "from which it was adapted."
            )
        return jax.device_put(found)

    x, y = (
        map_inputs(like, rows["x_shape"], rows["x_dtype"]),
        like(rows["y_shape"], about["y_dtype"]),
    )
    context = Data(x, y, like([], "bool") if about["has_mask"] else None)
    return map_named(fill, jax.eval_shape(learner.adapt, jax.random.key(0), shared, context))
