"""Why BMAML leads PACMAML on Omniglot: one change at a time, on validation classes at 10 rows."""

import functools

import numpy as np

from benchmarks.report import Row
from experiments.cache import cached
from experiments.images import grid
from experiments.images.data import omniglot, shrunk
from experiments.images.grid import Setting
from experiments.images.presets import PRESETS
from experiments.runner import Experiment
from pacjax.networks import Conv4

# Ding et al.'s rates for PACMAML are also the ones that the search chose.
VARIANTS = {
    "BMAML, searched rates": ("bmaml", Setting(1e-3, 0.1 / 3)),
    "BMAML, published rates": ("bmaml", Setting(1e-4, 0.003)),
    "PACMAML": ("pacmaml", Setting(1e-3, 0.03)),
    "PACMAML, alpha 10": ("pacmaml", Setting(1e-3, 0.03, 10.0)),
    "PACMAML, alpha 100": ("pacmaml", Setting(1e-3, 0.03, 100.0)),
    "MAML through Adagrad": ("maml-adagrad", Setting(1e-3, 0.03)),
}


def main() -> None:
    parser = Experiment("images.ablation", __doc__, ["cpu"], data="omniglot/")
    args = parser.parse_args()
    spec = next(spec for spec in PRESETS["cpu"].grids if not spec.frozen)
    pools = shrunk(omniglot(args.data), spec.side)
    pools, budget = pools._replace(test=pools.validation), spec.budget._replace(trials=1)

    def run(label: str) -> list[Row]:
        method, setting = VARIANTS[label]
        (row,) = grid.cell(method, 10, Conv4(spec.width), pools, setting, budget)
        where = {"setting": "omniglot_whole_10", "method": label, "metric": "validation_accuracy"}
        score = grid.estimate(np.array(row["accuracies"]))
        return [where | score | {"chosen": row["chosen"], "decimals": 3}]

    with parser.running(args):
        parts = [cached(args.cache, f"ablation.{v}", functools.partial(run, v)) for v in VARIANTS]
    parser.report(args, [row for part in parts for row in part])


if __name__ == "__main__":
    main()
