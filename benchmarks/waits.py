"""What a user waits for, beside the last release and beside peers: `python -m benchmarks.waits`.

Every figure is from a fresh process. The two versions take turns, in one environment, each with a
home folder of its own that starts empty. The parts `grouped` and `evaluate` count the CPU time of
one core, and need Linux. The others need an idle machine.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from benchmarks import large_tables
from benchmarks.large_tables import Figures
from benchmarks.report import Row, rows_of, write_report
from benchmarks.serving import table

RELEASE = "859743f"
ROOT = Path(__file__).parents[1]
OURS, THEIRS, PEERS = "pacjax", f"release {RELEASE}", "peers"
COLD = "gp_map", "pacoh_nn", "maml_1"
# The setting, the method and its figures.
Measurements = Iterator[tuple[str, str, Figures]]


class Version(NamedTuple):
    """It works in `home`, whose folder `source` holds its package."""

    name: str
    home: Path

    @property
    def environment(self) -> dict[str, str]:
        """With no cache from elsewhere."""
        own = {"HOME": self.home, "XDG_CACHE_HOME": self.home / "cache", "TMPDIR": self.home}
        own["PYTHONPATH"] = Path(f"{self.home / 'source'}{os.pathsep}{ROOT}")
        usual = {k: v for k, v in os.environ.items() if "CACHE" not in k and "THREADS" not in k}
        return usual | {name: str(path) for name, path in own.items()}

    def command(self, arguments: str, one_core: bool = False, **tables: pd.DataFrame) -> Figures:
        """The cost of a whole command. Each of the `tables` is first saved as `NAME.csv`."""
        for name, rows in tables.items():
            rows.to_csv(self.home / f"{name}.csv", index=False)
        return large_tables.run_command(arguments, self.home, self.environment, one_core)[0]

    def timed(self, module: str, *arguments: Any, one_core: bool = False) -> Any:
        """What a module of `benchmarks` prints, as JSON."""
        words = ["-m", f"benchmarks.{module}", *map(str, arguments)]
        return json.loads(large_tables.run_python(words, self.home, self.environment, one_core)[1])


def commands(versions: list[Version], _: Path) -> Measurements:
    """In the order of a user's day. A name that repeats gives the median."""
    fits = {
        "3,000 rows": table(3, 100, 60, 8),
        "3,000 rows of a positive target": table(4, 100, 60, 8, positive=True),
        "300 rows": table(0, 20, 30),
    }
    for name, rows in [*fits.items()] * 3:
        for one in versions:
            figures = one.command("fit a.csv --task task --target y --out model", a=rows)
            yield f"the `fit` command, {name}", one.name, {"wait_s": figures["wall_s"]}
    for size in 10, 12, 14, 20, 30:
        context, query = table(1, size, size), table(2, size, size // 2).drop(columns="y")
        for one in versions:
            words = "predict model --context b.csv --query c.csv --out out.csv"
            figures = one.command(words, b=context, c=query)
            yield "a small `predict` command", one.name, {"wait_s": figures["wall_s"]}
    for one in versions:
        yield "a warm request", one.name, one.timed("serving", "warm", "model")


def serving(versions: list[Version], _: Path) -> Measurements:
    """Requests of many sizes, and a wide file."""
    for one in versions:
        one.command("fit a.csv --task task --target y --out model", a=table(0, 20, 30))
        yield "400 requests of other sizes", one.name, one.timed("serving", "varied", "model")
        yield "reading 5,000 rows of 1,000 columns", one.name, one.timed("serving", "wide")


def grouped(versions: list[Version], tables: Path) -> Measurements:
    """`pacjax.tables.fit` on real tables, and a request. A name that repeats gives the median."""
    for one in versions:
        found: list[tuple[str, str, float]]
        if one.name == PEERS:
            by_table = one.timed("peers.mixed_models", tables.resolve(), one_core=True).values()
            found = [("`fit` in process", k, wait) for each in by_table for k, wait in each.items()]
        else:
            by_table = one.timed("serving", "grouped", tables.resolve(), one_core=True)
            found = [(job, one.name, wait) for each in by_table for job, wait in each.items()]
        for job, method, seconds in found:
            yield f"{job}, median table, one core", method, {"wait_s": seconds}


def evaluate(versions: list[Version], _: Path) -> Measurements:
    """One new task with a long context."""
    for one in versions:
        large_tables.write_tables(large_tables.ONE_HUGE, one.home)
        one.command("fit train.csv --task task --target y --out model")
        figures = one.command("evaluate model new.csv --shots 2000", one_core=True)
        setting = "`evaluate`, 2,000 context rows and 100,000 queries, one core"
        yield setting, one.name, {"wait_s": figures["cpu_s"], "memory_mb": figures["memory_mb"]}


def million(versions: list[Version], _: Path) -> Measurements:
    """The cost of the fit, and the error of its predictions."""
    for one in versions:
        runs = large_tables.run_case(large_tables.MILLION, one.home, one.environment)
        fit, predict = next(runs)[1], next(runs)[1]
        figures = {"wait_s": fit["wall_s"], "memory_mb": fit["memory_mb"]}
        figures["rmse_from_truth"] = predict["rmse_from_truth"]
        yield "the `fit` command, a million rows", one.name, figures


def cold(versions: list[Version], _: Path) -> Measurements:
    """`pacjax.fit` as it is called by default, and its peers. The release tunes nothing."""
    for setting in COLD:
        for one in versions:
            ways = {OURS: ["fit", "untuned"], THEIRS: ["fit"], PEERS: ["peers"]}[one.name]
            for way in ways:
                for label, seconds in one.timed("cold", way, setting).items():
                    method = label if one.name == PEERS else one.name + label
                    yield f"3,000 steps of {setting}", method, {"wait_s": seconds}


PARTS: dict[str, Callable[[list[Version], Path], Measurements]] = {
    part.__name__: part for part in (grouped, commands, evaluate, million, serving, cold)
}


def installed(name: str, package: Path, home: Path) -> Version:
    """A copy of the package, compiled as pip does it."""
    shutil.copytree(package, home / "source/pacjax", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(home / "source", quiet=1)
    return Version(name, home)


def released(folder: Path) -> Path:
    """The release's tree, from git."""
    archive = ["git", "archive", f"--output={folder}/release.zip", RELEASE, "pacjax"]
    subprocess.run(archive, cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "release.zip", folder / "release")
    return folder / "release"


def summarized(found: dict[tuple[str, str], list[Figures]], earlier: list[Row]) -> list[Row]:
    """Medians, in place of earlier rows. `times_ours` is another method's wait over ours."""
    rows = [row for row in earlier if (row["setting"], row["method"]) not in found]
    rows = [row for row in rows if row["metric"] != "times_ours"]
    for (setting, method), runs in found.items():
        for metric in runs[0]:
            value = statistics.median(run[metric] for run in runs)
            rows.append({"setting": setting, "method": method, "metric": metric, "value": value})
    waits = [row for row in rows if row["metric"] == "wait_s"]
    ours = {row["setting"]: row["value"] for row in waits if row["method"] == OURS}
    rows += [
        row | {"metric": "times_ours", "value": row["value"] / ours[row["setting"]]}
        for row in waits
        if row["method"] != OURS and row["setting"] in ours
    ]
    settings = list(dict.fromkeys(row["setting"] for row in earlier + rows))
    return sorted(rows, key=lambda row: (settings.index(row["setting"]), row["method"] != OURS))


def main() -> None:
    """Measure, print and write the report. It keeps the rows of `--out` that were not measured."""
    parser = argparse.ArgumentParser("python -m benchmarks.waits", description=__doc__)
    add, sides = parser.add_argument, {"ours": OURS, "release": THEIRS, "peers": PEERS}
    add("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    add("--sides", nargs="+", choices=sides, default=[*sides], help="peers need R and two extras")
    add("--release", type=Path, help="a checkout of it, in place of one from git")
    add("--tables", type=Path, help="the set `grouped`, as `experiments.comparison` cuts it")
    add("--out", type=Path, help="the JSON report")
    args = parser.parse_args()
    if "grouped" in args.parts and args.tables is None:
        parser.error("The part `grouped` needs --tables.")
    found: dict[tuple[str, str], list[Figures]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder, versions = Path(name), []
        for side in args.sides:
            tree = (args.release or released(folder)) if side == "release" else ROOT
            versions.append(installed(sides[side], tree / "pacjax", folder / f"home_{side}"))
        for part in args.parts:
            able = [one for one in versions if one.name != PEERS or part in ("grouped", "cold")]
            for setting, method, figures in PARTS[part](able, args.tables):
                print(f"{setting}, {method}: {figures}", file=sys.stderr, flush=True)
                found.setdefault((setting, method), []).append(figures)
    earlier = rows_of(json.loads(args.out.read_text())) if args.out and args.out.exists() else []
    flags = ["--tables", "DIR/grouped"]
    write_report("benchmarks.waits", summarized(found, earlier), args.out, flags)


if __name__ == "__main__":
    main()
