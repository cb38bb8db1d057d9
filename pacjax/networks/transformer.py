"""BERT's layers as functions. `segments` is 1 or 2 for a token's text of a pair, 0 on padding."""

import functools

import jax
import jax.numpy as jnp

from pacjax.core.learner import PyTree
from pacjax.networks.mlp import dense


@functools.partial(jax.jit, static_argnames="epsilon")
def embed(params: PyTree, ids: jax.Array, segments: jax.Array, *, epsilon: float) -> jax.Array:
    """`[rows, length, width]` states, from `[rows, length]` tokens."""
    states = params["token"][ids] + params["segment"][jnp.maximum(segments - 1, 0)]
    return _normalize(params["norm"], states + params["position"][: ids.shape[1]], epsilon)


@functools.partial(jax.jit, static_argnames=("num_heads", "epsilon"))
def layer(
    params: PyTree, states: jax.Array, segments: jax.Array, *, num_heads: int, epsilon: float
) -> jax.Array:
    """Self-attention and a feed-forward block, each added to its input and then normalised."""
    rows, length, width = states.shape
    states = states.reshape(-1, width)
    roles = dense(params["attend"], states).reshape(rows, length, 3, num_heads, -1)
    query, key, value = roles.transpose(2, 0, 3, 1, 4)
    scores = query @ key.mT * query.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(segments[:, None, None] > 0, scores, -1e9))
    mixed = (weights @ value).transpose(0, 2, 1, 3).reshape(-1, width)
    states = _normalize(params["mix_norm"], states + dense(params["mix"], mixed), epsilon)
    inner = dense(params["expand"], states)
    inner = inner * (1 + jax.lax.erf(inner * 2**-0.5)) / 2
    states = _normalize(params["contract_norm"], states + dense(params["contract"], inner), epsilon)
    return states.reshape(rows, length, width)


@functools.partial(jax.jit, static_argnames="pooling")
def pool(states: jax.Array, segments: jax.Array, *, pooling: str) -> jax.Array:
    """One vector for each row; see `Bert`."""
    if pooling == "cls":
        return states[:, 0]
    lowest = segments.max(axis=1, keepdims=True) if pooling == "last_text" else 1
    chosen = (segments >= lowest)[..., None]
    return jnp.where(chosen, states, 0).sum(axis=1) / jnp.maximum(chosen.sum(axis=1), 1)


def shapes(name: str, width: int, inner_width: int, num_tokens: int, max_length: int) -> PyTree:
    """Those of the "embeddings", or else of a layer's parameters."""

    def array(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    def affine(inputs: int, outputs: int) -> PyTree:
        return {"kernel": array(inputs, outputs), "bias": array(outputs)}

    norm = {"scale": array(width), "bias": array(width)}
    if name == "embeddings":
        counts = {"token": num_tokens, "position": max_length, "segment": 2}
        return {table: array(count, width) for table, count in counts.items()} | {"norm": norm}
    return {
        "attend": affine(width, 3 * width),
        "mix": affine(width, width),
        "mix_norm": norm,
        "expand": affine(width, inner_width),
        "contract": affine(inner_width, width),
        "contract_norm": norm,
    }


def _normalize(params: PyTree, x: jax.Array, epsilon: float) -> jax.Array:
    x = x - x.mean(axis=-1, keepdims=True)
    x = x * jax.lax.rsqrt((x**2).mean(axis=-1, keepdims=True) + epsilon)
    return x * params["scale"] + params["bias"]
