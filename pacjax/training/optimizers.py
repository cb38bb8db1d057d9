"""An optax optimiser as training uses it: on one particle at a time, in the network's own shapes.

Its state has a leading particle axis, apart from what all particles share, such as a step count.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from optax.contrib import ReduceLROnPlateauState, ScheduleFreeState

from pacjax.core.learner import PyTree
from pacjax.data.devices import is_key
from pacjax.data.naming import map_named, named_leaves, stored_fields

Optimizer: TypeAlias = optax.GradientTransformation


@stored_fields(inner="averaging")
class Averaging(NamedTuple):
    """The state of a schedule-free optimiser, beside parameters that are its evaluation point."""

    inner: PyTree


class _LineSearch(Exception):
    """The optimiser evaluates the objective, which is that of all particles together."""


def initial_state(optimizer: Optimizer, params: PyTree) -> PyTree:
    """For the parameters of all particles."""
    if not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer={optimizer!r} is no optax optimiser. Try optax.adam(1e-3).")
    axes = _state_axes(optimizer, params)
    state = optimizer.init(params) if axes is None else _init_each(optimizer, axes[0], params)
    return Averaging(state) if _parts(state, ScheduleFreeState) else state


def training_point(state: PyTree, params: PyTree) -> PyTree:
    """Where the optimiser wants the gradient."""
    return _mixed(state, params, lambda x, z, b1: b1 * x + (1 - b1) * z)


def descend(
    optimizer: Optimizer, direction: PyTree, state: PyTree, params: PyTree, **extra: Any
) -> tuple[PyTree, PyTree]:
    """The parameters to predict with, and the state, after a step from the `training_point`.

    Args:
        extra: The `value`, `grad` and `value_fn` of the sum of the particles' objectives.
    """
    averaging = isinstance(state, Averaging)
    state, axes = state.inner if averaging else state, _state_axes(optimizer, params)
    # A checkpoint may hold the state of an optimiser that began on all particles at once.
    if axes is None or _shapes(state) != axes[1]:
        updates, state = checked_update(optimizer, direction, state, params, **extra)
    else:
        updates, state = _update_each(optimizer, axes[0], direction, state, params, **extra)
    state, params = Averaging(state) if averaging else state, optax.apply_updates(params, updates)
    return _mixed(state, params, lambda y, z, b1: (y - (1 - b1) * z) / b1), state


def checked_update(
    optimizer: Optimizer, direction: PyTree, state: PyTree, params: PyTree, **extra: Any
) -> tuple[PyTree, PyTree]:
    """`optimizer.update`, or an error that says what an optimiser can count on."""
    message = (
        "This optimiser cannot train here: {}. It gets one gradient of plain parameters, and the "
        "keywords value, grad and value_fn. Use one that needs no more, such as optax.adam."
    )
    try:
        update = optax.with_extra_args_support(optimizer).update
        updates, state = update(direction, state, params, **extra)
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise ValueError(message.format(str(error).rstrip("."))) from error
    if _shapes(updates) != _shapes(params):
        raise ValueError(message.format("its updates have other shapes than the parameters"))
    return updates, state


def _state_axes(optimizer: Optimizer, params: PyTree) -> tuple[PyTree, dict[str, Any]] | None:
    """Each array's particle axis or None, and its shape. None for a search along all particles."""
    one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), params)
    own, names = jax.eval_shape(optimizer.init, one), tuple(named_leaves(one))
    axes = map_named(lambda name, a: 0 if name.endswith(names) or is_key(a) else None, own)

    def search(_: PyTree) -> jax.Array:
        raise _LineSearch

    def trial(axes: PyTree, params: PyTree) -> PyTree:
        state = _init_each(optimizer, axes, params)
        if _count(params) > 1:
            extra = {"value": jnp.zeros(()), "grad": params, "value_fn": search}
            _update_each(optimizer, axes, params, state, params, **extra)
        return state

    try:
        try:
            state = jax.eval_shape(functools.partial(trial, axes), params)
        except ValueError:  # From vmap: one of the other arrays differs between particles too.
            axes = jax.tree.map(lambda _: 0, own)
            state = jax.eval_shape(functools.partial(trial, axes), params)
    except _LineSearch:
        return None
    return axes, _shapes(state)


def _init_each(optimizer: Optimizer, axes: PyTree, params: PyTree) -> PyTree:
    def init(params: PyTree, index: jax.Array) -> PyTree:
        state = optimizer.init(params)
        return jax.tree.map(lambda a: jax.random.fold_in(a, index) if is_key(a) else a, state)

    return _each(init, (0, 0), axes, params, jnp.arange(_count(params)))


def _update_each(
    optimizer: Optimizer, axes: PyTree, *inputs: PyTree, **extra: Any
) -> tuple[PyTree, PyTree]:
    def value_fn(one: PyTree) -> jax.Array:
        return extra["value_fn"](jax.tree.map(lambda a: a[None], one))

    def update(grad: PyTree, *rest: PyTree) -> tuple[PyTree, PyTree]:
        return checked_update(optimizer, *rest, value=value, grad=grad, value_fn=value_fn)

    # A plateau is that of all particles. A step's length, as Polyak's, follows from one's share.
    together = _parts(inputs[1], ReduceLROnPlateauState)
    value = extra["value"] / (1 if together else _count(inputs[0]))
    return _each(update, (0, 0, axes, 0), (0, axes), extra["grad"], *inputs)


def _each(function: Callable[..., PyTree], ins: PyTree, outs: PyTree, *arguments: PyTree) -> PyTree:
    """`jax.vmap`, but a plain call for one particle, so that a branch stays a branch."""
    if _count(arguments[0]) > 1:
        return jax.vmap(function, ins, outs)(*arguments)

    def where(axes: PyTree, change: Callable[[Any], Any], tree: PyTree) -> PyTree:
        def of_part(axis: int | None, part: PyTree) -> PyTree:
            return part if axis is None else jax.tree.map(change, part)

        return jax.tree.map(of_part, axes, tree, is_leaf=lambda axis: axis is None)

    result = function(*where(ins, lambda a: a[0], arguments))
    return where(outs, lambda a: jnp.expand_dims(a, 0), result)


def _mixed(state: PyTree, params: PyTree, mix: Callable[..., jax.Array]) -> PyTree:
    """`mix(params, z, b1)` for those parameters that a schedule-free optimiser trains."""

    def is_masked(z: Any) -> bool:
        return isinstance(z, optax.MaskedNode)

    def of_leaf(b1: jax.Array, z: Any, a: PyTree) -> PyTree:
        return a if is_masked(z) else mix(a, z, jnp.ravel(b1)[0]).astype(a.dtype)

    for own in _parts(state, ScheduleFreeState) if isinstance(state, Averaging) else []:
        params = jax.tree.map(functools.partial(of_leaf, own.b1), own.z, params, is_leaf=is_masked)
    return params


def _parts(state: PyTree, kind: type) -> list[Any]:
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _count(tree: PyTree) -> int:
    return len(jax.tree.leaves(tree)[0])


def _shapes(tree: PyTree) -> dict[str, Any]:
    return {name: jnp.shape(leaf) for name, leaf in named_leaves(tree).items()}
