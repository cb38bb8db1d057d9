"""Pixel-swapped MNIST: each method's error on new tasks, beside a valid certificate of it.

The plot is saved beside --out, as a PNG file.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import jax

from benchmarks.report import write_report
from experiments.mnist.cells import Runner
from experiments.mnist.plot import plot
from experiments.mnist.presets import PRESETS
from experiments.mnist.tasks import read_images


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.mnist", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds mnist/")
    parser.add_argument("--out", help="the JSON file to write")
    parser.add_argument("--cache", type=Path, help="a folder that keeps models and finished cells")
    parser.add_argument("--validation", action="store_true", help="score the validation tasks")
    args = parser.parse_args()
    if args.preset == "quick":
        # It is nearly all compilation.
        jax.config.update("jax_disable_most_optimizations", True)
    try:
        images = read_images(args.data)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Put MNIST's four .gz files in that folder.")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(images, args.cache or Path(scratch), args.validation)
        for cell in PRESETS[args.preset]:
            print(f"{cell.setting}: {cell.method}", file=sys.stderr)
            rows += runner.rows(cell)
    arguments = ["--preset", args.preset, "--data", "DATA"] + ["--validation"] * args.validation
    write_report("experiments.mnist", rows, args.out, arguments)
    if args.out:
        plot(rows, Path(args.out).with_suffix(".png"))


if __name__ == "__main__":
    main()
