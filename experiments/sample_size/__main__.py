"""Error on new tasks of 5 rows against the size of the observed tasks, with the bounds' terms.

The plot is saved beside --out, as a PNG file.
"""

import functools
import sys
from pathlib import Path

import optax

from experiments.cache import cached
from experiments.runner import Experiment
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
        strengths=(1, 5),
        reptile_optimizer=optax.sgd,
        reptile_rate=0.02,
    ),
    "paper": Preset(draws=8, seeds=5, steps=8000, target_tasks=20),
}


def main() -> None:
    parser = Experiment("sample_size", __doc__, PRESETS)
    args = parser.parse_args()
    preset, rows = PRESETS[args.preset], []
    with parser.running(args):
        for method in preset.methods:
            for size in preset.sizes:
                print(f"{method}: {size} rows", file=sys.stderr)
                compute = functools.partial(cell, method, size, preset)
                rows += cached(args.cache, f"sample_size.{args.preset}.{method}.{size}", compute)
    rows = [row | {"decimals": 3 if row["metric"] == "rmse" else 4} for row in rows]
    parser.report(args, rows + contrasts(rows))
    if args.out:
        plot(rows, Path(args.out).with_suffix(".png"))


if __name__ == "__main__":
    main()
