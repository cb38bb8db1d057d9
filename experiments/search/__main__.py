"""The regret of `pacjax.search` on finished searches, beside searches with and without a history.

The plot is saved beside --out, as a PNG file. Beyond the quick preset, Optuna's GP sampler needs
torch, which the `bench` extra installs.
"""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.report import Row
from experiments.cache import cached
from experiments.runner import Experiment
from experiments.search import ridge, study, summary
from experiments.search.plot import plot
from experiments.search.protocol import searches_of

PUBLISHED, RIDGE = ("lcbench", "deepar", "xgboost", "buchwald"), "ridge"


class Preset(NamedTuple):
    """The data sets, the drawings in all and with misleading histories, and the samplers' seeds."""

    names: tuple[str, ...]
    num_drawings: int
    num_misled: int
    seeds: dict[str, int]


PRESETS = {
    "quick": Preset(("deepar",), 1, 0, {"TPE": 1}),
    "cpu": Preset((*PUBLISHED, RIDGE), 5, 2, {"TPE": 20, "Optuna's GP": 4}),
    "paper": Preset((*PUBLISHED, RIDGE), 21, 21, {"TPE": 50, "Optuna's GP": 20}),
}


def run(
    name: str, data: Path, preset: Preset, cache: Path | None
) -> tuple[list[list[Row]], list[Row]]:
    """The curves of each drawing, and those of the methods that use no history."""
    if name == RIDGE:
        searches = searches_of(ridge.searches(data / "grouped"))
    else:
        searches = searches_of(pd.read_parquet(data / "tuning" / f"{name}.parquet"))

    def part(label: str, number: int, compute: Callable[..., list[Row]], *first: Any) -> list[Row]:
        print(f"{name}: {label}, {number}", file=sys.stderr, flush=True)
        whole = functools.partial(compute, *first, searches, number)
        return cached(cache, f"search.{name}.{label.split()[-1]}.{number}", whole)

    from_scratch, drawings = study.of_random_search(searches), []
    for sampler, count in preset.seeds.items():
        for seed in range(count):
            from_scratch += part(sampler, seed, study.of_sampler, sampler)
    for drawing in range(preset.num_drawings):
        drawings.append(part("baselines", drawing, study.of_baselines))
        for method in (study.OURS, *(study.MISLED if drawing < preset.num_misled else ())):
            drawings[-1] += part(method, drawing, study.of_ours, method)
    return drawings, from_scratch


def main() -> None:
    parser = Experiment("search", __doc__, PRESETS, data="tuning/ and grouped/")
    args = parser.parse_args()
    preset = PRESETS[args.preset]
    with parser.running(args):
        found = {name: run(name, args.data, preset, args.cache) for name in preset.names}
    rows = [row for name, curves in found.items() for row in summary.regrets(name, *curves)]
    rows += summary.ratios({name: curves for name, curves in found.items() if name in PUBLISHED})
    parser.report(args, rows)
    if args.out:
        plot(rows, Path(args.out).with_suffix(".png"))


if __name__ == "__main__":
    main()
