"""The command line and the report that all experiments share."""

import argparse
import contextlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import jax
from threadpoolctl import threadpool_limits

from benchmarks.report import Row, rows_of, update_report, write_report


class Experiment(argparse.ArgumentParser):
    """A parser with `--preset`, `--data`, `--out` and `--cache`, to which you add your own flags.

    Args:
        data: What the folder `--data` holds, or None if the tasks are synthetic.
    """

    def __init__(
        self,
        name: str,
        description: str | None,
        presets: Collection[str],
        *,
        data: str | None = None,
        preset: str = "cpu",
    ) -> None:
        self.module = f"experiments.{name}"
        super().__init__(f"python -m {self.module}", description=description)
        about = f"the folder that holds {data} (default: $PACJAX_DATA, or data)"
        self.add_argument("--preset", choices=presets, default=preset)
        self.add_argument(
            "--data",
            type=Path,
            default=os.environ.get("PACJAX_DATA", "data"),
            help=about if data else "unused: the tasks are synthetic",
        )
        self.add_argument("--out", help="the JSON file to write")
        self.add_argument("--cache", type=Path, help="a folder that keeps each finished part")

    @contextlib.contextmanager
    def running(self, args: argparse.Namespace) -> Iterator[None]:
        """One BLAS thread, and no optimising for a quick run, which is nearly all compilation."""
        name = "jax_disable_most_optimizations"
        earlier = jax.config.read(name)
        jax.config.update(name, earlier or args.preset == "quick")
        try:
            with threadpool_limits(1, "blas"):
                yield
        finally:
            jax.config.update(name, earlier)

    def earlier_rows(self, args: argparse.Namespace, *flags: str) -> list[Row]:
        """The rows that `--out` holds, if it exists. It must be from a run with the same flags."""
        if not (args.out and Path(args.out).exists()):
            return []
        report = json.loads(Path(args.out).read_text())
        if report["command"].split()[3:] != ["--preset", args.preset, *flags]:
            self.error(
                f"{args.out} is from `{report['command']}`. Use that preset, or another file."
            )
        return rows_of(report)

    def report(
        self, args: argparse.Namespace, rows: list[Row], *flags: str, partial: bool = False
    ) -> None:
        """Print and write the rows.

        Args:
            flags: Those that, after `--preset`, make the whole report.
            partial: Whether to keep the rows that `--out` has for other settings and methods.
        """
        write = update_report if partial else write_report
        write(self.module, rows, args.out, ["--preset", args.preset, *flags])
