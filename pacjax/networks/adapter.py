"""One calling convention for networks: ours, flax Linen and NNX, and plain functions."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.core.learner import PyTree
from pacjax.data.naming import stored_as
from pacjax.networks.bert import Bert
from pacjax.networks.conv import Conv4
from pacjax.networks.mlp import MLP
from pacjax.networks.noise import normal_like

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
    """

    init: Callable[[jax.Array, jax.Array, int], PyTree]
    apply: Callable[[PyTree, jax.Array], jax.Array]
    body: Callable[[PyTree, jax.Array], jax.Array] | None = None
    noisy: Callable[[jax.Array, PyTree, PyTree, jax.Array], jax.Array] | None = None
    raw_inputs: bool = False
    staged: Callable[[PyTree, PyTree, jax.Array], Callable[[PyTree], jax.Array]] | None = None


def as_network(network: AnyNetwork) -> Network:
    """Wrap a network for the learners. One whose rows influence each other is refused at `init`.

    Args:
        network: One of these, or a `Network`, which is taken on trust.
            A Linen module. One with `outputs=None` and a layer named `head` is sized to fit.
            A function from `nnx.Rngs` to an NNX module, which runs in evaluation mode.
            An NNX module, such as a pretrained one. Every particle starts at its weights.
            A pair `init(key, x) -> params` and `apply(params, x) -> [rows, outputs]`.
    """
    if isinstance(network, Network):
        return network
    if type(network) in (MLP, Conv4):
        noisy = getattr(network, "noisy", None)
        return _from_linen(network)._replace(body=network.body, noisy=noisy)
    if type(network) is Bert:
        return _from_linen(network)._replace(
            body=network.body, raw_inputs=not network.is_frozen, staged=network.staged
        )
    if isinstance(network, nn.Module):
        return _checked(_from_linen(network))
    if isinstance(network, tuple) and len(network) == 2 and all(map(callable, network)):
        init, apply = network
        return _checked(Network(lambda key, x, outputs: init(key, x), apply))
    return _checked(_from_nnx(network))


def init_sized(network: Network, key: jax.Array, x: jax.Array, outputs: int) -> PyTree:
    """Initialise a network, refusing one whose output width is not `outputs`."""
    params = network.init(key, x, outputs)
    shape = jax.eval_shape(network.apply, params, x).shape
    if shape != (len(x), outputs):
        raise ValueError(
            f"The network gives each row an output of shape {shape[1:]}, but the targets need "
            f"({outputs},). Change its last layer."
        )
    return params


def _from_linen(module: nn.Module) -> Network:
    is_open = getattr(module, "outputs", 0) is None

    def init(key: jax.Array, x: jax.Array, outputs: int) -> PyTree:
        variables = (module.clone(outputs=outputs) if is_open else module).init(key, x)
        if state := sorted(set(variables) - {"params"}):
            raise ValueError(
                f"The network keeps {state[0]!r} beside its parameters, which tasks would share. "
                "Use LayerNorm or GroupNorm in place of BatchNorm, or pass an (init, apply) pair "
                "that closes over fixed statistics."
            )
        return variables.get("params", {})

    def apply(params: PyTree, x: jax.Array) -> PyTree:
        sized = module.clone(outputs=params["head"]["bias"].shape[-1]) if is_open else module
        return sized.apply({"params": params}, x)

    return Network(init, apply)


def _from_nnx(network: Any) -> Network:
    refusal = TypeError(
        f"{network!r} is not a network. Pass pacjax.networks.MLP(), a flax Linen or NNX "
        "module, a function from nnx.Rngs to an NNX module, or a pair (init, apply)."
    )
    if not callable(network) or (isinstance(network, type) and issubclass(network, nn.Module)):
        raise refusal
    # Imported this late because it takes a fifth of a second, and breaks on new releases of JAX.
    from flax import nnx

    def make(key: jax.Array) -> Any:
        return network if isinstance(network, nnx.Module) else network(nnx.Rngs(key))

    module = make(jax.random.key(0))
    if not isinstance(module, nnx.Module):
        raise refusal
    module = nnx.clone(module)
    module.eval()
    graph, _, *fixed = nnx.split(module, nnx.Param, ...)
    return Network(
        lambda key, x, outputs: nnx.to_pure_dict(nnx.state(make(key), nnx.Param)),
        lambda params, x: nnx.merge(graph, params, *fixed, copy=True)(x),
    )


def _checked(network: Network) -> Network:
    """A user's network, probed at `init`, and with a vector of outputs as one column."""

    def init(key: jax.Array, x: jax.Array, outputs: int) -> PyTree:
        _require_independent_rows(network, x.shape[1:], outputs)
        return network.init(key, x, outputs)

    def apply(params: PyTree, x: jax.Array) -> jax.Array:
        result = network.apply(params, x)
        return result[:, None] if result.ndim == 1 else result

    return Network(init, apply)


def _require_independent_rows(network: Network, row_shape: tuple[int, ...], outputs: int) -> None:
    def first_row_in_two_batches() -> jax.Array:
        key = jax.random.key(0)
        params = network.init(key, jnp.zeros((1, *row_shape)), outputs)
        # Noise on the weights, or a last layer that starts at zero would hide everything.
        x, noise = normal_like(key, (jnp.zeros((5, *row_shape)), params))
        params = optax.tree.add_scale(params, 0.01, noise)
        batches = x[np.array([[0, 1, 2], [0, 3, 4]])]
        return jax.lax.map(lambda rows: network.apply(params, rows)[0], batches)

    # Compiled apart, so that it gives values also while the caller is being traced.
    one, other = np.asarray(jax.jit(first_row_in_two_batches).lower().compile()())
    if np.abs(one - other).max() > 1e-4 * np.abs(one).max():
        raise ValueError(
            "The network's output for one row depends on the other rows, so padding and other "
            "queries would change a prediction. Use LayerNorm or GroupNorm in place of statistics "
            "of the batch."
        )
