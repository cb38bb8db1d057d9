"""How training scales with tasks, rows, devices and runs: `python -m benchmarks.scaling`.

Every measurement has a fresh process without a compilation cache, so that its peak memory and its
compile time are its own.
"""

import argparse
import math
import multiprocessing
import os
import re
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import pacjax
from benchmarks import large_tables
from benchmarks.large_tables import Figures
from benchmarks.report import Row, update_report, write_report

TASKS_PER_STEP, ROWS, COLUMNS = 8, 20, 10
GP = pacjax.base.gp(kernel=pacjax.base.kernels.deep())
LEARNERS: dict[str, Callable[[], pacjax.MetaLearner]] = {
    "PACOH-GP": lambda: pacjax.pacoh(GP),
    "PACOH-GP, 10 particles": lambda: pacjax.pacoh(GP, num_particles=10),
    "MLAP": lambda: pacjax.mlap(pacjax.base.mean_field(pacjax.networks.MLP((8,)))),
}
# Each one's setting, method and figures.
Measurements = Iterator[tuple[str, str, Figures]]


def step_time(method: str, num_tasks: int, num_steps: int) -> Figures:
    """The time of a step inside `fit`, without what `fit` does once before and after."""
    tasks, learner, optimizer = _tasks(num_tasks), LEARNERS[method](), optax.adam(1e-3)

    def fit(count: int, **more: Any) -> pacjax.State:
        more["tasks_per_step"] = TASKS_PER_STEP
        return pacjax.fit(jax.random.key(0), learner, tasks, optimizer, count, tune=False, **more)[
            0
        ]

    state = fit(1)
    held, has_local = _bytes(tasks) + _bytes(state), state.local is not None
    del state
    if has_local:
        # A callback would cut the run into short chunks, each of which copies the tasks' state.
        # The runs must differ by far more than the seconds that setting up that state takes.
        short, long = (min(_seconds(fit, n * num_steps) for _ in range(2)) for n in (20, 120))
        seconds = (long - short) / (100 * num_steps)
    else:
        marks: list[tuple[float, int]] = []
        fit(10 * num_steps, callback=lambda at: marks.append((time.perf_counter(), at.step)))
        seconds = float(np.median(np.divide(*np.diff(marks, axis=0).T)))
    return {"step_us": 1e6 * seconds, "data_and_state_mb": held / 1e6, "peak_mb": _peak_mb()}


def skewed_memory(num_steps: int) -> Figures:
    """Training on all of 1,000 small tasks and a huge one in every step, then scoring them."""
    rng, key, learner = np.random.default_rng(0), jax.random.key(0), LEARNERS["PACOH-GP"]()
    inputs = (rng.normal(size=(size, COLUMNS)) for size in [10] * 1000 + [5000])
    tasks = pacjax.stack_tasks((x, np.sin(x[:, 0])) for x in inputs)
    state, _ = pacjax.fit(key, learner, tasks, optax.adam(1e-3), num_steps, tune=False)
    pacjax.evaluate(key, learner, state.shared, tasks)
    return {"peak_mb": _peak_mb()}


def traffic(method: str, num_tasks: int, shape: tuple[int, int]) -> Figures:
    """The bytes that one of four virtual devices receives, read from the compiled program."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XLA_FLAGS"] = f"--xla_dump_to={folder} --xla_dump_hlo_module_re=chunk"
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", math.prod(shape))
        state, _ = pacjax.fit(
            jax.random.key(0),
            LEARNERS[method](),
            _tasks(num_tasks),
            optax.adam(1e-3),
            1,
            tasks_per_step=TASKS_PER_STEP,
            mesh=jax.make_mesh(shape, ("tasks", "particles")),
            tune=False,
        )
        (program,) = Path(folder).glob("*after_optimizations.txt")
        kinds = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute"
        results = " ".join(re.findall(rf"= (.*) (?:{kinds})\(", program.read_text()))
    sizes = (
        int(bits) // 8 * math.prod(map(int, re.findall(r"\d+", dimensions)))
        for bits, dimensions in re.findall(r"[a-z](\d+)\[([\d,]*)\]", results)
    )
    return {"bytes_per_step": sum(sizes), "parameter_bytes": _bytes(state.shared.params)}


def many_runs(how: str, num_values: int, num_seeds: int, num_steps: int) -> Figures:
    """The time to train PACOH-GP on sinusoids for each hyper-prior and seed, compiling included."""
    key, values = jax.random.key(0), np.geomspace(0.3, 10, num_values).tolist()
    tasks, optimizer = pacjax.environments.sinusoid(key), optax.adam(3e-3)
    common: dict[str, Any] = {"num_steps": num_steps, "tasks_per_step": 5}

    def swept() -> None:
        learner, grid = LEARNERS["PACOH-GP"](), {"hyper_prior_std": values}
        pacjax.sweep(key, learner, tasks, optimizer, grid=grid, num_seeds=num_seeds, **common)

    def separately() -> None:
        for value in values:
            for seed in jax.random.split(key, num_seeds):
                learner = pacjax.pacoh(GP, hyper_prior_std=value)
                pacjax.fit(seed, learner, tasks, optimizer, tune=False, **common)

    return {"seconds": _seconds(swept if how == "sweep" else separately)}


def _measure(function: Callable[..., Figures], *settings: Any) -> Figures:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(function, *settings).result()


def _tasks(num_tasks: int) -> pacjax.TaskSet:
    x = np.random.default_rng(0).standard_normal((num_tasks, ROWS, COLUMNS), np.float32)
    return pacjax.TaskSet.from_arrays(x, np.sin(x[..., 0]))


def _bytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _peak_mb() -> float:
    return large_tables.megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def _steps(quick: bool) -> Measurements:
    timed = {"PACOH-GP": [100, 1000, 10_000, 100_000], "MLAP": [100, 100_000]}
    for method, sizes in ({"PACOH-GP": [100, 10_000]} if quick else timed).items():
        found = [_measure(step_time, method, size, 200 if quick else 1500) for size in sizes]
        for size, figures in zip(sizes, found, strict=True):
            ratio = figures["step_us"] / found[0]["step_us"]
            yield f"{size:,} tasks", method, figures | {"step_ratio": ratio}


def _memory_and_traffic(quick: bool) -> Measurements:
    meshes = [("MLAP", 100, (4, 1)), ("MLAP", 10_000, (4, 1))]
    meshes = meshes[:1] if quick else [*meshes, ("PACOH-GP, 10 particles", 100, (2, 2))]
    # These are not timed, so they may share the machine.
    with ThreadPoolExecutor(2) as pool:
        skewed = pool.submit(_measure, skewed_memory, 2)
        sent = list(pool.map(lambda mesh: _measure(traffic, *mesh), meshes))
    yield "1,000 tasks of 10 rows and one of 5,000", "PACOH-GP", skewed.result()
    for (method, size, shape), figures in zip(meshes, sent, strict=True):
        yield f"{size:,} tasks, mesh {shape[0]} x {shape[1]}", method, figures


def _sweeps(quick: bool) -> Measurements:
    runs = (2, 1, 100) if quick else (8, 5, 300)
    apart, together = (_measure(many_runs, how, *runs) for how in ("fit", "sweep"))
    setting = f"{runs[0] * runs[1]} runs of {runs[2]} steps"
    yield setting, "fit, compiled for each run", apart | {"speed_up": 1.0}
    yield setting, "sweep", together | {"speed_up": apart["seconds"] / together["seconds"]}


PARTS: dict[str, Callable[[bool], Measurements]] = {
    "steps": _steps,
    "memory": _memory_and_traffic,
    "sweeps": _sweeps,
    "tables": large_tables.measure,
}


def main() -> None:
    """Measure, print and write the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few sizes and runs, as a check")
    parser.add_argument("--only", choices=PARTS, help="measure this part, and keep --out's others")
    parser.add_argument("--out", help="the JSON report")
    arguments = parser.parse_args()
    only, out = arguments.only, arguments.out
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    rows: list[Row] = [
        {"setting": setting, "method": method, "metric": metric, "value": value}
        for part in ([only] if only else PARTS)
        for setting, method, figures in PARTS[part](arguments.quick)
        for metric, value in figures.items()
    ]
    (update_report if only else write_report)("benchmarks.scaling", rows, out)


if __name__ == "__main__":
    main()
