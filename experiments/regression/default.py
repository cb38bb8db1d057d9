"""`pacjax.fit_auto`, run in a fresh process so that its first fit is timed cold."""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax

import pacjax
from pacjax.environments import Splits


def run(
    splits: list[Splits], ordered: bool, options: dict[str, Any]
) -> tuple[list[pacjax.Metrics], float]:
    """Each seed's test scores, and the wall time of the first fit with all its compilation."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(_fit_and_score, splits, ordered, options).result()


def _fit_and_score(
    splits: list[Splits], ordered: bool, options: dict[str, Any]
) -> tuple[list[pacjax.Metrics], float]:
    jax.config.update("jax_enable_compilation_cache", False)
    results, seconds = [], []
    for seed, (training, _, test) in enumerate(splits):
        started = time.perf_counter()
        key = jax.random.fold_in(jax.random.key(seed), 7)
        learner, state = pacjax.fit_auto(key, training, ordered=ordered, progress=False, **options)
        jax.block_until_ready(state)
        seconds.append(time.perf_counter() - started)
        print(f"  seed {seed}: {seconds[-1]:.0f} s", file=sys.stderr, flush=True)
        results.append(pacjax.evaluate(key, learner, state.shared, test))
    return results, seconds[0]
