"""Error on new tasks of 5 rows against the size of the observed tasks, with the bounds' terms.

The plot is saved beside --out, as a PNG file.
"""

import argparse
import functools
import sys
from pathlib import Path

import jax
import optax
from threadpoolctl import threadpool_limits

from benchmarks.report import write_report
from experiments.cache import cached
from experiments.sample_size.claims import contrasts
from experiments.sample_size.plot import plot
from experiments.sample_size.study import Preset, cell

PRESETS = {
    "quick": Preset(
        draws=1,
        seeds=1,
        steps=100,
        sizes=(10,),
        methods=("pacoh", "pacmaml"),
        target_tasks=8,
        temperatures=(30,),
        ratios=(0.2,),
    ),
    "cpu": Preset(
        draws=16,
        seeds=1,
        steps=2000,
        ratios=(0.1, 0.4),
        inner_rates=(0.01, 0.03),
        strengths=(1,),
        reptile_optimizer=optax.sgd,
        reptile_rate=0.02,
    ),
    "paper": Preset(draws=8, seeds=5, steps=8000, target_tasks=20),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m experiments.sample_size", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, default="cpu")
    parser.add_argument("--data", help="unused: the tasks are synthetic")
    parser.add_argument("--out", help="the JSON file to write")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each finished cell")
    args = parser.parse_args()
    preset, rows = PRESETS[args.preset], []
    if args.preset == "quick":
        # It is nearly all compilation.
        jax.config.update("jax_disable_most_optimizations", True)
    with threadpool_limits(1, "blas"):
        for method in preset.methods:
            for size in preset.sizes:
                print(f"{method}: {size} rows", file=sys.stderr)
                compute = functools.partial(cell, method, size, preset)
                rows += cached(args.cache, f"sample_size.{args.preset}.{method}.{size}", compute)
    rows = [row | {"decimals": 3 if row["metric"] == "rmse" else 4} for row in rows]
    write_report(
        "experiments.sample_size", rows + contrasts(rows), args.out, ["--preset", args.preset]
    )
    if args.out:
        plot(rows, Path(args.out).with_suffix(".png"))


if __name__ == "__main__":
    main()
