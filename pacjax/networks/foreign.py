"""Users' flax modules and functions, each as weights, fixed state and one way to call it."""

import functools
import inspect
import operator
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.learner import PyTree
from pacjax.data.devices import is_key, off_mesh
from pacjax.data.inputs import AnyInputs

BATCH_STATISTICS_CURE = (
    "Use LayerNorm or GroupNorm in place of statistics of the batch, or let BatchNorm use its "
    "running averages."
)
_CHANGES_STATE = (
    "The network changes its own state when it is called, and tasks would share that. "
    + BATCH_STATISTICS_CURE
)
# The usual names for the mode, with their values in training.
_MODES = {"train": True, "training": True, "deterministic": False}


class Foreign(NamedTuple):
    """A user's network.

    Attributes:
        init: `(key, x, outputs) -> params`.
        call: `(params, state, x, key) -> outputs`, in training mode if there is a key.
        state: The arrays that it holds besides its weights, as it was given them.
    """

    init: Callable[[jax.Array, AnyInputs, int], PyTree]
    call: Callable[[PyTree, PyTree, AnyInputs, jax.Array | None], jax.Array]
    state: PyTree


def from_pair(init: Callable[..., PyTree], apply: Callable[..., Any], dropout: bool) -> Foreign:
    """With `dropout`, `apply` takes a key or None as its third argument."""
    return Foreign(
        lambda key, x, outputs: init(key, x),
        lambda params, state, x, key: apply(params, x, key) if dropout else apply(params, x),
        {},
    )


def from_linen(module: nn.Module, variables: PyTree = None) -> Foreign:
    """Collections that `variables` does not bring stay as the module's `init` makes them."""
    is_open = getattr(module, "outputs", 0) is None
    if variables is not None and "params" not in variables:
        raise ValueError(
            f"`variables` has the keys {list(variables)}. Pass all that module.init returns, such "
            "as {'params': ..., 'batch_stats': ...}."
        )
    given = off_mesh(flax.core.unfreeze(variables or {}))
    weights = given.pop("params", None)

    # Flax refuses a mode that is both a field and an argument, so such a field alone carries it.
    fields: dict[str, Any] = {k: v for k, v in _MODES.items() if type(vars(module).get(k)) is bool}
    evaluation, training = (_mode(module, training=on, stated=fields) for on in (False, True))

    def create(sized: nn.Module, key: jax.Array, x: AnyInputs) -> PyTree:
        return sized.init(key, x, **evaluation)

    def init(key: jax.Array, x: AnyInputs, outputs: int) -> PyTree:
        if weights is not None:
            return jax.tree.map(jnp.asarray, weights)
        return create(module.clone(outputs=outputs) if is_open else module, key, x).get(
            "params", {}
        )

    def call(params: PyTree, state: PyTree, x: AnyInputs, key: jax.Array | None) -> Any:
        sized = module.clone(outputs=params["head"]["bias"].shape[-1]) if is_open else module
        row = jax.tree.map(lambda a: jnp.zeros((1, *a.shape[1:]), a.dtype), x)
        start = functools.partial(create, sized, jax.random.key(0), row)
        lacking = jax.eval_shape(start).keys() - {"params", "intermediates", *state}
        made = {name: part for name, part in start().items() if name in lacking} if lacking else {}
        everything = {**made, **state, "params": params}
        try:
            if key is None:
                return sized.apply(everything, x, **evaluation)
            sized = sized.clone(**fields)
            with nn.intercept_methods(_with_running_averages):
                return sized.apply(everything, x, rngs={"dropout": key}, **training)
        except flax.errors.ModifyScopeVariableError as error:
            raise ValueError(_CHANGES_STATE) from error

    return Foreign(init, call, given)


def from_nnx(network: Any) -> Foreign:
    """From a module, or from a function that builds one."""
    refusal = TypeError(
        f"{network!r} is not a network. Pass pacjax.networks.MLP(), a flax Linen or NNX "
        "module, a function from nnx.Rngs to an NNX module, or a pair (init, apply)."
    )
    if not callable(network) or (isinstance(network, type) and issubclass(network, nn.Module)):
        raise refusal
    # Imported this late because it takes a fifth of a second, and breaks on new releases of JAX.
    from flax import nnx

    is_built = isinstance(network, nnx.Module)
    module = network if is_built else network(nnx.Rngs(jax.random.key(0)))
    if not isinstance(module, nnx.Module):
        raise refusal
    module = nnx.clone(module)
    module.eval()
    graph, _, *parts = nnx.split(module, nnx.Param, (nnx.RngState, nnx.Intermediate), ...)
    streams, given = (off_mesh(nnx.to_pure_dict(part)) for part in parts)
    module.set_attributes(deterministic=False, raise_if_not_found=False)
    for _, layer in nnx.iter_graph(module):
        if isinstance(layer, nnx.BatchNorm):
            object.__setattr__(layer, "__class__", _on_running_averages(type(layer)))
    training_graph = nnx.graphdef(module)
    rngs = inspect.signature(module.__call__).parameters.get("rngs")

    def init(key: jax.Array, x: AnyInputs, outputs: int) -> PyTree:
        if is_built:
            return jax.tree.map(
                jnp.asarray, off_mesh(nnx.to_pure_dict(nnx.state(network, nnx.Param)))
            )
        return nnx.to_pure_dict(nnx.state(network(nnx.Rngs(key)), nnx.Param))

    def call(params: PyTree, state: PyTree, x: AnyInputs, key: jax.Array | None) -> jax.Array:
        keywords = _mode(module, training=key is not None)
        # Where `rngs` is optional, having it may be what turns the noise on.
        if rngs is not None and (key is not None or rngs.default is rngs.empty):
            keywords["rngs"] = nnx.Rngs(jax.random.key(0) if key is None else key)
        if key is None:
            return nnx.merge(graph, params, streams, state, copy=True)(x, **keywords)
        model = nnx.merge(training_graph, params, _reseeded(streams, key), state, copy=True)
        before = jax.tree.leaves(nnx.state(model, nnx.BatchStat))
        outputs = model(x, **keywords)
        if any(map(operator.is_not, before, jax.tree.leaves(nnx.state(model, nnx.BatchStat)))):
            raise ValueError(_CHANGES_STATE)
        return outputs

    return Foreign(init, call, given)


def _mode(module: Any, *, training: bool, stated: Container[str] = ()) -> dict[str, Any]:
    """The keywords for the mode that `__call__` has, but for optional ones that are `stated`."""
    return {
        name: _MODES[name] == training
        for name, known in inspect.signature(module.__call__).parameters.items()
        if name in _MODES and (name not in stated or known.default is known.empty)
    }


@functools.cache
def _on_running_averages(kind: Any) -> type:
    """A kind of NNX BatchNorm that stays frozen, whatever mode its caller asks for."""
    signature = inspect.signature(kind.__call__)

    def call(*args: Any, **kwargs: Any) -> jax.Array:
        bound = signature.bind(*args, **kwargs)
        bound.arguments["use_running_average"] = True
        return kind.__call__(*bound.args, **bound.kwargs)

    return type(kind.__name__, (kind,), {"__call__": call})


def _with_running_averages(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Keeps BatchNorm frozen while the rest of a Linen module is in training mode."""
    layer = context.module
    if not isinstance(layer, nn.BatchNorm) or context.method_name != "__call__":
        return method(*args, **kwargs)
    if layer.use_running_average is None:
        return method(args[0], **{**kwargs, "use_running_average": True})
    if layer.use_running_average:
        return method(*args, **kwargs)
    return layer.clone(parent=layer.scope, use_running_average=True)(*args, **kwargs)


def _reseeded(streams: PyTree, key: jax.Array) -> PyTree:
    """NNX's random streams, each with keys of its own from `key`."""

    def of_leaf(index: int, leaf: Any) -> Any:
        if not is_key(leaf):
            return np.zeros_like(leaf)
        return jax.random.split(jax.random.fold_in(key, index), leaf.shape)

    leaves, structure = jax.tree.flatten(streams)
    return jax.tree.unflatten(structure, [of_leaf(i, leaf) for i, leaf in enumerate(leaves)])
