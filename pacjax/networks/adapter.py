"""One calling convention for networks: ours, flax Linen and NNX, and plain functions."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.core.learner import PyTree
from pacjax.core.needs import Needs
from pacjax.data.inputs import AnyInputs, Supplied, count_rows, map_inputs, row_dtype, take_rows
from pacjax.data.naming import stored_as
from pacjax.networks.bert import Bert
from pacjax.networks.conv import Conv4
from pacjax.networks.foreign import BATCH_STATISTICS_CURE, Foreign, from_linen, from_nnx, from_pair
from pacjax.networks.mlp import MLP
from pacjax.networks.noise import normal_like
from pacjax.networks.vit import Vit

# Whatever `as_network` takes.
AnyNetwork: TypeAlias = Any


@stored_as("Network")
class Network(NamedTuple):
    """A network as pure functions. No row's output may depend on another row.

    Attributes:
        init: `(key, x, outputs) -> params`, for example rows `x` and the wanted output width.
        apply: `(params, x) -> [rows, outputs]`.
        body: Optional `(params, x) -> features`, if the output is `features @ kernel + bias` with
            those of `params["head"]`. Adapting the head alone then computes them only once.
        noisy: Optional `(key, mean, variance, x) -> [rows, outputs]`; see `MLP.noisy`.
        raw_inputs: Whether standardising would ruin its inputs, as it would token ids.
        staged: Optional `(params, part, x) ->` `body` as a function of the parameters, of which
            only those in `part` will change. Work that they do not affect is done once.
        needs: Its fixed state and whether it has dropout, which `as_network` fills in.
    """

    init: Callable[[jax.Array, jax.Array, int], PyTree]
    apply: Callable[[PyTree, jax.Array], jax.Array]
    body: Callable[[PyTree, jax.Array], jax.Array] | None = None
    noisy: Callable[[jax.Array, PyTree, PyTree, jax.Array], jax.Array] | None = None
    raw_inputs: bool = False
    staged: Callable[[PyTree, PyTree, jax.Array], Callable[[PyTree], jax.Array]] | None = None
    needs: Needs | None = None


def as_network(network: AnyNetwork, *, dropout: bool = False, variables: PyTree = None) -> Network:
    """Wrap a network for the learners. One whose rows influence each other is refused at `init`.

    State other than weights, such as batch statistics, stays fixed and is saved with the model. If
    a flax module's `__call__` has `train`, `training` or `deterministic`, it is told the mode.

    Args:
        network: One of these, or a `Network`, which is taken on trust.
            A Linen module. One with `outputs=None` and a layer named `head` is sized to fit.
            A function from `nnx.Rngs` to an NNX module.
            An NNX module, such as a pretrained one. Every particle starts at its weights.
            A pair `init(key, x) -> params` and `apply(params, x) -> [rows, outputs]`.
        dropout: Meta-train in training mode, with a key for each row and step. `adapt` and
            `predict` always use evaluation mode. A pair's `apply` then gets a third argument: a
            key, or None.
        variables: A Linen module's trained variables. Every particle starts at their "params".

    Returns:
        A `Network`, which every base learner takes.

    >>> import flax.linen as nn
    >>> class Net(nn.Module):
    ...     @nn.compact
    ...     def __call__(self, x, train):
    ...         return nn.Dense(1)(nn.Dropout(0.1, deterministic=not train)(x))
    >>> as_network(Net(), dropout=True).needs.dropout
    True
    """
    if variables is not None and not isinstance(network, nn.Module):
        raise TypeError(f"`variables` is for a Linen module, not a {type(network).__name__}.")
    if isinstance(network, Network) or type(network) in (MLP, Conv4, Bert, Vit):
        if dropout or variables is not None:
            raise ValueError(
                f"A {type(network).__name__} takes neither `dropout` nor `variables`. They are for "
                "a module of your own."
            )
        return network if isinstance(network, Network) else _from_stock(network)
    if isinstance(network, nn.Module):
        return _checked(from_linen(network, variables), dropout)
    if isinstance(network, tuple) and len(network) == 2 and all(map(callable, network)):
        return _checked(from_pair(*network, dropout), dropout)
    return _checked(from_nnx(network), dropout)


def init_sized(network: Network, key: jax.Array, x: jax.Array, outputs: int) -> PyTree:
    """Initialise a network, refusing one whose output width is not `outputs`."""
    params = network.init(key, x, outputs)
    shape = jax.eval_shape(network.apply, params, x).shape
    if shape != (count_rows(x), outputs):
        raise ValueError(
            f"The network gives each row an output of shape {shape[1:]}, but the targets need "
            f"({outputs},). Change its last layer."
        )
    return params


def _from_stock(module: Any) -> Network:
    def sized(outputs: int) -> nn.Module:
        return module.clone(outputs=outputs) if module.outputs is None else module

    def apply(params: PyTree, x: jax.Array) -> PyTree:
        return sized(params["head"]["bias"].shape[-1]).apply({"params": params}, x)

    def init(key: jax.Array, x: AnyInputs, outputs: int) -> PyTree:
        if isinstance(x, dict) and type(module) is not MLP:
            raise ValueError(
                f"{type(module).__name__} takes one array, and the inputs are a dict. Call it on "
                "one entry, from a module of your own."
            )
        return sized(outputs).init(key, x)["params"]

    network = Network(init, apply)
    if type(module) in (Bert, Vit):
        return network._replace(
            body=module.body, raw_inputs=not module.is_frozen, staged=module.staged
        )
    return network._replace(body=module.body, noisy=getattr(module, "noisy", None))


def _checked(foreign: Foreign, dropout: bool) -> Network:
    """A user's network, probed at `init`, and with a vector of outputs as one column."""

    def init(key: jax.Array, x: AnyInputs, outputs: int) -> PyTree:
        _require_independent_rows(Network(foreign.init, apply), x, outputs)
        params = foreign.init(key, x, outputs)
        if dropout:
            _warn_unless_random(foreign, params, x)
        return params

    def apply(params: PyTree, x: AnyInputs) -> jax.Array:
        given = x if isinstance(x, Supplied) else Supplied(x, None, foreign.state)

        def of_row(row: AnyInputs, key: jax.Array) -> jax.Array:
            return foreign.call(params, given.state, take_rows(row, None), key)[0]

        if dropout and given.keys is not None:
            # Row by row, so that a row's mask depends on neither the padding nor its place.
            result = jax.vmap(of_row)(given.x, given.keys)
        else:
            result = foreign.call(params, given.state, given.x, None)
        return result[:, None] if result.ndim == 1 else result

    is_needy = dropout or jax.tree.leaves(foreign.state)
    return Network(init, apply, needs=Needs(foreign.state, dropout) if is_needy else None)


def _require_independent_rows(network: Network, example: AnyInputs, outputs: int) -> None:
    def first_row_in_two_batches() -> jax.Array:
        key = jax.random.key(0)
        zeros = map_inputs(lambda a: jnp.zeros((5, *a.shape[1:]), row_dtype(a)), example)
        params = network.init(key, take_rows(zeros, slice(1)), outputs)
        # Noise on the weights, or a last layer that starts at zero would hide everything.
        x, noise = normal_like(key, (optax.tree.cast(zeros, float), params))
        x = map_inputs(_of_type, x, zeros)
        params = optax.tree.add_scale(params, 0.01, noise)
        batches = take_rows(x, np.array([[0, 1, 2], [0, 3, 4]]))
        return jax.lax.map(lambda rows: network.apply(params, rows)[0], batches)

    # Compiled apart, so that it gives values also while the caller is being traced.
    one, other = np.asarray(jax.jit(first_row_in_two_batches).lower().compile()())
    if np.abs(one - other).max() > 1e-4 * np.abs(one).max():
        raise ValueError(
            "The network's output for one row depends on the other rows, so padding and other "
            f"queries would change a prediction. {BATCH_STATISTICS_CURE}"
        )


def _warn_unless_random(foreign: Foreign, params: PyTree, x: AnyInputs) -> None:
    """It is no error, since a search over rates may include zero."""
    program = jax.make_jaxpr(foreign.call)(params, foreign.state, x, jax.random.key(0))
    if "random_bits" not in str(program):
        warnings.warn(
            "`dropout=True` has no effect, since the network draws nothing at random in training "
            "mode. Unless its rate is zero, name its mode `train`, `training` or `deterministic`.",
            stacklevel=2,
        )


def _of_type(noise: jax.Array, like: jax.Array) -> jax.Array:
    """Whole numbers may be ids, of which 0 and 1 are sure to be valid."""
    return (noise if jnp.issubdtype(like.dtype, jnp.floating) else noise > 0).astype(like.dtype)
