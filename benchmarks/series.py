"""Fitting many daily series and forecasting them all: `python -m benchmarks.series`.

A shop's sales have its own level and trend, a shared yearly cycle, a weekly one that is partly its
own, and normal noise. The commands are timed whole, from starting Python, on CSV files.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.large_tables import run_command
from benchmarks.report import write_report

HORIZON, NOISE = 28, 5.0
COMMANDS = {
    "fit": "fit sales.csv --task shop --target sales --order-by date --out model",
    "predict": f"predict model --context sales.csv --horizon {HORIZON} --out out.csv",
}


def write_table(folder: Path, num_shops: int, num_days: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[shops, HORIZON]` sales that follow the table's, and the seasonal last values."""
    rng, days = np.random.default_rng(0), np.arange(num_days + HORIZON)
    level, trend = rng.normal([200, 0], [30, 0.02], (num_shops, 2)).T[..., None]
    week = np.array([-10, -12, -8, -4, 6, 30, -2]) + rng.normal(0, 3, (num_shops, 7))
    mean = level + trend * days + week[:, days % 7] + 15 * np.sin(2 * np.pi * days / 365.25)
    past, later = np.split(rng.normal(mean, NOISE).round(2), [num_days], axis=1)
    dates = pd.date_range("2021-01-04", periods=num_days)
    index = pd.MultiIndex.from_product([range(num_shops), dates], names=["shop", "date"])
    pd.DataFrame({"sales": past.ravel()}, index).to_csv(folder / "sales.csv")
    return later, np.tile(past[:, -7:], HORIZON // 7)


def main() -> None:
    """Measure, print and write the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few short series, as a check")
    parser.add_argument("--out", help="the JSON report")
    arguments = parser.parse_args()
    num_shops, num_days = (12, 70) if arguments.quick else (1_000, 1_096)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    with tempfile.TemporaryDirectory() as name:
        # A child's peak memory starts from its parent's, so this process never holds the table.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            later, seasonal = child.submit(write_table, Path(name), num_shops, num_days).result()
        figures = {verb: run_command(words, Path(name))[0] for verb, words in COMMANDS.items()}
        found = pd.read_csv(Path(name) / "out.csv")
    figures["predict"] |= {
        "rmse": np.sqrt(np.mean((found["mean"] - later.ravel()) ** 2)),
        "seasonal_last_value_rmse": np.sqrt(np.mean((seasonal - later) ** 2)),
        "noise": NOISE,
        "coverage": np.mean((found["lower"] <= later.ravel()) & (later.ravel() <= found["upper"])),
    }
    setting = f"{num_shops:,} series of {num_days:,} days"
    rows = [
        {"setting": setting, "method": f"pacjax {verb}", "metric": metric, "value": float(value)}
        for verb, own in figures.items()
        for metric, value in own.items()
    ]
    write_report("benchmarks.series", rows, arguments.out)


if __name__ == "__main__":
    main()
