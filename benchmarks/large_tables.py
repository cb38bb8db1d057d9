"""The commands on large CSV files, against the known truth. Part of `benchmarks.scaling`.

A task's function is a shared curve of eight numbers and a category, plus its own intercept, slope
and wave. A numeric target adds normal noise, and a label is drawn from logits along that function.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

NOISE = 0.5
LABELS = np.array(["low", "middle", "high"])
Figures = dict[str, float]


class Case(NamedTuple):
    """The rows of each task to train on and of each new one, and how many of those are context."""

    training: list[int]
    new: list[int]
    context: int
    shots: int
    labels: bool = False


RAGGED = np.resize([20, 60, 100, 140, 180], 10_000).tolist()
MILLION = Case(RAGGED, [100] * 2_000, context=50, shots=50)
ONE_HUGE = Case([*RAGGED[:100], 100_000], [102_000], context=100_000, shots=2_000)


def measure(quick: bool) -> Iterator[tuple[str, str, Figures]]:
    """The setting, command and figures of each run."""
    many = MILLION._replace(training=RAGGED[:100], new=[100] * 20) if quick else MILLION
    name = f"{sum(many.training):,} rows in {len(many.training):,} tasks"
    cases = {
        name: many,
        f"{name}: labels": many._replace(labels=True),
        f"one task of {ONE_HUGE.context:,} rows": ONE_HUGE,
    }
    for setting, case in list(cases.items())[1:2] if quick else cases.items():
        with tempfile.TemporaryDirectory() as folder:
            for command, figures in run_case(case, Path(folder)):
                print(f"{setting}, {command}: {figures}", file=sys.stderr, flush=True)
                yield setting, f"pacjax {command}", figures


def run_case(case: Case, folder: Path, environment: Any = None) -> Iterator[tuple[str, Figures]]:
    """The figures of `fit`, `predict` and `evaluate`, each run when it is asked for."""
    # A child's peak memory starts from its parent's, so this process never holds the tables.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        truth, best = child.submit(write_tables, case, folder).result()
    fit = "fit train.csv --task task --target y --out model"
    yield "fit", run_command(fit, folder, environment)[0]

    predict = "predict model --context context.csv --query query.csv --out out.csv"
    figures, found = run_command(predict, folder, environment)[0], pd.read_csv(folder / "out.csv")
    if case.labels:
        wanted, probs = _log_probs(truth), found[[f"prob_{label}" for label in LABELS]].to_numpy()
        gaps = np.sum(np.exp(wanted) * (wanted - np.log(probs)), axis=1)
        yield "predict", figures | {"kl_from_truth": float(gaps.mean())}
    else:
        error = np.sqrt(np.mean((found["mean"] - truth) ** 2))
        yield "predict", figures | {"rmse_from_truth": float(error)}

    figures, printed = run_command(
        f"evaluate model new.csv --shots {case.shots} --json", folder, environment
    )
    scores = json.loads(printed)
    names = ["accuracy"] if case.labels else ["rmse", "coverage"]
    yield "evaluate", figures | {name: scores[name] for name in names} | best


def write_tables(case: Case, folder: Path) -> tuple[np.ndarray, Figures]:
    """Returns the true function at the query's rows, and the score of knowing it."""
    _table(0, case.training, case.labels)[0].to_csv(folder / "train.csv", index=False)
    new, truth = _table(1, case.new, case.labels)
    is_query = (new.groupby("task").cumcount() >= case.context).to_numpy()
    new.to_csv(folder / "new.csv", index=False)
    new[~is_query].to_csv(folder / "context.csv", index=False)
    new[is_query].drop(columns="y").to_csv(folder / "query.csv", index=False)
    if case.labels:
        correct = LABELS[_log_probs(truth).argmax(axis=1)] == new["y"]
        return truth[is_query], {"truth_accuracy": float(correct.mean())}
    return truth[is_query], {"truth_rmse": float(np.sqrt(np.mean((new["y"] - truth) ** 2)))}


def _table(seed: int, sizes: list[int], labels: bool) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(len(sizes)), sizes)
    x, site = rng.normal(size=(8, len(task))).round(4), rng.integers(4, size=len(task))
    intercept, slope, wave = rng.normal(size=(3, len(sizes)))[:, task]
    shared = np.sin(2 * x[0]) + 0.5 * x[1] * x[2] + 0.5 * x[3] + 0.3 * (site - 1.5)
    truth = shared + 0.7 * intercept + 0.3 * slope * x[3] + 0.3 * wave * np.cos(x[4])
    if labels:
        y = LABELS[(_log_probs(truth) + rng.gumbel(size=(len(task), 3))).argmax(axis=1)]
    else:
        y = (truth + NOISE * rng.normal(size=len(task))).round(4)
    inputs = {f"x{i}": column for i, column in enumerate(x)}
    inputs["site"] = np.array(["north", "east", "south", "west"])[site]
    return pd.DataFrame({"task": task + seed * 10**6, **inputs, "y": y}), truth


def _log_probs(truth: np.ndarray) -> np.ndarray:
    return log_softmax(3 * truth[:, None] * [-1, 0, 1] + [0, 1.5, 0], axis=1)


def run_command(arguments: str, folder: Path, *how: Any) -> tuple[Figures, str]:
    """`run_python` for a command of pacjax."""
    return run_python(["-m", "pacjax", *arguments.split()], folder, *how)


def run_python(
    arguments: list[str], folder: Path, environment: Any = None, one_core: bool = False
) -> tuple[Figures, str]:
    """The cost of one whole process, from starting Python, and what it printed."""
    pinned = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))] if one_core else []
    began, words = time.perf_counter(), [*pinned, sys.executable, *arguments]
    with subprocess.Popen(
        words, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    figures = {"wall_s": time.perf_counter() - began, "cpu_s": usage.ru_utime + usage.ru_stime}
    return figures | {"memory_mb": megabytes(usage.ru_maxrss)}, printed


def megabytes(maxrss: int) -> float:
    """From the unit in which this system reports a process's peak memory."""
    return maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
