"""Vision transformers, started from pretrained weights: ViT and DINOv2."""

import functools
import os
from collections.abc import Iterable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.learner import PyTree
from pacjax.data import Pool
from pacjax.data.checks import require_count
from pacjax.data.encoded import hashes_of, tagged
from pacjax.data.naming import stored_as
from pacjax.data.progress import progress_bar
from pacjax.data.task import AnyArray
from pacjax.environments.images import AnyImage, read_each, read_folder
from pacjax.environments.pixels import Framing
from pacjax.inference.threads import side_by_side
from pacjax.networks import transformer, vit_files
from pacjax.networks.encoder import Encoder, Progress
from pacjax.networks.mlp import dense
from pacjax.networks.pretrained import CONFIG, WEIGHTS, Files


@stored_as("Vit")
class Vit(Encoder):
    """A pretrained image encoder, its pooling and a `head`. Build one with `from_pretrained`.

    It reads the plain ViT (Dosovitskiy et al., 2021) and DINOv2 (Oquab et al., 2024). `encode`
    turns images into this network's rows, by running its frozen layers once. The layers above them
    and the final "norm" are its parameters, "layer_0" being the lowest of all. There is no dropout.

    Attributes:
        source, frozen_layers, pooling, pooled_layers: See `from_pretrained`.
        revision, checksum: The hub's commit, or None for a folder, and a hash of the files.
        kind, num_layers, width, inner_width, num_heads, patch_size, num_positions, epsilon: From
            the model's configuration, so that a saved learner loads without the source.
        resize, size, resample: An image is resized to `(height, width)`, or until its shorter side
            has the length `resize`, by Pillow's filter `resample`. Its central `size` is kept.
        pixel_mean, pixel_std: Of each channel, in bytes, by which pixels are normalised.
        outputs: The width of the head. By default the learner sets it from the data.
    """

    source: str
    revision: str | None
    checksum: str | None
    frozen_layers: int
    pooling: str
    pooled_layers: tuple[int, ...]
    kind: str
    num_layers: int
    width: int
    inner_width: int
    num_heads: int
    patch_size: int
    num_positions: int
    epsilon: float
    resize: int | tuple[int, int]
    size: tuple[int, int]
    resample: int
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]
    outputs: int | None = None

    _FILES = CONFIG, vit_files.PREPROCESSOR, WEIGHTS
    _POOLINGS = "cls", "mean", "both"
    _TOP = ("norm",)

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str],
        *,
        revision: str | None = None,
        frozen_layers: int | None = None,
        pooling: str = "cls",
        pooled_layers: Sequence[int] | None = None,
        crop: bool = True,
    ) -> "Vit":
        """The ViT or DINOv2 of a folder, or of the Hugging Face hub with the `pretrained` extra.

        Args:
            source: A folder with config.json, preprocessor_config.json and model.safetensors, or a
                name such as "facebook/dinov2-small", which is downloaded once.
            revision: On the hub, a commit, branch or tag. By default the newest commit.
            frozen_layers: How many of the lowest layers are never trained, by default all. With 0
                the embeddings are trained too.
            pooling: The "cls" token, the "mean" of the patches, or "both" side by side.
            pooled_layers: The features are the average of the pooled states after this many
                layers, by default after the last. Each goes through the final norm.
            crop: Resize and crop as the model's files say. If not, the whole image is stretched to
                the model's input, which suits images that are already cut to their subject.
        """
        read = functools.partial(vit_files.read_fields, crop=crop)
        return cls._built(source, revision, frozen_layers, pooling, pooled_layers, read)

    @nn.nowrap
    def encode(self, images: Iterable[AnyImage], *, batch_size: int = 2) -> np.ndarray:
        """Images as this network's rows, after the model's own resizing and normalising.

        Args:
            images: A list of files, Pillow images or arrays of bytes, of any sizes; or one array
                `[images, height, width, channels]` of bytes. See `read_image` for files. At the
                model's size, their pixels may take 8 GiB.
            batch_size: The images of one call. Small batches suit a CPU, and an accelerator
                wants 64 or more. No row depends on it, or on another image.

        Returns:
            With all layers frozen, the features, `[images, features]`, which suit any learner. With
            none, the bytes at the model's size. Otherwise the last frozen layer's states,
            `[images, tokens, width]`, which may take 8 GiB.
        """
        require_count(batch_size=batch_size)
        return self._encoded(read_each(images, self._framing), batch_size)

    @nn.nowrap
    def encode_folder(self, source: str | os.PathLike[str], *, batch_size: int = 2) -> Pool:
        """A `Pool` of `encode`'s rows, from a folder or archive that `read_images` would take."""
        require_count(batch_size=batch_size)
        pool = read_folder(source, self._framing)
        return Pool(self._encoded(pool.x, batch_size), pool.y, pool.names)

    @property
    def _framing(self) -> Framing:
        return Framing(self.size, resize=self.resize, resample=self.resample)

    @property
    def _grid(self) -> tuple[int, int]:
        return self.size[0] // self.patch_size, self.size[1] // self.patch_size

    @property
    def _states(self) -> tuple[int, int]:
        return 1 + self._grid[0] * self._grid[1], self.width

    @property
    def _num_features(self) -> int:
        return self.width * (2 if self.pooling == "both" else 1)

    @nn.nowrap
    def _encoded(self, pixels: np.ndarray, batch_size: int) -> np.ndarray:
        if self.frozen_layers == 0:
            return pixels
        rows = self._empty_rows(len(pixels), self._states, "images")
        run, count = self._frozen(self._files()), min(batch_size, len(pixels))
        # The caller's settings hold in its own thread only.
        precision, device = jax.default_matmul_precision.value, jax.default_device.value

        def fill(start: int) -> None:
            # The last batch repeats an image, so that all have one shape.
            chosen = np.arange(start, start + count).clip(max=len(pixels) - 1)
            with jax.default_matmul_precision(precision), jax.default_device(device):
                rows[chosen] = run(pixels[chosen], None)
            bar.update(len(set(chosen)))

        with progress_bar(desc="Encoding", total=len(pixels), unit="image") as bar:
            side_by_side(fill, range(0, len(pixels), count))
        return tagged(rows, hashes_of(image.tobytes() for image in pixels))

    @nn.nowrap
    def _is_row(self, x: jax.Array) -> bool:
        return x.shape[1:] == (self._states if self.frozen_layers else (*self.size, 3))

    @nn.nowrap
    def _unpack(self, x: jax.Array) -> tuple[jax.Array, None]:
        return x, None

    @nn.nowrap
    def _apply(self, name: str, params: PyTree, progress: Progress, mask: AnyArray) -> Progress:
        states, total = progress
        if name == "embeddings":
            return _embed(params, states, self.patch_size, self.pixel_mean, self.pixel_std), total
        if name == "norm":
            # Its scale and bias commute with pooling, so `_pool` leaves them until here.
            copies = self._num_features // self.width
            scale, bias = (jnp.tile(params[part], copies) for part in ("scale", "bias"))
            return states, total * scale + len(self.pooled_layers) * bias
        # Nothing reads the patches' states after the last layer, if the features are one token's.
        kept = 1 if self.pooling == "cls" and name == f"layer_{self.num_layers - 1}" else None
        sizes = {"num_heads": self.num_heads, "epsilon": self.epsilon}
        return transformer.image_layer(params, states, kept=kept, **sizes), total

    @nn.nowrap
    def _pool(self, states: jax.Array, mask: AnyArray) -> jax.Array:
        return _pooled(states, self.pooling, self.epsilon)

    @nn.nowrap
    def _shapes(self, name: str) -> PyTree:
        if name == "embeddings":
            patch = transformer.dense_shapes(3 * self.patch_size**2, self.width)
            tables = {"cls": (self.width,), "position": self._states}
            return {"patch": patch} | {k: transformer.array(*v) for k, v in tables.items()}
        if name == "norm":
            return transformer.norm_shapes(self.width)
        gains = ("mix_gain", "contract_gain") if self.kind == "dinov2" else ()
        shapes = transformer.layer_shapes(self.width, self.inner_width)
        return shapes | dict.fromkeys(gains, transformer.array(self.width))

    @nn.nowrap
    def _read(self, files: Files, names: list[str]) -> PyTree:
        sizes = self.width, self.inner_width, self.patch_size, self.num_positions
        return vit_files.read_parts(files, names, vit_files.Layout(self.kind, *sizes, self._grid))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _embed(
    params: PyTree, pixels: jax.Array, patch: int, mean: tuple[float, ...], std: tuple[float, ...]
) -> jax.Array:
    """The class token and a token for each whole patch, in reading order."""
    rows, down, across = len(pixels), pixels.shape[1] // patch, pixels.shape[2] // patch
    dtype = params["cls"].dtype
    x = pixels[:, : down * patch, : across * patch].astype(dtype)
    x = (x - jnp.array(mean, dtype)) / jnp.array(std, dtype)
    x = x.reshape(rows, down, patch, across, patch, 3).swapaxes(2, 3)
    tokens = dense(params["patch"], x.reshape(rows * down * across, -1))
    first = jnp.broadcast_to(params["cls"], (rows, 1, len(params["cls"])))
    return jnp.hstack([first, tokens.reshape(rows, down * across, -1)]) + params["position"]


@functools.partial(jax.jit, static_argnums=(1, 2))
def _pooled(states: jax.Array, pooling: str, epsilon: float) -> jax.Array:
    states = transformer.standardize(states, epsilon)
    if pooling == "cls":
        return states[:, 0]
    patches = states[:, 1:].mean(axis=1)
    return patches if pooling == "mean" else jnp.hstack([states[:, 0], patches])
