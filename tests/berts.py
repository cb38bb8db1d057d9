"""A tiny BERT with random weights, in the files and the names of an old Hugging Face checkpoint."""

import json

import numpy as np
import safetensors.numpy
import tokenizers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "the", "good", "bad", "film", "book", "##s"]
WIDTH, HEADS, LAYERS = 8, 2, 3


def write_bert(folder):
    """Returns the weights, by their present-day names."""
    rng = np.random.default_rng(0)
    shapes = {"embeddings.LayerNorm.weight": (WIDTH,), "embeddings.LayerNorm.bias": (WIDTH,)}
    for table, count in (("word", len(WORDS)), ("position", 64), ("token_type", 2)):
        shapes[f"embeddings.{table}_embeddings.weight"] = count, WIDTH
    parts = {f"attention.self.{role}": (WIDTH, WIDTH) for role in ("query", "key", "value")}
    parts |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
    parts |= {"intermediate.dense": (12, WIDTH), "output.dense": (WIDTH, 12)}
    for i in range(LAYERS):
        for part, shape in (parts | {"output.LayerNorm": (WIDTH,)}).items():
            shapes[f"encoder.layer.{i}.{part}.weight"] = shape
            shapes[f"encoder.layer.{i}.{part}.bias"] = shape[:1]
    weights = {
        name: rng.normal(name.endswith("Norm.weight"), 0.3, shape).astype(np.float16)
        for name, shape in shapes.items()
    }
    old = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in weights.items()
    }
    safetensors.numpy.save_file(old, folder / "model.safetensors")
    config = {
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": 12,
        "num_attention_heads": HEADS,
        "vocab_size": len(WORDS),
        "max_position_embeddings": 64,
    }
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {word: i for i, word in enumerate(WORDS)}
    tokenizers.BertWordPieceTokenizer(vocabulary).save(str(folder / "tokenizer.json"))
    return {name: array.astype(float) for name, array in weights.items()}
