"""A transformer's layers as functions of `[rows, length, width]` states."""

import functools

import jax
import jax.numpy as jnp

from pacjax.core.learner import PyTree
from pacjax.networks.mlp import dense


@functools.partial(jax.jit, static_argnames=("num_heads", "epsilon"))
def text_layer(
    params: PyTree, states: jax.Array, real: jax.Array, *, num_heads: int, epsilon: float
) -> jax.Array:
    """Self-attention to the `real` tokens and a feed-forward block, each added and normalised."""
    states = states + _attention(params, states, real, num_heads)
    states = normalize(params["mix_norm"], states, epsilon)
    return normalize(params["contract_norm"], states + _feed_forward(params, states), epsilon)


@functools.partial(jax.jit, static_argnames=("num_heads", "epsilon", "kept"))
def image_layer(
    params: PyTree, states: jax.Array, *, num_heads: int, epsilon: float, kept: int | None = None
) -> jax.Array:
    """The same two blocks, each on normalised inputs and times any gain that `params` have for it.

    Only the first `kept` tokens' states are computed.
    """
    normal = normalize(params["mix_norm"], states, epsilon)
    mixed = _attention(params, normal, None, num_heads, kept)
    states = states[:, :kept] + params.get("mix_gain", 1) * mixed
    normal = normalize(params["contract_norm"], states, epsilon)
    return states + params.get("contract_gain", 1) * _feed_forward(params, normal)


def normalize(params: PyTree, x: jax.Array, epsilon: float) -> jax.Array:
    """Layer normalisation."""
    return standardize(x, epsilon) * params["scale"] + params["bias"]


def standardize(x: jax.Array, epsilon: float) -> jax.Array:
    """Layer normalisation without its scale and bias."""
    x = x - x.mean(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt((x**2).mean(axis=-1, keepdims=True) + epsilon)


def array(*shape: int) -> jax.ShapeDtypeStruct:
    """The shape and type of a pretrained array."""
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def norm_shapes(width: int) -> PyTree:
    """Those of a layer norm's parameters."""
    return {"scale": array(width), "bias": array(width)}


def dense_shapes(inputs: int, outputs: int) -> PyTree:
    """Those of an affine layer's."""
    return {"kernel": array(inputs, outputs), "bias": array(outputs)}


def layer_shapes(width: int, inner_width: int) -> PyTree:
    """Those of a whole layer's, without gains."""
    return {
        "attend": dense_shapes(width, 3 * width),
        "mix": dense_shapes(width, width),
        "mix_norm": norm_shapes(width),
        "expand": dense_shapes(width, inner_width),
        "contract": dense_shapes(inner_width, width),
        "contract_norm": norm_shapes(width),
    }


def _attention(
    params: PyTree,
    states: jax.Array,
    real: jax.Array | None,
    num_heads: int,
    kept: int | None = None,
) -> jax.Array:
    rows, length, width = states.shape
    roles = _on_tokens(params["attend"], states).reshape(rows, length, 3, num_heads, -1)
    query, key, value = roles.transpose(2, 0, 3, 1, 4)
    scores = query[:, :, :kept] @ key.mT * query.shape[-1] ** -0.5
    if real is not None:
        scores = jnp.where(real[:, None, None], scores, -1e9)
    mixed = (jax.nn.softmax(scores) @ value).transpose(0, 2, 1, 3)
    return _on_tokens(params["mix"], mixed.reshape(rows, -1, width))


def _feed_forward(params: PyTree, states: jax.Array) -> jax.Array:
    inner = _on_tokens(params["expand"], states)
    return _on_tokens(params["contract"], inner * (1 + jax.lax.erf(inner * 2**-0.5)) / 2)


def _on_tokens(layer: PyTree, x: jax.Array) -> jax.Array:
    return dense(layer, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)
