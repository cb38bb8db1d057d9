"""What a user waits for, beside a release: `python -m benchmarks.waits`. It needs a git clone.

Every figure is from a fresh process. The two versions take turns, in one environment, each with a
home folder of its own that starts empty.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.report import Row, write_report
from benchmarks.serving import table

RELEASE = "5a47dbf"
ROOT = Path(__file__).parents[1]
FIT = "-m", "pacjax", "fit", "--task", "task", "--target", "y"
Figures = dict[str, float]


class Version(NamedTuple):
    """The folder that holds its package, and the one that it works in."""

    name: str
    source: Path
    home: Path

    def python(self, *arguments: str | Path) -> tuple[float, str]:
        """The wall time and the output of one process."""
        own = {"PYTHONPATH": self.source, "HOME": self.home, "XDG_CACHE_HOME": self.home / "cache"}
        environment = {k: v for k, v in os.environ.items() if "CACHE" not in k} | own
        began = time.perf_counter()
        output = subprocess.check_output(
            [sys.executable, *arguments], cwd=self.home, env=environment, stderr=subprocess.DEVNULL
        )
        return time.perf_counter() - began, output.decode()

    def written(self, name: str, rows: pd.DataFrame) -> str:
        """Save a table for the next command."""
        rows.to_csv(self.home / name, index=False)
        return name

    def serving(self, *arguments: str | Path) -> Figures:
        """See `benchmarks/serving.py`."""
        return json.loads(self.python(ROOT / "benchmarks/serving.py", *arguments)[1])


def fit(version: Version, rows: pd.DataFrame, model: str) -> Figures:
    """The whole command."""
    return {"wait_s": version.python(*FIT, version.written("a.csv", rows), "--out", model)[0]}


def predict(version: Version, num_tasks: int, most_rows: int) -> Figures:
    """The whole command, with the model of the first fit."""
    context = version.written("b.csv", table(1, num_tasks, most_rows))
    query = version.written("c.csv", table(2, num_tasks, most_rows // 2).drop(columns="y"))
    files = "--context", context, "--query", query, "--out", "out.csv"
    return {"wait_s": version.python("-m", "pacjax", "predict", "first", *files)[0]}


def cases() -> list[tuple[str, Callable[[Version], Figures]]]:
    """In the order of a user's day. A name that repeats gives the median."""
    later, amounts = table(3, 100, 60, 8), table(4, 100, 60, 8, positive=True)
    return [
        ("the first fit, 300 rows", lambda v: fit(v, table(0, 20, 30), "first")),
        ("a later fit, 3,000 rows of other columns", lambda v: fit(v, later, "later")),
        ("the same, of a positive target", lambda v: fit(v, amounts, "later")),
        ("the first predict", lambda v: predict(v, 10, 8)),
        *(
            ("a later predict, of other sizes", lambda v, n=n: predict(v, n, n))
            for n in (14, 20, 30)
        ),
        ("predict, 10,000 ragged tasks", lambda v: predict(v, 10_000, 50)),
        ("a warm request", lambda v: v.serving("warm", "first")),
        ("reading 5,000 rows of 1,000 columns", lambda v: v.serving("wide")),
    ]


def measure(ours: Version, release: Version) -> list[Row]:
    """Both versions' figures, and the speed-up."""
    found: dict[tuple[str, str], list[Figures]] = {}
    for name, case in cases():
        for version in ours, release:
            found.setdefault((name, version.name), []).append(case(version))
            print(name, version.name, found[name, version.name], file=sys.stderr, flush=True)
    # The release cannot take part, since it crashes before the 400th request.
    for whose, version in ("this version", ours), ("the release", release):
        name = f"400 requests, to a model that {whose} saved"
        found[name, ours.name] = [ours.serving("varied", version.home / "first")]
    medians = {
        key: {metric: statistics.median(run[metric] for run in runs) for metric in runs[0]}
        for key, runs in found.items()
    }
    for (name, method), figures in medians.items():
        if method == release.name:
            medians[name, ours.name]["speedup"] = (
                figures["wait_s"] / medians[name, ours.name]["wait_s"]
            )
    return [
        {"setting": setting, "method": method, "metric": metric, "value": value}
        for (setting, method), figures in medians.items()
        for metric, value in figures.items()
    ]


def main() -> None:
    """Measure, print and write the report."""
    parser = argparse.ArgumentParser("python -m benchmarks.waits", description=__doc__)
    parser.add_argument("--out", help="the JSON report")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        archive = ["git", "archive", f"--output={folder}/release.tar", RELEASE, "pacjax"]
        subprocess.run(archive, cwd=ROOT, check=True)
        with tarfile.open(folder / "release.tar") as files:
            files.extractall(folder / "release", filter="data")
        ours = Version("pacjax", ROOT, folder / "a")
        release = Version(f"release {RELEASE}", folder / "release", folder / "b")
        for version in ours, release:
            version.home.mkdir()
            # As pip does when it installs.
            compileall.compile_dir(version.source / "pacjax", quiet=1)
        rows = measure(ours, release)
    write_report("benchmarks.waits", rows, arguments.out)


if __name__ == "__main__":
    main()
