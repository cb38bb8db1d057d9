"""Two tiny vision transformers with random weights, and what `transformers` makes of images.

`python -m tests.vits` wrote them, and needs the `bench` extra. A saved classifier holds the hash of
one, so never write them again.
"""

import json

import numpy as np
from PIL import Image

from tests.support import DATA

FOLDERS = {kind: DATA / f"tiny-{kind}" for kind in ("dinov2", "vit")}
HUB = "facebook/dinov2-small"
REFERENCE = DATA / "vit_features.json"


def pictures():
    """Smooth images: one that is enlarged, a wide one and a tall one."""
    random = np.random.RandomState(0)
    coarse = [random.randint(0, 256, (4, 5, 3)).astype(np.uint8) for _ in range(3)]
    sizes = (9, 9), (61, 40), (25, 70)
    return [Image.fromarray(a).resize(size, 3) for a, size in zip(coarse, sizes, strict=True)]


def by_transformers(source):
    """The class token and the patches' mean after the last two layers, each through the norm."""
    import torch
    import transformers

    inputs = transformers.AutoImageProcessor.from_pretrained(source)(
        pictures(), return_tensors="pt"
    )
    model = transformers.AutoModel.from_pretrained(source, use_kernels=False).eval()
    with torch.inference_mode():
        found = model(**inputs, output_hidden_states=True)
        both = model.layernorm(found.hidden_states[-2]), found.last_hidden_state
    return np.array([np.hstack([a[:, 0], a[:, 1:].mean(axis=1)]) for a in both], float)


def _write():
    import torch
    import transformers as t

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 4}
    crop = {"size": {"shortest_edge": 15}, "crop_size": {"height": 12, "width": 12}}
    models = {
        # Its 7 by 7 positions are interpolated to 3 by 3.
        "dinov2": (
            t.Dinov2Model(t.Dinov2Config(image_size=28, **sizes)),
            t.BitImageProcessor(**crop),
        ),
        "vit": (
            t.ViTForImageClassification(t.ViTConfig(image_size=12, intermediate_size=12, **sizes)),
            t.ViTImageProcessor(size={"height": 12, "width": 12}),
        ),
    }
    for kind, (model, preprocessor) in models.items():
        for name, weight in model.named_parameters():
            torch.nn.init.normal_(weight, "norm" in name and name.endswith("weight"), 0.3)
        model.save_pretrained(FOLDERS[kind])
        preprocessor.save_pretrained(FOLDERS[kind])
    features = {kind: by_transformers(folder) for kind, folder in FOLDERS.items()}
    features[HUB] = by_transformers(HUB)[1, :, ::48]
    REFERENCE.write_text(json.dumps({k: a.round(6).tolist() for k, a in features.items()}) + "\n")


if __name__ == "__main__":
    _write()
