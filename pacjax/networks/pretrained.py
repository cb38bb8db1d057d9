"""The three files of a Hugging Face BERT, read as NumPy arrays."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import safetensors

from pacjax.core.learner import PyTree
from pacjax.extras import import_extra

# One text, or a pair of them.
Text: TypeAlias = str | Sequence[str]

_SIZES = {
    "num_layers": "num_hidden_layers",
    "width": "hidden_size",
    "inner_width": "intermediate_size",
    "num_heads": "num_attention_heads",
    "num_tokens": "vocab_size",
    "max_length": "max_position_embeddings",
}
_KIND = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}


def locate(source: str, name: str) -> Path:
    """The file `name` in the folder `source`, or else in the hub's model of that name."""
    if os.path.isdir(source):
        if not (path := Path(source, name)).is_file():
            raise FileNotFoundError(
                f"There is no {name} in {source}. A BERT's folder needs config.json, "
                "tokenizer.json and model.safetensors."
            )
        return path
    hub = import_extra("huggingface_hub", "text")
    try:
        return Path(hub.hf_hub_download(source, name))
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise FileNotFoundError(
            f"{source!r} is no folder, and the Hugging Face hub gave no {name} for it "
            f"({type(error).__name__}). Check the name and the connection, or pass a folder."
        ) from error


def read_sizes(source: str) -> dict[str, Any]:
    """The fields of `Bert` that the model's configuration decides."""
    path = locate(source, "config.json")
    try:
        config = json.loads(path.read_bytes())
        for name, wanted in _KIND.items():
            if config.get(name, wanted) != wanted:
                raise ValueError(
                    f"{source} has {name}={config[name]!r}, and only {wanted!r} is supported. "
                    "Choose a BERT, such as sentence-transformers/all-MiniLM-L6-v2."
                )
        sizes = {ours: config[theirs] for ours, theirs in _SIZES.items()}
    except (json.JSONDecodeError, KeyError) as error:
        raise ValueError(f"{path} is no BERT configuration ({error!r}). Get it again.") from None
    return sizes | {"epsilon": config.get("layer_norm_eps", 1e-12)}


def read_weights(source: str, layers: Iterable[str], *, empty: bool = False) -> PyTree:
    """The named parts, "embeddings" or "layer_3", in float32 and in the layout of `Bert`.

    With `empty`, this only checks that the file has them.
    """
    path = locate(source, "model.safetensors")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            stored = {_plain(name): name for name in file.keys()}  # noqa: SIM118

            def get(name: str) -> np.ndarray:
                if name not in stored:
                    raise ValueError(f"{path} has no {name}. Pass a BERT that fits its config.")
                return np.zeros(0) if empty else file.get_tensor(stored[name]).astype(np.float32)

            return {name: _part(get, name) for name in layers}
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is not whole ({error}). Get it again.") from None


def in_order(texts: Iterable[Text]) -> list[Text]:
    """The texts as a list. A table gives its rows, where iterating would give its header."""
    if isinstance(texts, str):
        raise TypeError("`texts` is one string. Pass a list of them, even for a single text.")
    if isinstance(texts, Mapping | Set) or not isinstance(texts, Iterable):
        raise TypeError(f"`texts` is a {type(texts).__name__}. Pass a list or a column of them.")
    return list(np.asarray(texts, object) if hasattr(texts, "columns") else texts)


def tokenize(source: str, texts: Sequence[Text], length: int) -> np.ndarray:
    """`[texts, length, 2]`: each token's id, and 1 or 2 for its text of the pair, or 0."""
    items = [_checked(text, i) for i, text in enumerate(texts)]
    if not items:
        raise ValueError("There are no texts. Pass at least one.")
    path = locate(source, "tokenizer.json")
    try:
        tokenizer = import_extra("tokenizers", "text").Tokenizer.from_buffer(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not whole ({error}). Get it again.") from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    tokens = np.zeros((len(items), length, 2), np.int32)
    for row, item in zip(tokens, items, strict=True):
        found = tokenizer.encode(*item)
        row[: len(found), 0], row[: len(found), 1] = found.ids, np.add(found.type_ids, 1)
    return tokens


def _checked(text: Any, index: int) -> tuple[str, ...]:
    parts = tuple(text) if isinstance(text, tuple | list | np.ndarray) else (text,)
    if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
        raise ValueError(
            f"Text {index} is {text!r:.80}, not a string or a pair of strings. Fill it in, or "
            "leave it out."
        )
    # Half of an emoji, as cutting UTF-16 leaves, is no character, and the tokenizer would raise.
    return tuple(part.encode(errors="ignore").decode() for part in parts)


def _plain(name: str) -> str:
    """Checkpoints with a task's head add a prefix, and old ones have Greek names."""
    return name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")


def _part(get: Any, name: str) -> PyTree:
    def norm(prefix: str) -> PyTree:
        return {"scale": get(f"{prefix}.LayerNorm.weight"), "bias": get(f"{prefix}.LayerNorm.bias")}

    def dense(*prefixes: str) -> PyTree:
        kernel = np.concatenate([get(f"{prefix}.weight") for prefix in prefixes])
        bias = np.concatenate([get(f"{prefix}.bias") for prefix in prefixes])
        return {"kernel": np.ascontiguousarray(kernel.T), "bias": bias}

    if name == "embeddings":
        tables = {"token": "word", "position": "position", "segment": "token_type"}
        found = {ours: get(f"{name}.{theirs}_embeddings.weight") for ours, theirs in tables.items()}
        return found | {"segment": found["segment"][:2], "norm": norm(name)}
    layer = f"encoder.layer.{name.removeprefix('layer_')}"
    return {
        "attend": dense(*(f"{layer}.attention.self.{role}" for role in ("query", "key", "value"))),
        "mix": dense(f"{layer}.attention.output.dense"),
        "mix_norm": norm(f"{layer}.attention.output"),
        "expand": dense(f"{layer}.intermediate.dense"),
        "contract": dense(f"{layer}.output.dense"),
        "contract_norm": norm(f"{layer}.output"),
    }
