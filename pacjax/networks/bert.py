"""BERT (Devlin et al., 2019), started from pretrained weights."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from pacjax.core.learner import PyTree
from pacjax.data.checks import require_count
from pacjax.data.naming import stored_as
from pacjax.data.task import AnyArray
from pacjax.networks import pretrained, transformer
from pacjax.networks.mlp import dense

MAX_BYTES = 2**33
_POOLINGS = "mean", "last_text", "cls"
_TOKENS_PER_CALL = 1024

# The states after some layers, and the sum of the pooled states so far.
_Progress = tuple[AnyArray, AnyArray]


@stored_as("Bert")
class Bert(nn.Module):
    """A pretrained text encoder, its pooling and a `head`. Build one with `from_pretrained`.

    `encode` turns texts into this network's rows, by running its frozen layers once. The layers
    above them are its parameters, "layer_0" being the lowest of all. There is no dropout.

    Attributes:
        source, frozen_layers, pooling, pooled_layers: See `from_pretrained`.
        num_layers, width, inner_width, num_heads, num_tokens, max_length, epsilon: From the
            model's configuration, so that a saved learner loads without the source.
        outputs: The width of the head. By default the learner sets it from the data.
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

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str],
        *,
        frozen_layers: int | None = None,
        pooling: str = "mean",
        pooled_layers: Sequence[int] | None = None,
    ) -> "Bert":
        """The BERT of a folder or of the Hugging Face hub. It needs the `text` extra.

        Args:
            source: A folder with config.json, tokenizer.json and model.safetensors, or a name
                such as "google-bert/bert-base-cased", which is downloaded once.
            frozen_layers: How many of the lowest layers are never trained, by default all. With 0
                the embeddings are trained too.
            pooling: "mean" of all tokens, the mean of a pair's "last_text" alone, or the "cls"
                token.
            pooled_layers: The features are the average of the pooled states after this many
                layers, by default after the last.
        """
        if isinstance(source, os.PathLike) and not os.path.isdir(source):
            raise FileNotFoundError(f"There is no folder {source}. Check the path.")
        if pooling not in _POOLINGS:
            raise ValueError(f"pooling={pooling!r}; choose from {list(_POOLINGS)}.")
        source = os.path.abspath(source) if os.path.isdir(source) else os.fspath(source)
        sizes = pretrained.read_sizes(source)
        top = sizes["num_layers"]
        frozen = top if frozen_layers is None else frozen_layers
        pooled = (top,) if pooled_layers is None else tuple(sorted(set(pooled_layers)))
        if frozen not in range(top + 1):
            raise ValueError(f"frozen_layers={frozen!r}, but it must be from 0 to {top}.")
        lowest = 1 if frozen == top else max(frozen, 1)
        if top not in pooled or not set(pooled) <= set(range(lowest, top + 1)):
            raise ValueError(
                f"pooled_layers={pooled_layers!r}, but with {frozen} frozen layers they must be "
                f"from {lowest} to {top}, and include {top}."
            )
        bert = cls(source, int(frozen), pooling, tuple(map(int, pooled)), **sizes)
        pretrained.read_weights(source, bert._names(0, top), empty=True)
        return bert

    @nn.nowrap
    def encode(self, texts: Iterable[pretrained.Text], *, length: int = 128) -> np.ndarray:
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
        texts = pretrained.in_order(texts)
        if length > self.max_length:
            raise ValueError(f"length={length}, but {self.source} reads {self.max_length} at most.")
        row = (self.width,) if self.is_frozen else (length, self.width + 1)
        if self.frozen_layers and (size := 4 * len(texts) * np.prod(row)) > MAX_BYTES:
            raise ValueError(
                f"{len(texts):,} texts would take {size / 2**30:,.1f} GiB, and the limit is "
                f"{MAX_BYTES // 2**30}. Encode fewer at a time, or freeze all layers or none."
            )
        tokens = pretrained.tokenize(self.source, texts, length)
        if tokens[..., 0].max() >= self.num_tokens:
            raise ValueError(f"The tokenizer of {self.source} is another model's. Replace it.")
        if self.frozen_layers == 0:
            return tokens
        names = self._names(0, self.frozen_layers)
        weights = jax.device_put(pretrained.read_weights(self.source, names))
        rows = np.zeros((len(tokens), *row), np.float32)
        for chosen, cut in tqdm(_batches(tokens), "Encoding", delay=2, leave=False, disable=None):
            ids, segments = tokens[chosen, :cut, 0], tokens[chosen, :cut, 1]
            states, total = self._run(weights, names, (ids, 0.0), segments)
            if self.is_frozen:
                rows[chosen] = np.asarray(total) / len(self.pooled_layers)
            else:
                rows[chosen, :cut] = np.dstack([states, segments]) * (segments > 0)[..., None]
        return rows

    @nn.nowrap
    def above(self, layers: int) -> tuple[str, ...]:
        """The names of the head and of all but the lowest `layers` layers, for `adapted`."""
        if layers not in range(self.frozen_layers, self.num_layers + 1):
            raise ValueError(
                f"Pass from {self.frozen_layers}, the frozen layers, to {self.num_layers}, not "
                f"{layers!r}. To adapt lower layers, lower frozen_layers."
            )
        return (*(f"layer_{i}" for i in range(layers, self.num_layers)), "head")

    @property
    def is_frozen(self) -> bool:
        """Whether the head is all that can be trained."""
        return self.frozen_layers == self.num_layers

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.outputs is None:
            raise ValueError("A Bert used outside a learner needs a width: .clone(outputs=...).")
        names = self._names(self.frozen_layers, self.num_layers)
        initial = self._pretrained(names) if self.is_initializing() else {}
        initial["head"] = {
            "kernel": jnp.zeros((self.width, self.outputs)),
            "bias": jnp.zeros(self.outputs),
        }
        params = {
            name: self.variable("params", name, lambda name=name: initial[name]).value
            for name in [*names, "head"]
        }
        return dense(params["head"], self.body(params, x))

    @nn.nowrap
    def body(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The features that enter the head."""
        return self.staged(params, params, x)(params)

    @nn.nowrap
    def staged(self, params: PyTree, part: PyTree, x: jax.Array) -> Callable[[PyTree], jax.Array]:
        """`body` as a function of the parameters, with the layers below `part` run only once."""
        last = self.width if self.is_frozen else self.width + 1 if self.frozen_layers else 2
        if x.ndim != (2 if self.is_frozen else 3) or x.shape[-1] != last:
            raise ValueError(
                f"Bert got rows of shape {x.shape[1:]}. Make them with this network's encode."
            )
        if self.is_frozen:
            return lambda params: x
        names, segments = self._names(self.frozen_layers, self.num_layers), x[..., -1].astype(int)
        progress: _Progress = x[..., :-1] if self.frozen_layers else x[..., 0].astype(int), 0.0
        if self.frozen_layers in self.pooled_layers:
            progress = progress[0], transformer.pool(progress[0], segments, pooling=self.pooling)
        fixed = [*(bool(jax.tree.leaves(part[name])) for name in names), True].index(True)
        progress = self._run(params, names[:fixed], progress, segments)

        def features(params: PyTree) -> jax.Array:
            total = self._run(params, names[fixed:], progress, segments)[1]
            return total / len(self.pooled_layers)

        return features

    @nn.nowrap
    def _names(self, start: int, stop: int) -> list[str]:
        return ["embeddings"] * (start == 0) + [f"layer_{i}" for i in range(start, stop)]

    @nn.nowrap
    def _run(
        self, params: PyTree, names: list[str], progress: _Progress, segments: AnyArray
    ) -> _Progress:
        states, total = progress
        for name in names:
            if name == "embeddings":
                states = transformer.embed(params[name], states, segments, epsilon=self.epsilon)
                continue
            states = transformer.layer(
                params[name], states, segments, num_heads=self.num_heads, epsilon=self.epsilon
            )
            if int(name.removeprefix("layer_")) + 1 in self.pooled_layers:
                total = total + transformer.pool(states, segments, pooling=self.pooling)
        return states, total

    @nn.nowrap
    def _pretrained(self, names: list[str]) -> PyTree:
        """By a callback, so that compiled code holds no weights, and shapes need no file."""
        if not names:
            return {}
        sizes = self.width, self.inner_width, self.num_tokens, self.max_length
        shapes = {name: transformer.shapes(name, *sizes) for name in names}
        read = functools.partial(pretrained.read_weights, self.source, names)
        return jax.tree.map(lambda leaf: leaf.astype(float), jax.pure_callback(read, shapes))


def _batches(tokens: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """Rows of like length and the tokens to keep of them, in a few shapes with little padding."""
    lengths = (tokens[..., 1] > 0).sum(axis=1)
    order, batches, start = np.argsort(-lengths, kind="stable"), [], 0
    while start < len(order):
        longest = int(lengths[order[start]])
        grain = 8 if longest <= 48 else 32
        cut = min(-(-longest // grain) * grain, tokens.shape[1])
        count = min(max(_TOKENS_PER_CALL // cut, 1), len(order))
        batches.append((order.take(np.arange(start, start + count), mode="clip"), cut))
        start += count
    return batches
