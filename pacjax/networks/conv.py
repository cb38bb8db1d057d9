"""The four-block convolutional network of few-shot image classification."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from pacjax import xla
from pacjax.core.learner import PyTree
from pacjax.data.naming import stored_as
from pacjax.networks.mlp import dense
from pacjax.networks.noise import normal_like

_BLOCKS = [f"block_{i}" for i in range(4)]
_STEPS = (-1, 0, 1)


@stored_as("Conv4")
class Conv4(nn.Module):
    """Four blocks of 3x3 convolution, normalisation, ReLU and 2x2 max pooling, then a `head`.

    Rows are `[height, width, channels]` images of 16 pixels a side or more. Each image is
    normalised by its own statistics, where the published network uses the batch's: those let one
    query's prediction depend on the others, which no certificate covers.

    Attributes:
        filters: The channels of every block.
        outputs: The width of the head. By default the learner sets it from the data.
        groups: The groups of channels that are normalised together, or None for no normalisation.
    """

    filters: int = 64
    outputs: int | None = None
    groups: int | None = 4

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        _require_images(x)
        if self.groups is not None and (self.groups < 1 or self.filters % self.groups):
            raise ValueError(
                f"groups={self.groups} must divide filters={self.filters}. Change one."
            )
        if self.outputs is None:
            raise ValueError("A Conv4 used outside a learner needs its width: Conv4(outputs=...).")
        initial = (
            self._draw(self.make_rng("params"), x, self.outputs) if self.is_initializing() else {}
        )
        params = {
            name: self.variable("params", name, lambda name=name: initial[name]).value
            for name in [*_BLOCKS, "head"]
        }
        return dense(params["head"], self.body(params, x))

    @nn.nowrap
    def body(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The features that enter the head."""
        return jax.lax.collapse(self.feature_maps(params, x), 1)

    @nn.nowrap
    def feature_maps(self, params: PyTree, x: jax.Array, num_blocks: int = 4) -> jax.Array:
        """`[rows, height, width, filters]` after the first blocks, each of which halves a side."""
        if num_blocks not in range(len(_BLOCKS) + 1):
            raise ValueError(f"num_blocks={num_blocks!r}, but Conv4 has four. Pass 0 to 4.")
        _require_images(x)
        for name in _BLOCKS[:num_blocks]:
            block = params[name]
            full = convolve(x, block["kernel"])
            # All that follows commutes with the maximum, and after it is a quarter of the work.
            x = _max_pool(full)
            if self.groups is not None:
                mean, variance = _moments(full, self.groups)
                x = (x - mean) * (jax.lax.rsqrt(variance + 1e-5) * jnp.exp(block["log_scale"]))
            x = nn.relu(x + block["bias"])
        return x

    @nn.nowrap
    def _draw(self, key: jax.Array, x: jax.Array, outputs: int) -> PyTree:
        _, height, width, channels = x.shape
        shapes = [(3, 3, fan_in, self.filters) for fan_in in (channels, *[self.filters] * 3)]
        kernels = normal_like(key, [jnp.zeros(shape) for shape in shapes])
        params = {}
        for name, kernel in zip(_BLOCKS, kernels, strict=True):
            zeros, fan_in = jnp.zeros(self.filters), math.prod(kernel.shape[:3])
            scale = {} if self.groups is None else {"log_scale": zeros}
            params[name] = {"kernel": kernel / math.sqrt(fan_in), "bias": zeros, **scale}
        # Episodes number their classes at random, so no class should start out ahead.
        features = (height // 16) * (width // 16) * self.filters
        head = {"kernel": jnp.zeros((features, outputs)), "bias": jnp.zeros(outputs)}
        return {**params, "head": head}


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A 3x3 convolution of `[rows, height, width, channels]` images that keeps their size."""
    return xla.on_cpu(_convolve_by_matmul, _convolve_native, x, kernel)


def _require_images(x: jax.Array) -> None:
    if x.ndim != 4 or min(x.shape[1:3]) < 16:
        raise ValueError(
            f"Conv4 got rows of shape {x.shape[1:]}. Pass [height, width, channels] images of at "
            "least 16 by 16 pixels; grey ones need x[..., None], and a single one x[None]."
        )


def _convolve_native(x: jax.Array, kernel: jax.Array) -> jax.Array:
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def _convolve_by_matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    *_, channels, filters = kernel.shape
    kernel = xla.mapped_like(kernel, x[:1, 0, 0, 0].sum())

    def product(patches: jax.Array, matrix: jax.Array) -> jax.Array:
        flat = jax.lax.collapse(patches, 0, 3) @ matrix.reshape(patches.shape[-1], -1)
        return flat.reshape(*x.shape[:3], -1)

    across = jnp.concatenate([_shift(x, step, axis=2) for step in _STEPS], axis=-1)
    if 2 * channels <= filters:
        return product(jnp.concatenate([_shift(across, s, axis=1) for s in _STEPS], -1), kernel)
    # Shifting up and down after the product moves less memory than patches of nine pixels.
    parts = jnp.split(product(across, jnp.moveaxis(kernel, 0, 2)), 3, axis=-1)
    above, level, below = (_shift(a, step, axis=1) for a, step in zip(parts, _STEPS, strict=True))
    return above + level + below


def _shift(x: jax.Array, step: int, axis: int) -> jax.Array:
    """The pixels `step` further along `axis`, and zero beyond the edge."""
    edges = [(-step, step, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), edges)


def _moments(x: jax.Array, groups: int) -> tuple[jax.Array, jax.Array]:
    """Each image's mean and variance in groups of channels (Wu & He, 2018)."""

    def group_mean(values: jax.Array) -> jax.Array:
        of_groups = values.mean(axis=(1, 2)).reshape(x.shape[0], groups, -1).mean(axis=-1)
        return jnp.repeat(of_groups, x.shape[-1] // groups, axis=1)[:, None, None]

    mean = group_mean(x)
    return mean, jnp.maximum(group_mean(x**2) - mean**2, 0)


def _max_pool(x: jax.Array) -> jax.Array:
    """By reshaping: the gradient of `reduce_window` is slow on a CPU."""
    rows, height, width, channels = x.shape
    even = x[:, : height - height % 2, : width - width % 2]
    return even.reshape(rows, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
