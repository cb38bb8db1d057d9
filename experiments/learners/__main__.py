"""Every learner with its defaults, on six families, with few and many tasks and shots."""

import functools
import itertools
import sys

from benchmarks.report import Row
from experiments.cache import cached
from experiments.learners.families import FAMILIES
from experiments.learners.methods import METHODS
from experiments.learners.study import DEFAULT, NAIVE, PRIOR, Cell, run, with_ratios
from experiments.runner import Experiment

COUNTS = 20, 100, 1000


def cells(preset: str) -> list[Cell]:
    """All that a preset runs. The neural process also gets the tasks and steps that it needs."""
    if preset == "quick":
        return [Cell(method, "linear", 20, 10, 0.1) for method in (PRIOR, "pacoh-linear-head")]
    new, effort = (120, 1) if preset == "cpu" else (1000, 10)
    found = [Cell(method, family, 0, new) for method in (PRIOR, NAIVE) for family in FAMILIES]
    for method, count, family in itertools.product([DEFAULT, *METHODS], COUNTS, FAMILIES):
        if method == DEFAULT:
            is_able = family != "outputs"
        else:
            is_able = family != "labels" or METHODS[method].classifies
        found += [Cell(method, family, count, new, effort)] * is_able
    return found + [Cell("neural-process", family, 5000, new, 4 * effort) for family in FAMILIES]


def main() -> None:
    parser = Experiment("learners", __doc__, ("quick", "cpu", "paper"))
    parser.add_argument("--methods", nargs="+", choices=[PRIOR, NAIVE, DEFAULT, *METHODS])
    parser.add_argument("--tasks", nargs="+", type=int, help="only these numbers of tasks")
    parser.add_argument("--finished", action="store_true", help="just report what --cache has")
    args, rows = parser.parse_args(), list[Row]()
    with parser.running(args):
        for cell in cells(args.preset):
            name = f"learners.{args.preset}.{cell.method}.{cell.family}.{cell.tasks}"
            is_kept = args.cache is not None and (args.cache / f"{name}.json").exists()
            is_wanted = cell.method in (args.methods or [cell.method])
            is_wanted &= cell.tasks in (args.tasks or [cell.tasks])
            if is_kept or cell.method == PRIOR or (is_wanted and not args.finished):
                rows += cached(args.cache, name, functools.partial(run, cell))
                print(name, file=sys.stderr)
    parser.report(args, with_ratios(rows))


if __name__ == "__main__":
    main()
