"""A transformer over one task's rows, in which only the context is attended to."""

import jax
import jax.numpy as jnp

from pacjax.core.learner import PyTree
from pacjax.networks.mlp import dense
from pacjax.networks.noise import normal_like


def init_layers(
    key: jax.Array, features: int, targets: int, width: int, outputs: int, count: int
) -> PyTree:
    """The parameters. What adds to a row's state starts small, so that states start as inputs."""

    def layer(fan_in: int, fan_out: int, gain: float = 1.0) -> PyTree:
        kernel = jnp.full((fan_in, fan_out), gain / fan_in**0.5)
        return {"kernel": kernel, "bias": jnp.zeros(fan_out)}

    shapes = {"query": (width, width), "memory": (width, 2 * width), "expand": (width, 2 * width)}
    block = {name: layer(*shape) for name, shape in shapes.items()}
    block |= {"mix": layer(width, width, 0.3), "contract": layer(width, width, 0.3)}
    stds = {
        "inputs": layer(features, width),
        "targets": layer(targets, 2 * width, 0.5),
        "blocks": [block | {"blank": jnp.zeros((1, 2 * width))}] * count,
        "head": layer(width, outputs, 0.1),
    }
    return jax.tree.map(jnp.multiply, stds, normal_like(key, stds))


def remember(
    params: PyTree, features: jax.Array, y: jax.Array, real: jax.Array, num_heads: int
) -> PyTree:
    """Each layer's keys and values, after a blank row that lets attention count the others."""
    gains, shifts = jnp.split(dense(params["targets"], y), 2, axis=1)
    states = dense(params["inputs"], features) * (1 + gains) + shifts
    real, layers = jnp.concatenate([jnp.ones(1, bool), real]), []
    for block in params["blocks"]:
        layers.append(jnp.concatenate([block["blank"], dense(block["memory"], _limited(states))]))
        states = _block(block, states, layers[-1], real, num_heads)
    return {"layers": layers, "real": real}


def attend_to(params: PyTree, memory: PyTree, features: jax.Array, num_heads: int) -> jax.Array:
    """The last states of new rows."""
    states = dense(params["inputs"], features)
    for block, layer in zip(params["blocks"], memory["layers"], strict=True):
        states = _block(block, states, layer, memory["real"], num_heads)
    return _limited(states)


def _block(
    block: PyTree, states: jax.Array, memory: jax.Array, real: jax.Array, num_heads: int
) -> jax.Array:
    """Attention and a gated feed-forward layer, whose products suit a regression's sums."""
    width = states.shape[1]
    queries, keys, values = (
        part.reshape(part.shape[0], num_heads, width // num_heads)
        for part in (dense(block["query"], _limited(states)), *jnp.split(memory, 2, axis=1))
    )
    scores = jnp.einsum("qhd,khd->hqk", queries, keys) * (num_heads / width) ** 0.5
    mixed = jnp.einsum("hqk,khd->qhd", jax.nn.softmax(jnp.where(real, scores, -1e9)), values)
    states = states + dense(block["mix"], mixed.reshape(states.shape))
    gates, inner = jnp.split(dense(block["expand"], _limited(states)), 2, axis=1)
    return states + dense(block["contract"], jax.nn.silu(gates) * inner)


def _limited(states: jax.Array) -> jax.Array:
    """In place of a layer norm: it shrinks large states only, so that a target keeps its size."""
    return states * jax.lax.rsqrt(1 + jnp.mean(states**2, axis=1, keepdims=True))
