"""Meshes, the hosts behind them, and moving arrays between the two."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pacjax import trees
from pacjax.data.task import AnyArray
from pacjax.deferred import has_jax, is_array, is_tracer, jax, jnp, multihost

if TYPE_CHECKING:
    from jax.sharding import Mesh

AXES = TASKS, PARTICLES = "tasks", "particles"


def standard_mesh(mesh: Mesh, task_axis: str | None = None) -> Mesh:
    """The same devices as `[tasks, particles]`, with automatic axes however `mesh` was made.

    Every axis but `task_axis` goes to the particles. By default that is "tasks", or the only one.
    """
    _require_mesh(mesh)
    names = mesh.axis_names
    if task_axis is None and (TASKS in names or names == (PARTICLES,)):
        task_axis = TASKS
    elif task_axis is None and len(names) == 1:
        (task_axis,) = names
    elif task_axis not in names:
        raise ValueError(
            f"The mesh has the axes {names}, and task_axis={task_axis!r}. Name the axis over which "
            f"to split the tasks, as in task_axis={names[0]!r}."
        )
    first = np.moveaxis(mesh.devices, names.index(task_axis) if task_axis in names else 0, 0)
    devices = first.reshape(mesh.shape.get(task_axis, 1), -1)
    return jax.sharding.Mesh(devices, AXES, axis_types=(jax.sharding.AxisType.Auto,) * 2)


def flat_mesh(mesh: Mesh) -> Mesh:
    """A `standard_mesh` for work that is split over all devices, whatever their axes."""
    _require_mesh(mesh)
    return jax.sharding.Mesh(
        mesh.devices.reshape(-1, 1), AXES, axis_types=(jax.sharding.AxisType.Auto,) * 2
    )


def off_mesh(tree: Any) -> Any:
    """`tree`, with arrays that live on a mesh, as all made under `jax.set_mesh` do, on the host."""

    def of_leaf(leaf: Any) -> Any:
        is_concrete = isinstance(leaf, jax.Array) and not is_tracer(leaf)
        is_on_mesh = is_concrete and isinstance(leaf.sharding, jax.NamedSharding)
        return to_host(leaf) if is_on_mesh else leaf

    return jax.tree_util.tree_map(of_leaf, tree, is_leaf=lambda part: isinstance(part, Iterator))


def own_placement(mesh: Mesh | None) -> contextlib.AbstractContextManager[Any]:
    """Work on `mesh` places its own arrays, so it runs outside any `jax.set_mesh` of the caller."""
    return contextlib.nullcontext() if mesh is None else jax.set_mesh(None)


def _require_mesh(mesh: object) -> None:
    if not isinstance(mesh, jax.sharding.Mesh):
        raise TypeError(
            f"`mesh` is a {type(mesh).__name__}. Build one like "
            'jax.sharding.Mesh(jax.devices(), ("tasks",)).'
        )


class Hosts(NamedTuple):
    """The processes that share a computation. All of them must make the same calls in order."""

    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, mesh: Mesh | None) -> Hosts:
        """Every process if `mesh` spans them, or else this one alone."""
        size = 1 if mesh is None else len({device.process_index for device in mesh.devices.flat})
        if size not in (1, jax.process_count()):
            raise ValueError(
                f"The mesh has devices of {size} of the {jax.process_count()} processes. "
                "Build it from jax.devices(), or from jax.local_devices()."
            )
        return cls(jax.process_index() if size > 1 else 0, size)

    def largest(self, *values: int) -> list[int]:
        """Each value's maximum over the processes."""
        mine = np.array(values, np.int32)
        return (mine if self.size == 1 else multihost.process_allgather(mine).max(axis=0)).tolist()

    def join(self, rows: np.ndarray) -> list[np.ndarray]:
        """Every process's array, bit for bit. They may differ in length."""
        if self.size == 1:
            return [rows]
        mine = np.frombuffer(rows.tobytes(), np.uint8)
        lengths = multihost.process_allgather(np.int32(len(mine)))
        # Few distinct widths, because each one compiles.
        width = max(1 << int(lengths.max()).bit_length(), 4096)
        padded = multihost.process_allgather(np.pad(mine, (0, width - len(mine))))
        return [
            np.frombuffer(data[:length].tobytes(), rows.dtype).reshape(-1, *rows.shape[1:])
            for data, length in zip(padded, lengths, strict=True)
        ]

    def gather(self, value: Any) -> list[Any]:
        """Every process's JSON value."""
        if self.size == 1:
            return [value]
        parts = self.join(np.frombuffer(json.dumps(value).encode(), np.uint8))
        return [json.loads(part.tobytes()) for part in parts]

    def require_same(self, value: Any, what: str, cure: str) -> None:
        """Refuse, on every process, a JSON value on which they differ."""
        first, *others = self.gather(value)
        for rank, other in enumerate(others, 1):
            if other != first:
                raise ValueError(
                    f"Processes 0 and {rank} differ in {what}: {first} and {other}. {cure}"
                )


def own_shards(mesh: Mesh) -> list[int]:
    """The places on the task axis whose devices belong to this process."""
    owners = [{device.process_index for device in row} for row in mesh.devices]
    if any(len(row) > 1 for row in owners):
        raise ValueError(
            'The "particles" axis, which is all but that of the tasks, crosses from one process to '
            "another, but a task lives on one process only. Sort the devices by process_index, "
            "and let that axis divide "
            "jax.local_device_count()."
        )
    return [place for place, row in enumerate(owners) if jax.process_index() in row]


def arrays_of(tree: Any) -> tuple[Any, Any]:
    """`jax.numpy` and a traced tree; or else NumPy and the tree on the host.

    NumPy needs neither a compilation nor a device's memory, which a task set may exceed.
    """
    traced = is_traced(tree)
    return (jnp, tree) if traced else (np, trees.to_numpy(tree))


def host_device() -> jax.Device:
    """This process's CPU or, where `JAX_PLATFORMS` leaves that out, its first device."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def is_key(array: AnyArray) -> bool:
    """Whether this is a typed random key, as some optimisers keep in their state."""
    return (
        has_jax()
        and hasattr(array, "dtype")
        and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    )


def map_arrays(function: Callable[[AnyArray], AnyArray], tree: Any) -> Any:
    """`jax.tree.map` that shows `function` the raw data of typed keys."""

    def of_leaf(leaf: AnyArray) -> AnyArray:
        if not is_key(leaf):
            return function(leaf)
        data = function(jax.random.key_data(leaf))
        return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))

    return trees.map(of_leaf, tree)


def to_devices(tree: Any, mesh: Mesh, *split: Any) -> Any:
    """Put arrays that every process holds on the mesh, with leading axes split as named."""
    sharding = jax.NamedSharding(mesh, jax.P(*split))

    def put(array: AnyArray) -> jax.Array:
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return map_arrays(put, tree)


def from_shards(shards: list[Any], mesh: Mesh) -> Any:
    """Stack every process's trees, one for each of its `own_shards`, along the task axis."""
    sharding, places = jax.NamedSharding(mesh, jax.P(TASKS)), own_shards(mesh)

    def put(*arrays: AnyArray) -> jax.Array:
        def piece(index: Any) -> np.ndarray:
            return np.asarray(arrays[places.index(index[0].start or 0)])[None]

        shape = mesh.shape[TASKS], *np.shape(arrays[0])
        return jax.make_array_from_callback(shape, sharding, piece)

    return trees.map(put, *shards)


def to_host(tree: Any) -> Any:
    """Whole NumPy arrays on every process, however they were split."""

    def fetch(array: AnyArray) -> np.ndarray:
        remote = is_array(array) and not (array.is_fully_addressable or array.is_fully_replicated)
        return multihost.process_allgather(array, tiled=True) if remote else np.asarray(array)

    return map_arrays(fetch, tree)


def is_traced(tree: Any) -> bool:
    """Whether some leaf has no value yet, as under `jit`."""
    return any(is_tracer(leaf) for leaf in trees.leaves(tree))
