"""BERT (Devlin et al., 2019), started from pretrained weights.

`segments` is 1 or 2 for a token's text of a pair, and 0 on padding.
"""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.learner import PyTree
from pacjax.data.checks import require_count
from pacjax.data.encoded import hashes_of, tagged
from pacjax.data.naming import stored_as
from pacjax.data.progress import progress_bar
from pacjax.data.task import AnyArray
from pacjax.networks import tokens, transformer
from pacjax.networks.encoder import Encoder, Progress
from pacjax.networks.pretrained import CONFIG, WEIGHTS, Files, Weights

_TOKENIZER = "tokenizer.json"
_TOKENS_PER_CALL = 1024
_SIZES = {
    "num_layers": "num_hidden_layers",
    "width": "hidden_size",
    "inner_width": "intermediate_size",
    "num_heads": "num_attention_heads",
    "num_tokens": "vocab_size",
    "max_length": "max_position_embeddings",
}
_USUAL = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
    "pruned_heads": {},
}


@stored_as("Bert")
class Bert(Encoder):
    """A pretrained text encoder, its pooling and a `head`. Build one with `from_pretrained`.

    `encode` turns texts into this network's rows, by running its frozen layers once. The layers
    above them are its parameters, "layer_0" being the lowest of all. There is no dropout.

    Attributes:
        source, frozen_layers, pooling, pooled_layers: See `from_pretrained`.
        num_layers, width, inner_width, num_heads, num_tokens, max_length, epsilon: From the
            model's configuration, so that a saved learner loads without the source.
        outputs: The width of the head. By default the learner sets it from the data.
        revision, checksum: The hub's commit, or None for a folder, and a hash of the files.
        second_segment: The segment id of a pair's second text, 0 or 1. The first has 0.
    """

    source: str
    frozen_layers: int
    pooling: str
    pooled_layers: tuple[int, ...]
    num_layers: int
    width: int
    inner_width: int
    num_heads: int
    num_tokens: int
    max_length: int
    epsilon: float
    outputs: int | None = None
    revision: str | None = None
    checksum: str | None = None
    second_segment: int = 1

    _FILES = CONFIG, _TOKENIZER, WEIGHTS
    _POOLINGS = "mean", "last_text", "cls"

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str],
        *,
        revision: str | None = None,
        frozen_layers: int | None = None,
        pooling: str = "mean",
        pooled_layers: Sequence[int] | None = None,
    ) -> "Bert":
        """The BERT of a folder or of the Hugging Face hub. It needs the `text` extra.

        Args:
            source: A folder with config.json, tokenizer.json and model.safetensors, or a name
                such as "google-bert/bert-base-cased", which is downloaded once.
            revision: On the hub, a commit, branch or tag. By default the newest commit.
            frozen_layers: How many of the lowest layers are never trained, by default all. With 0
                the embeddings are trained too.
            pooling: "mean" of all tokens, the mean of a pair's "last_text" alone, or the "cls"
                token.
            pooled_layers: The features are the average of the pooled states after this many
                layers, by default after the last.
        """
        return cls._built(source, revision, frozen_layers, pooling, pooled_layers, _read_fields)

    @nn.nowrap
    def encode(self, texts: Iterable[tokens.Text], *, length: int = 128) -> np.ndarray:
        """Texts, or pairs of texts, as this network's rows. No row depends on another.

        Args:
            texts: A list or a column of them, or a DataFrame of one or two columns.
            length: The most tokens of a row. Longer texts lose their end.

        Returns:
            With all layers frozen, the features, `[texts, width]`, which suit any learner. With
            none, `[texts, length, 2]` integers: each token's id, and 1 or 2 for its text of the
            pair or 0 on padding. Otherwise `[texts, length, width + 1]`, with the last frozen
            layer's states in place of the id. These may take 8 GiB.
        """
        require_count(4, length=length)
        texts = tokens.in_order(texts)
        if length > self.max_length:
            raise ValueError(f"length={length}, but {self.source} reads {self.max_length} at most.")
        count = len(texts) if self.frozen_layers else 0
        rows, files = self._empty_rows(count, (length, self.width + 1), "texts"), self._files()
        by_type = self.second_segment == 1
        found = tokens.tokenize(files.locate(_TOKENIZER), texts, length, by_type=by_type)
        if found[..., 0].max() >= self.num_tokens:
            raise ValueError(f"The tokenizer of {self.source} is another model's. Replace it.")
        if self.frozen_layers == 0:
            return found
        run = self._frozen(files)
        for chosen, cut in progress_bar(_batches(found), "Encoding"):
            segments = found[chosen, :cut, 1]
            result = run(found[chosen, :cut, 0], segments)
            if self.is_frozen:
                rows[chosen] = result
            else:
                rows[chosen, :cut] = np.dstack([result, segments]) * (segments > 0)[..., None]
        return tagged(rows, hashes_of(row[row[:, 1] > 0].astype("<i4").tobytes() for row in found))

    @nn.nowrap
    def _is_row(self, x: jax.Array) -> bool:
        return x.ndim == 3 and x.shape[-1] == (self.width + 1 if self.frozen_layers else 2)

    @nn.nowrap
    def _unpack(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return x[..., :-1] if self.frozen_layers else x[..., 0].astype(int), x[..., -1].astype(int)

    @nn.nowrap
    def _apply(self, name: str, params: PyTree, progress: Progress, mask: AnyArray) -> Progress:
        states, total = progress
        if name == "embeddings":
            return _embed(params, states, (mask == 2) * self.second_segment, self.epsilon), total
        sizes = {"num_heads": self.num_heads, "epsilon": self.epsilon}
        return transformer.text_layer(params, states, mask > 0, **sizes), total

    @nn.nowrap
    def _pool(self, states: jax.Array, mask: AnyArray) -> jax.Array:
        return _pooled(states, mask, self.pooling)

    @nn.nowrap
    def _shapes(self, name: str) -> PyTree:
        if name != "embeddings":
            return transformer.layer_shapes(self.width, self.inner_width)
        counts = {"token": self.num_tokens, "position": self.max_length, "segment": 2}
        tables = {table: transformer.array(count, self.width) for table, count in counts.items()}
        return tables | {"norm": transformer.norm_shapes(self.width)}

    @nn.nowrap
    def _read(self, files: Files, names: list[str]) -> PyTree:
        with files.settings(CONFIG) as config:
            num_types = config.get("type_vocab_size", 2)
        with files.weights(_plain) as weights:
            return {name: self._part(weights, name, num_types) for name in names}

    @nn.nowrap
    def _part(self, weights: Weights, name: str, num_types: int) -> PyTree:
        width, inner = self.width, self.inner_width
        if name == "embeddings":
            counts = {"word": self.num_tokens, "position": self.max_length, "token_type": num_types}
            token, position, types = (
                weights.array(f"{name}.{table}_embeddings.weight", count, width)
                for table, count in counts.items()
            )
            tables = {"token": token, "position": position}
            segment, norm = types.take([0, 1], 0, mode="clip"), f"{name}.LayerNorm"
            return tables | {"segment": segment, "norm": weights.norm(norm, width)}
        layer = f"encoder.layer.{name.removeprefix('layer_')}"
        roles = [f"{layer}.attention.self.{role}" for role in ("query", "key", "value")]
        return {
            "attend": weights.dense(roles, width, width),
            "mix": weights.dense([f"{layer}.attention.output.dense"], width, width),
            "mix_norm": weights.norm(f"{layer}.attention.output.LayerNorm", width),
            "expand": weights.dense([f"{layer}.intermediate.dense"], width, inner),
            "contract": weights.dense([f"{layer}.output.dense"], inner, width),
            "contract_norm": weights.norm(f"{layer}.output.LayerNorm", width),
        }


def _read_fields(files: Files) -> dict[str, Any]:
    """The fields of `Bert` that the model's configuration and tokenizer decide."""
    cure = "Choose a BERT, such as sentence-transformers/all-MiniLM-L6-v2"
    with files.settings(CONFIG) as config:
        files.require(config, _USUAL, cure)
        fields = {ours: config[theirs] for ours, theirs in _SIZES.items()}
    first, second = tokens.pair_types(files.locate(_TOKENIZER))
    if first != 0 or second > 1:
        raise ValueError(
            f"{files.source} gives a pair's texts the segment ids {first} and {second}, and only 0 "
            f"and then 0 or 1 are supported. {cure}."
        )
    second = min(second, config.get("type_vocab_size", 2) - 1)
    return fields | {"epsilon": config.get("layer_norm_eps", 1e-12), "second_segment": second}


def _plain(name: str) -> str:
    """Checkpoints with a task's head add a prefix, and old ones have Greek names."""
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")


@functools.partial(jax.jit, static_argnums=3)
def _embed(params: PyTree, ids: jax.Array, types: jax.Array, epsilon: float) -> jax.Array:
    states = params["token"][ids] + params["segment"][types] + params["position"][: ids.shape[1]]
    return transformer.normalize(params["norm"], states, epsilon)


@functools.partial(jax.jit, static_argnums=2)
def _pooled(states: jax.Array, segments: jax.Array, pooling: str) -> jax.Array:
    if pooling == "cls":
        return states[:, 0]
    lowest = segments.max(axis=1, keepdims=True) if pooling == "last_text" else 1
    chosen = (segments >= lowest)[..., None]
    return jnp.where(chosen, states, 0).sum(axis=1) / jnp.maximum(chosen.sum(axis=1), 1)


def _batches(rows: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """Rows of like length and the tokens to keep of them, in a few shapes with little padding."""
    lengths = (rows[..., 1] > 0).sum(axis=1)
    order, batches, start = np.argsort(-lengths, kind="stable"), [], 0
    while start < len(order):
        longest = int(lengths[order[start]])
        grain = 8 if longest <= 48 else 32
        cut = min(-(-longest // grain) * grain, rows.shape[1])
        count = min(max(_TOKENS_PER_CALL // cut, 1), len(order))
        batches.append((order.take(np.arange(start, start + count), mode="clip"), cut))
        start += count
    return batches
