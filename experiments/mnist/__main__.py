"""Pixel-swapped MNIST: each method's error on new tasks, beside a valid certificate of it.

The plot is saved beside --out, as a PNG file. With --settings or --methods, only those rows of an
existing --out file are replaced.
"""

import sys
import tempfile
from pathlib import Path

from experiments.mnist.cells import Runner
from experiments.mnist.plot import plot
from experiments.mnist.presets import PRESETS
from experiments.mnist.tasks import read_images
from experiments.parts import merged
from experiments.runner import Experiment


def main() -> None:
    parser = Experiment("mnist", __doc__, PRESETS, data="mnist/")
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
    flags = ["--data", "DATA"] + ["--validation"] * args.validation
    earlier = parser.earlier_rows(args, *flags) if args.settings or args.methods else []
    try:
        images = read_images(args.data)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Put MNIST's four .gz files in that folder.")
    rows = []
    with parser.running(args), tempfile.TemporaryDirectory() as scratch:
        runner = Runner(images, args.cache or Path(scratch), args.validation)
        for cell in cells:
            print(f"{cell.setting}: {cell.method}", file=sys.stderr)
            rows += runner.rows(cell)
    rows = merged(earlier, rows, [(cell.setting, cell.method) for cell in PRESETS[args.preset]])
    parser.report(args, rows, *flags)
    if args.out:
        plot(rows, Path(args.out).with_suffix(".png"))


if __name__ == "__main__":
    main()
