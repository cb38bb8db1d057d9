"""Few-shot images: a certified Conv4, and five meta-learners against the size of observed tasks."""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.report import Row
from experiments.cache import cached
from experiments.images import grid, pretrained, prototypes
from experiments.images.data import READERS, WAYS, Pools, shrunk
from experiments.images.presets import PRESETS, Grid, Preset
from experiments.parts import merged
from experiments.runner import Experiment
from pacjax.networks import Conv4


def run(name: str, pools: Pools, preset: Preset, cache: Path | None, whole: bool) -> list[Row]:
    """All rows of one data set, or with `whole` just those of networks trained from scratch."""
    pools = Pools(*(pool.select(pool.names[: preset.most_classes]) for pool in pools))
    training = preset.classifiers[name]
    checkpoints = cache and cache / "checkpoints"
    trained = functools.cache(lambda: prototypes.train(pools.training, training, checkpoints))

    def training_cost() -> list[Row]:
        began = time.process_time()
        trained()
        return [{"steps": training.steps, "cpu_seconds": round(time.process_time() - began)}]

    def classifier() -> list[Row]:
        (cost,) = cached(cache, "training", training_cost)
        learner = prototypes.classifier(training, WAYS)
        rows = prototypes.certified(learner, trained(), pools.test, preset.certified_tasks)
        pixels = grid.estimate(grid.nearest_mean(pools, preset.certified_tasks))
        return [
            *({"method": "class_means", **row, **cost} for row in rows),
            {"method": "nearest_pixels", "metric": "accuracy", **pixels},
        ]

    @functools.cache
    def features() -> Pools:
        return prototypes.feature_pools(pools, training, trained(), blocks=3)

    rows = []
    if not whole:
        print(f"{name}: the certified classifier", file=sys.stderr)
        rows += [{"setting": name, **row} for row in cached(cache, "classifier", classifier)]
    for spec in preset.grids:
        if name in spec.data_sets and not (whole and spec.frozen):
            images = functools.cache(functools.partial(shrunk, pools, spec.side))
            rows += _compare(name, spec, features if spec.frozen else images, cache)
    return rows


def _compare(name: str, spec: Grid, inputs: Callable[[], Pools], cache: Path | None) -> list[Row]:
    """A grid's rows. Its `inputs` take time to make, and finished cells do not need them."""
    kind = "frozen" if spec.frozen else "whole"
    network = grid.dense_block(spec.width) if spec.frozen else Conv4(spec.width)

    def cell(method: str, size: int, **changes: int) -> list[Row]:
        print(f"{name}, {kind}: {method} on {size} rows", file=sys.stderr)
        first, budget = spec.plan(name, method, size)
        if spec.searches_once and size != spec.sizes[0]:
            first = grid.Setting(**kept_cell(method, spec.sizes[0])["chosen"])
            budget = budget._replace(trials=1)
        return grid.cell(method, size, network, inputs(), first, budget._replace(**changes))

    def nearest_mean() -> list[Row]:
        return [{"accuracies": grid.nearest_mean(inputs(), spec.budget.test_tasks).tolist()}]

    def kept(label: str, compute: Callable[[], list[Row]]) -> Row:
        return cached(cache, f"{kind}.{label}", compute)[0]

    @functools.cache
    def kept_cell(method: str, size: int) -> Row:
        return kept(f"{method}.{size}", functools.partial(cell, method, size))

    baselines = {
        "nearest_mean": kept("nearest_mean", nearest_mean),
        "untrained": kept("untrained", lambda: cell("pacoh", spec.sizes[0], steps=0)),
    }
    rows = []
    for size in spec.sizes:
        cells = {method: kept_cell(method, size) for method in spec.methods}
        rows += [{"setting": f"{name}_{kind}_{size}", **row} for row in _column(cells | baselines)]
    return rows


def _column(cells: dict[str, Row]) -> list[Row]:
    """Each method's accuracy, and PACMAML's lead over PACOH on the same seeds and episodes."""
    rows, accuracies = [], {}
    for method, cell in cells.items():
        details = dict(cell)
        accuracies[method] = np.array(details.pop("accuracies"))
        score = grid.estimate(accuracies[method])
        rows.append({"method": method, "metric": "accuracy", **score, **details})
    lead = grid.estimate(accuracies["pacmaml"] - accuracies["pacoh"])
    rows.append({"method": "pacmaml_minus_pacoh", "metric": "lead", **lead})
    return [row | {"decimals": 3} for row in rows]


def main() -> None:
    parser = Experiment("images", __doc__, PRESETS, data="the data sets")
    parser.add_argument("--only", nargs="+", choices=READERS, help="run just these data sets")
    parser.add_argument(
        "--whole", action="store_true", help="run just the whole networks; keep --out's other rows"
    )
    args = parser.parse_args()
    flags = ["--only", *args.only] if args.only else []
    preset = PRESETS[args.preset]
    if not set(args.only or ()) <= set(preset.classifiers):
        parser.error(f"the {args.preset} preset has only {', '.join(preset.classifiers)}")
    names = list(args.only or preset.classifiers)
    earlier = parser.earlier_rows(args, *flags) if args.whole else []
    if args.whole:
        names = [n for n in names if any(n in g.data_sets and not g.frozen for g in preset.grids)]
    if not names:
        parser.error(f"the {args.preset} preset trains no whole network on these data sets")
    try:
        # All are read first, so that a missing file does not end a long run halfway.
        data_sets = {name: READERS[name](args.data) for name in names}
    except (OSError, ValueError) as error:
        parser.error(f"{error} (docs/few-shot-results.md says what --data must hold)")
    rows = []
    with parser.running(args):
        for name, pools in data_sets.items():
            cache = args.cache and args.cache / f"images.{args.preset}.{name}"
            rows += run(name, pools, preset, cache, args.whole)
            if name == "cifar_fs" and not args.whole:
                rows += pretrained.run(pools, pretrained.STUDIES[args.preset], cache)
    rows = [{**row, "decimals": row.get("decimals", prototypes.DECIMALS)} for row in rows]
    parser.report(args, merged(earlier, rows), *flags)


if __name__ == "__main__":
    main()
