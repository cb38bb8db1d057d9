"""How tight certificates are, and whether calibrated intervals and label sets cover."""

import argparse
from pathlib import Path

import jax
from threadpoolctl import threadpool_limits

from benchmarks.report import update_report, write_report
from experiments.certificates import coverage, tightness

STUDIES = {"coverage": coverage.all_rows, "tightness": tightness.all_rows}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.certificates", description=__doc__)
    parser.add_argument("--preset", choices=tightness.PRESETS, default="cpu")
    parser.add_argument("--data", help="unused: the tasks are synthetic")
    parser.add_argument("--out", help="the JSON file to write")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each finished study")
    parser.add_argument("--study", choices=STUDIES, help="run one, and replace its rows in --out")
    args = parser.parse_args()
    # The quick run is nearly all compilation.
    jax.config.update("jax_disable_most_optimizations", args.preset == "quick")
    with threadpool_limits(1, "blas"):
        names = [args.study] if args.study else STUDIES
        rows = [row for name in names for row in STUDIES[name](args.preset, args.cache)]
    report = update_report if args.study else write_report
    report("experiments.certificates", rows, args.out, ["--preset", args.preset])


if __name__ == "__main__":
    main()
