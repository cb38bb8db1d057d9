"""Accuracy on LEOPARD's few-shot tasks after meta-training on GLUE, beside Ding et al.'s."""

import argparse
import os
from pathlib import Path

import jax
from threadpoolctl import threadpool_limits

from benchmarks.report import write_report
from experiments.text.study import PRESETS, run


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.text", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("PACJAX_DATA", "data"),
        help="the folder that holds glue/ and leopard/ (default: $PACJAX_DATA, or data)",
    )
    parser.add_argument("--out", help="the JSON file to write")
    parser.add_argument("--cache", type=Path, help="a folder for encoded texts and finished runs")
    args = parser.parse_args()
    for folder in (args.data / "glue", args.data / "leopard"):
        if not folder.is_dir():
            parser.error(f"There is no folder {folder}. docs/text.md says where to get the data.")
    if args.preset == "quick":
        # It is nearly all compilation.
        jax.config.update("jax_disable_most_optimizations", True)
    with threadpool_limits(1, "blas"):
        rows = run(args.preset, PRESETS[args.preset], args.data, args.cache)
    write_report("experiments.text", rows, args.out, ["--preset", args.preset])


if __name__ == "__main__":
    main()
