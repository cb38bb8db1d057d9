"""What a user waits for, apart from training steps. Part of `benchmarks.speed`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

# Names load on first use, so these scripts use some.
_IMPORT = """
import time, jax
began = time.perf_counter()
import pacjax
{}
print(time.perf_counter() - began)
"""
_SECOND_FIT = """
import sys, time, jax, optax, pacjax
learner, optimizer = pacjax.pacoh(pacjax.base.gp()), optax.adam(1e-3)
for key in list(jax.random.split(jax.random.key(0))):
    tasks = pacjax.environments.sinusoid(key)
    print("fit begins", file=sys.stderr, flush=True)
    began = time.perf_counter()
    pacjax.fit(key, learner, tasks, optimizer, 1000, tasks_per_step=5)
print(time.perf_counter() - began)
"""
_COMPILED = "Finished XLA compilation"


def measure(quick: bool) -> dict[str, dict[str, float]]:
    """Each wait in seconds, in a fresh process, and the compilations where they matter."""
    repeats = range(1 if quick else 5)

    def after_jax(line: str) -> dict[str, float]:
        seconds = (float(_python("-c", _IMPORT.format(line))[1].stdout) for _ in repeats)
        return {"wait_s": statistics.median(seconds)}

    second = _python("-c", _SECOND_FIT)[1]
    helps = (_python("-m", "pacjax", "--help")[0] for _ in repeats)
    num_tasks = 500 if quick else 10_000
    return {
        "import pacjax, after jax": after_jax(""),
        "the same, and load fit, pacoh and base.gp": after_jax(
            "pacjax.fit, pacjax.pacoh, pacjax.base.gp"
        ),
        "pacjax --help": {"wait_s": statistics.median(helps)},
        "a second fit of 1,000 steps, on other tasks": {
            "wait_s": float(second.stdout),
            "compilations": second.stderr.rpartition("fit begins")[2].count(_COMPILED),
        },
        f"pacjax predict, {num_tasks:,} ragged tasks": _predict(num_tasks),
    }


def _predict(num_tasks: int) -> dict[str, float]:
    """The whole command with the default method, from starting Python to the written file."""
    with tempfile.TemporaryDirectory() as folder:
        train, context, query, model, out = (
            str(Path(folder, name)) for name in ("a.csv", "b.csv", "c.csv", "model", "out.csv")
        )
        _table(0, 60, 40).to_csv(train, index=False)
        _table(1, num_tasks, 50).to_csv(context, index=False)
        _table(2, num_tasks, 20).drop(columns="y").to_csv(query, index=False)
        fit = ["fit", train, "--task", "task", "--target", "y", "--steps", "100", "--out", model]
        _python("-m", "pacjax", *fit)
        predict = ["predict", model, "--context", context, "--query", query, "--out", out]
        seconds, done = _python("-m", "pacjax", *predict)
    return {"wait_s": seconds, "compilations": done.stderr.count(_COMPILED)}


def _table(seed: int, num_tasks: int, most_rows: int) -> pd.DataFrame:
    """Tasks of 1 to `most_rows` rows, with three features."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(num_tasks), rng.integers(1, most_rows + 1, num_tasks))
    a, b, c, noise = rng.normal(size=(4, len(task)))
    y = np.sin(2 * a) + b + rng.normal(size=num_tasks)[task] + 0.3 * noise
    return pd.DataFrame({"task": task, "a": a, "b": b, "c": c, "y": y}).round(4)


def _python(*arguments: str) -> tuple[float, subprocess.CompletedProcess[str]]:
    # Python may keep its bytecode, as it does for a user.
    environment = os.environ | {"JAX_LOG_COMPILES": "1", "PYTHONDONTWRITEBYTECODE": ""}
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True, env=environment
    )
    return time.perf_counter() - began, done
