"""From JPEG files to DINOv2's features, beside `transformers` on torch. Needs the `bench` extra.

`python -m benchmarks.encoding [--quick] --out FILE.json`
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.report import Row, num_cores, write_report
from pacjax.networks import Vit

SOURCE = "facebook/dinov2-small"
PEER_BATCHES = 2, 8, 48
# Of the largest feature.
TOLERANCE = 1e-3

Encode = Callable[[list[Path]], np.ndarray]


def photographs(folder: Path, count: int) -> list[Path]:
    """Made-up ones of 500 by 375 pixels, with detail at two scales."""
    rng, paths = np.random.default_rng(0), [folder / f"{i}.jpg" for i in range(count)]
    for path in paths:
        coarse = Image.fromarray(rng.integers(0, 224, (12, 16, 3), np.uint8)).resize((500, 375))
        grain = rng.integers(0, 16, (375, 500, 3))
        Image.fromarray((np.asarray(coarse) + grain).clip(max=255).astype(np.uint8)).save(path)
    return paths


def peers(batches: tuple[int, ...]) -> dict[str, Encode]:
    """With the model already in memory, fused attention, and a thread for each core."""
    import torch
    import transformers

    torch.set_num_threads(num_cores())
    prepare = transformers.AutoImageProcessor.from_pretrained(SOURCE, backend="pil")
    # Its default is to fetch compiled kernels from the hub, which takes a further package.
    model = transformers.AutoModel.from_pretrained(
        SOURCE, attn_implementation="sdpa", use_kernels=False
    ).eval()

    def encode(size: int, paths: list[Path]) -> np.ndarray:
        parts = []
        for start in range(0, len(paths), size):
            inputs = prepare(list(map(Image.open, paths[start:][:size])), return_tensors="pt")
            with torch.inference_mode():
                parts.append(model(**inputs).pooler_output.numpy())
        return np.concatenate(parts)

    return {f"transformers, batches of {n}": functools.partial(encode, n) for n in batches}


def compare(contenders: dict[str, Encode], paths: list[Path], rounds: int) -> list[Row]:
    """The contenders take turns, once each has given the features of the first."""
    ours, *others = contenders
    features = {name: encode(paths[:4]) for name, encode in contenders.items()}
    figures: dict[str, dict[str, float]] = {name: {} for name in contenders}
    errors = {n: abs(features[n] - features[ours]).max() / abs(features[n]).max() for n in others}
    if not max(errors.values()) < TOLERANCE:
        raise RuntimeError(f"The features differ from those of pacjax: {errors}.")
    clocks = {"image_ms": time.perf_counter, "image_cpu_ms": time.process_time}
    times = {(name, metric): list[float]() for name in contenders for metric in clocks}
    for _ in range(rounds):
        for name, encode in contenders.items():
            began = {metric: clock() for metric, clock in clocks.items()}
            encode(paths)
            for metric, clock in clocks.items():
                times[name, metric].append(1e3 * (clock() - began[metric]) / len(paths))
    for (name, metric), values in times.items():
        figures[name][metric] = statistics.median(values)
    for name in others:
        ratios = np.divide(times[name, "image_ms"], times[ours, "image_ms"])
        figures[name] |= {"speedup": np.median(ratios), "feature_error": errors[name]}
    return [
        {"setting": SOURCE, "method": name, "metric": metric, "value": float(value)}
        for name, found in figures.items()
        for metric, value in found.items()
    ]


def main() -> None:
    """Measure, print and write the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one turn of 8 images")
    parser.add_argument("--out", help="the JSON report")
    arguments = parser.parse_args()
    count, rounds, batches = (8, 1, (8,)) if arguments.quick else (48, 4, PEER_BATCHES)
    contenders: dict[str, Encode] = {"pacjax": Vit.from_pretrained(SOURCE).encode}
    with tempfile.TemporaryDirectory() as folder:
        rows = compare(contenders | peers(batches), photographs(Path(folder), count), rounds)
    write_report("benchmarks.encoding", rows, arguments.out)


if __name__ == "__main__":
    main()
