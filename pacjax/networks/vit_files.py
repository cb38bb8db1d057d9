"""The configuration and weights of a Hugging Face ViT or DINOv2, in the terms of `Vit`."""

import math
from typing import Any, NamedTuple

import numpy as np

from pacjax.core.learner import PyTree
from pacjax.networks.pretrained import CONFIG, Files, Weights

PREPROCESSOR = "preprocessor_config.json"

_CURE = "Choose a ViT or a DINOv2, such as facebook/dinov2-small"
_USUAL = {"hidden_act": "gelu", "num_channels": 3, "qkv_bias": True, "use_swiglu_ffn": False}
# In each kind's layer: the two norms, and the two halves of the feed-forward block.
_NAMES = {
    "vit": ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"),
    "dinov2": ("norm1", "norm2", "mlp.fc1", "mlp.fc2"),
}
_EPSILONS = {"vit": 1e-12, "dinov2": 1e-6}
# What each preprocessor does where its file is silent. Bit's file must give its own moments.
_STEPS: dict[str, Any] = {
    "do_resize": True,
    "do_rescale": True,
    "do_normalize": True,
    "rescale_factor": 1 / 255,
}
_VIT: dict[str, Any] = {
    "size": 224,
    "resample": 2,
    "image_mean": 0.5,
    "image_std": 0.5,
    "do_center_crop": False,
}
_BIT: dict[str, Any] = {"size": 224, "resample": 3, "crop_size": 224, "do_center_crop": True}
_PREPROCESSORS = {"ViTImageProcessor": _VIT, "ViTFeatureExtractor": _VIT, "BitImageProcessor": _BIT}


class Layout(NamedTuple):
    """A model's sizes. It stores `num_positions` patches' positions, and is used on a `grid`."""

    kind: str
    width: int
    inner_width: int
    patch_size: int
    num_positions: int
    grid: tuple[int, int]


def read_fields(files: Files, *, crop: bool) -> dict[str, Any]:
    """The fields of `Vit` that the model's files decide."""
    with files.settings(CONFIG) as config:
        if (kind := config.get("model_type")) not in _NAMES:
            raise ValueError(
                f"{files.source} has model_type={kind!r}, and only 'vit' and 'dinov2' are "
                f"supported. {_CURE}."
            )
        width, num_heads = config["hidden_size"], config["num_attention_heads"]
        files.require(config, _USUAL | {"head_dim": width // num_heads}, _CURE)
        inner = config["intermediate_size"] if kind == "vit" else width * config.get("mlp_ratio", 4)
        fields = {
            "kind": kind,
            "num_layers": config["num_hidden_layers"],
            "width": width,
            "inner_width": int(inner),
            "num_heads": num_heads,
            "patch_size": config["patch_size"],
            "num_positions": (config["image_size"] // config["patch_size"]) ** 2,
            "epsilon": config.get("layer_norm_eps", _EPSILONS[kind]),
        }
    with files.settings(PREPROCESSOR) as steps:
        return fields | _preprocessing(files, steps, kind, crop)


def read_parts(files: Files, names: list[str], layout: Layout) -> PyTree:
    """The named parts: "embeddings", "layer_3" or "norm"."""
    # A checkpoint with a task's head adds a prefix.
    with files.weights(lambda name: name.removeprefix(f"{layout.kind}.")) as weights:
        return {name: _part(weights, name, layout) for name in names}


def _preprocessing(files: Files, steps: dict[str, Any], kind: str, crop: bool) -> dict[str, Any]:
    name = steps.get("image_processor_type") or steps.get("feature_extractor_type")
    name = name or ("ViTImageProcessor" if kind == "vit" else "BitImageProcessor")
    if (usual := _PREPROCESSORS.get(name.removesuffix("Fast").removesuffix("Pil"))) is None:
        raise ValueError(f"{files.source} prepares images by {name}, which is unknown. {_CURE}.")
    steps = _STEPS | usual | {key: value for key, value in steps.items() if value is not None}
    files.require(steps, {"do_resize": True, "do_pad": False}, _CURE)
    resize = _sides(steps["size"], square=usual is _VIT)
    size = _sides(steps["crop_size"], square=True) if steps["do_center_crop"] else resize
    if isinstance(size, int) or (np.array(size) > resize).any():
        raise ValueError(
            f"{files.source} resizes images to {resize} and keeps {size}, which gives no fixed "
            f"part of them. Set size and crop_size in its {PREPROCESSOR}."
        )
    unit = steps["rescale_factor"] if steps["do_rescale"] else 1
    mean, std = (steps["image_mean"], steps["image_std"]) if steps["do_normalize"] else (0, 1)
    return {
        "resize": resize if crop else size,
        "size": size,
        "resample": steps["resample"],
        "pixel_mean": tuple((np.broadcast_to(mean, 3) / unit).tolist()),
        "pixel_std": tuple((np.broadcast_to(std, 3) / unit).tolist()),
    }


def _sides(size: Any, *, square: bool) -> int | tuple[int, int]:
    """`(height, width)`, or the length of the shorter side."""
    if isinstance(size, dict):
        size = {key: value for key, value in size.items() if value is not None}
        is_edge = size.keys() == {"shortest_edge"}
        return size["shortest_edge"] if is_edge else (size["height"], size["width"])
    if isinstance(size, int):
        return (size, size) if square else size
    return size[0], size[1]


def _part(weights: Weights, name: str, layout: Layout) -> PyTree:
    kind, width, inner, patch, num_positions, grid = layout
    if name == "norm":
        return weights.norm("layernorm", width)
    if name == "embeddings":
        projection = "embeddings.patch_embeddings.projection"
        kernel = weights.array(f"{projection}.weight", width, 3, patch, patch).transpose(2, 3, 1, 0)
        bias = weights.array(f"{projection}.bias", width)
        table = weights.array("embeddings.position_embeddings", 1, 1 + num_positions, width)[0]
        return {
            "patch": {"kernel": kernel.reshape(-1, width), "bias": bias},
            "cls": weights.array("embeddings.cls_token", 1, 1, width)[0, 0],
            "position": np.concatenate([table[:1], _on_grid(table[1:], grid)]),
        }
    layer = f"encoder.layer.{name.removeprefix('layer_')}"
    first, second, expand, contract = (f"{layer}.{part}" for part in _NAMES[kind])
    roles = [f"{layer}.attention.attention.{role}" for role in ("query", "key", "value")]
    gains = {"mix_gain": 1, "contract_gain": 2} if kind == "dinov2" else {}
    return {
        "mix_norm": weights.norm(first, width),
        "attend": weights.dense(roles, width, width),
        "mix": weights.dense([f"{layer}.attention.output.dense"], width, width),
        "contract_norm": weights.norm(second, width),
        "expand": weights.dense([expand], width, inner),
        "contract": weights.dense([contract], inner, width),
    } | {gain: weights.array(f"{layer}.layer_scale{i}.lambda1", width) for gain, i in gains.items()}


def _on_grid(positions: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """The embeddings of a square of patches, interpolated to another grid."""
    side = math.isqrt(len(positions))
    down, across = (_bicubic(side, count) for count in grid)
    rows = (down @ positions.reshape(side, -1)).reshape(grid[0], side, -1)
    return (across @ rows).reshape(grid[0] * grid[1], -1)


def _bicubic(old: int, new: int) -> np.ndarray:
    """`[new, old]` weights of Keys's (1981) kernel with a = -3/4, as in torch. JAX's has -1/2."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    gap = abs(taps - places)
    weights = np.where(
        gap <= 1, (1.25 * gap - 2.25) * gap**2 + 1, -0.75 * (gap - 1) * (gap - 2) ** 2
    )
    return (weights[..., None] * np.eye(old)[taps.clip(0, old - 1)]).sum(axis=1).astype(np.float32)
