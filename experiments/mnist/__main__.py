"""Pixel-swapped MNIST: each method's error on new tasks, beside a valid certificate of it.

The plot is saved beside --out, as a PNG file. With --settings or --methods, only those rows of an
existing --out file are replaced.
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
from experiments.parts import earlier_rows, merged


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.mnist", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds mnist/")
    parser.add_argument("--out", help="the JSON file to write")
    parser.add_argument("--cache", type=Path, help="a folder that keeps models and finished cells")
    parser.add_argument("--validation", action="store_true", help="score the validation tasks")
    parser.add_argument("--settings", nargs="+", help="such as random_start_200; default: all")
    parser.add_argument("--methods", nargs="+", help="such as Catoni; default: all")
    args = parser.parse_args()
    cells = [
        cell
        for cell in PRESETS[args.preset]
        if cell.setting in (args.settings or [cell.setting])
        and cell.method in (args.methods or [cell.method])
    ]
    if not cells:
        parser.error(f"The {args.preset} preset runs none of those. docs/mnist.md lists its cells.")
    arguments = ["--preset", args.preset, "--data", "DATA"] + ["--validation"] * args.validation
    try:
        earlier = earlier_rows(args.out, arguments) if args.settings or args.methods else []
    except ValueError as error:
        parser.error(str(error))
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
        for cell in cells:
            print(f"{cell.setting}: {cell.method}", file=sys.stderr)
            rows += runner.rows(cell)
    rows = merged(earlier, rows, [(cell.setting, cell.method) for cell in PRESETS[args.preset]])
    write_report("experiments.mnist", rows, args.out, arguments)
    if args.out:
        plot(rows, Path(args.out).with_suffix(".png"))


if __name__ == "__main__":
    main()
