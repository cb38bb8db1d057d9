"""A training step of pacjax beside its peers: `python -m benchmarks.speed`.

Without the `bench` extra, only pacjax is timed. JAX uses no compilation cache.
"""

import argparse
import functools
import importlib.util
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax

import pacjax
from benchmarks import waits
from benchmarks.report import Row, write_report
from benchmarks.workloads import BASELINE, LEARNING_RATE, WORKLOADS, Workload, reference_point

# Rounding in float32 leaves errors of about 1e-6.
TOLERANCE = 1e-4
Figures = dict[str, float]


class Contender:
    """A way to train, `run(num_steps)`, and the times of its step so far."""

    def __init__(self, run: Callable[[int], Any], check: Callable[[], Figures] = dict) -> None:
        self._run, self._seconds, self._num_steps = run, list[float](), 1
        began = time.perf_counter()
        self._figures = check()
        run(1)
        self._figures["first_call_s"] = time.perf_counter() - began

    def take_turn(self, seconds: float) -> None:
        """Time one run of about that length, less a run of one step, which has the same set-up."""
        set_up = min(_seconds(self._run, 1) for _ in range(2))
        while (spent := _seconds(self._run, 1 + self._num_steps) - set_up) < seconds / 2:
            self._num_steps = math.ceil(self._num_steps * seconds / max(spent, seconds / 20))
        self._seconds.append(spent / self._num_steps)

    def figures(self) -> Figures:
        """The median step, the range of the turns, and the cost of starting."""
        times = [1e3 * seconds for seconds in self._seconds]
        spread = {"fastest_ms": min(times), "slowest_ms": max(times)}
        return {"step_ms": statistics.median(times), **spread, **self._figures}


def compare(workload: Workload, quick: bool, floor: float) -> dict[str, Figures]:
    """Each method's figures. All take turns, so that a slow spell of the machine hits them all."""
    tasks, optimizer = workload.tasks(), optax.adam(LEARNING_RATE)
    sizes: Any = {"tasks_per_step": workload.tasks_per_step, "max_rows": workload.rows_per_step}
    fit = functools.partial(
        pacjax.fit, jax.random.key(0), workload.learner, tasks, optimizer, progress=False, **sizes
    )
    contenders = {"pacjax": Contender(fit), **dict(_peers(workload, compiled=not quick))}
    for _ in range(3 if quick else 5):
        for contender in contenders.values():
            contender.take_turn(0.1 if quick else 0.4 if floor < 5e-3 else 4.0)
    found = {name: contender.figures() for name, contender in contenders.items()}
    # It would mostly tell whether torch's cache was warm.
    found.get("torch.compile", {}).pop("first_call_s", None)
    ours = found["pacjax"]["step_ms"]
    for name in list(found)[1:]:
        found[name]["speedup" if name == BASELINE else "speedup_other"] = (
            found[name]["step_ms"] / ours
        )
    found["pacjax"] |= {"floor_ms": 1e3 * floor, "over_floor": ours / (1e3 * floor)}
    return found


def _peers(workload: Workload, compiled: bool) -> Iterator[tuple[str, Contender]]:
    """The peers, each of which has first reproduced pacjax's gradient."""
    if importlib.util.find_spec("torch") is None:
        return
    from benchmarks.peers import blackjax_training, torch_training

    def check(name: str, peer: Any) -> Figures:
        error = point.error(peer.gradient())
        if not error < TOLERANCE:
            raise RuntimeError(f"The gradient of {name} is {error:.1e} away from that of pacjax.")
        return {"gradient_error": error}

    point = reference_point(workload)
    peers: dict[str, Any] = dict(torch_training.peers(workload, point, compiled))
    if len(jax.tree.leaves(point.state.shared.params)[0]) > 1:
        peers["blackjax"] = blackjax_training.Training(workload, point)
    for name, peer in peers.items():
        yield name, Contender(peer.run, functools.partial(check, name, peer))


def machine_rates() -> Figures:
    """The best rate of a large matrix product, and of adding to an array too large for a cache."""
    matrix, long = np.ones((1536, 1536), np.float32), np.ones(2**26, np.float32)
    on_device, multiply = jax.device_put(matrix), jax.jit(lambda a: a @ a)
    products = [lambda: matrix @ matrix, lambda: multiply(on_device).block_until_ready()]
    product = min(_seconds(each) for each in products for _ in range(5))
    add, held = jax.jit(lambda a: a + 1, donate_argnums=0), [jax.numpy.array(long)]
    sweep = min(
        _seconds(lambda: held.append(add(held.pop()).block_until_ready())) for _ in range(5)
    )
    return {
        "gflop_per_s": 2e-9 * len(matrix) ** 3 / product,
        "gb_per_s": 2e-9 * long.nbytes / sweep,
    }


def floor_seconds(workload: Workload, rates: Figures) -> float:
    """The longer of a step's matrix products and one pass of Adam over the parameters."""
    init = pacjax.trainer(workload.learner, optax.identity()).init
    state = jax.eval_shape(init, jax.random.key(0), workload.tasks())
    size = sum(4 * a.size for a in jax.tree.leaves((state.shared.params, state.local)))
    # Adam reads and writes each parameter and its two moments.
    return 1e-9 * max(workload.flops / rates["gflop_per_s"], 6 * size / rates["gb_per_s"])


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main() -> None:
    """Measure, print and write the report."""
    everything = [*WORKLOADS, "waits"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", choices=everything, help="default: all")
    parser.add_argument("--quick", action="store_true", help="short turns and no torch.compile")
    parser.add_argument("--out", help="the JSON report")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    rates, rows = machine_rates(), list[Row]()

    def report(setting: str, found: dict[str, Figures]) -> None:
        print(setting, found, file=sys.stderr)
        for method, figures in found.items():
            for metric, value in figures.items():
                rows.append(
                    {"setting": setting, "method": method, "metric": metric, "value": value}
                )

    report("machine", {"measured": rates})
    for setting in arguments.settings or (["gp_map"] if arguments.quick else everything):
        if setting == "waits":
            for wait, figures in waits.measure(arguments.quick).items():
                report(wait, {"pacjax": figures})
        else:
            workload = WORKLOADS[setting]()
            report(setting, compare(workload, arguments.quick, floor_seconds(workload, rates)))
    write_report("benchmarks.speed", rows, arguments.out)


if __name__ == "__main__":
    main()
