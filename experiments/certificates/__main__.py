"""How tight certificates are, and whether calibrated intervals and label sets cover."""

import argparse
from pathlib import Path

import jax
from threadpoolctl import threadpool_limits

from benchmarks.report import write_report
from experiments.certificates import coverage, tightness


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.certificates", description=__doc__)
    parser.add_argument("--preset", choices=tightness.PRESETS, default="cpu")
    parser.add_argument("--data", help="unused: the tasks are synthetic")
    parser.add_argument("--out", help="the JSON file to write")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each finished study")
    args = parser.parse_args()
    # The quick run is nearly all compilation.
    jax.config.update("jax_disable_most_optimizations", args.preset == "quick")
    with threadpool_limits(1, "blas"):
        rows = coverage.all_rows(args.preset, args.cache)
        rows += tightness.all_rows(args.preset, args.cache)
    write_report("experiments.certificates", rows, args.out, ["--preset", args.preset])


if __name__ == "__main__":
    main()
