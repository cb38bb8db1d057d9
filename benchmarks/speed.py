"""A training step of pacjax beside its peers: `python -m benchmarks.speed`.

Without the `bench` extra, only pacjax is timed. JAX uses no compilation cache.
"""

import argparse
import functools
import importlib.util
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import optax

import pacjax
from benchmarks.floors import bare_mlap, floor_seconds, machine_rates, seconds_of
from benchmarks.report import Row, num_cores, update_report, write_report
from benchmarks.workloads import BASELINE, LEARNING_RATE, WORKLOADS, Workload, reference_point

# Rounding in float32 leaves errors of about 1e-6.
TOLERANCE = 1e-4
BARE = "products and Adam alone"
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
        set_up = min(seconds_of(self._run, 1) for _ in range(2))
        while (spent := seconds_of(self._run, 1 + self._num_steps) - set_up) < seconds / 2:
            self._num_steps = math.ceil(self._num_steps * seconds / max(spent, seconds / 20))
        self._seconds.append(spent / self._num_steps)

    def times_as_long_as(self, other: "Contender") -> list[float]:
        """The ratio of the two steps in each round of turns."""
        return [a / b for a, b in zip(self._seconds, other._seconds, strict=True)]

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
    own = Contender(fit, lambda: {"threads": num_cores()})
    contenders = {"pacjax": own, **dict(_peers(workload, compiled=not quick))}
    peers = list(contenders)[1:]
    if workload.family == "mlap":
        contenders[BARE] = Contender(bare_mlap(workload))
    rounds, seconds = (3, 0.1) if quick else (11, 0.3) if floor < 5e-3 else (5, 3.0)
    for _ in range(rounds):
        for contender in contenders.values():
            contender.take_turn(seconds)
    found = {name: contender.figures() for name, contender in contenders.items()}
    # It would mostly tell whether torch's cache was warm.
    found.get("torch.compile", {}).pop("first_call_s", None)
    for name in peers:
        ratio = statistics.median(contenders[name].times_as_long_as(contenders["pacjax"]))
        found[name]["speedup" if name == BASELINE else "speedup_other"] = ratio
    if BARE in contenders and peers:
        ratios = contenders[BASELINE].times_as_long_as(contenders[BARE])
        found[BARE]["speedup_ceiling"] = statistics.median(ratios)
    ours = found["pacjax"]["step_ms"]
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
        return {"gradient_error": error, "threads": peer.num_threads()}

    point = reference_point(workload)
    peers: dict[str, Any] = dict(torch_training.peers(workload, point, compiled))
    if len(jax.tree.leaves(point.state.shared.params)[0]) > 1:
        peers["blackjax"] = blackjax_training.Training(workload, point)
    for name, peer in peers.items():
        yield name, Contender(peer.run, functools.partial(check, name, peer))


def main() -> None:
    """Measure, print and write the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", choices=WORKLOADS, help="keeps --out's others")
    parser.add_argument("--quick", action="store_true", help="short turns and no torch.compile")
    parser.add_argument("--out", help="the JSON report")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    rates, rows = machine_rates(), list[Row]()

    def report(setting: str, found: dict[str, Figures]) -> None:
        print(setting, found, file=sys.stderr)
        for method, figures in found.items():
            for metric, value in figures.items():
                rows.append(
                    {"setting": setting, "method": method, "metric": metric, "value": value}
                )

    report("machine", {"measured": rates})
    for setting in arguments.settings or (["gp_map"] if arguments.quick else WORKLOADS):
        workload = WORKLOADS[setting]()
        report(setting, compare(workload, arguments.quick, floor_seconds(workload, rates)))
    write = update_report if arguments.settings else write_report
    write("benchmarks.speed", rows, arguments.out)


if __name__ == "__main__":
    main()
