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

from benchmarks.floors import bare_mlap, floor_seconds, machine_rates, seconds_of
from benchmarks.report import Row, hardware, num_cores, stamped, update_report, write_report
from benchmarks.workloads import (
    BASELINE,
    WORKLOADS,
    Point,
    Workload,
    reference_point,
)

# Rounding in float32 leaves errors of about 1e-6.
TOLERANCE = 1e-4
BARE = "products and Adam alone"
SPLIT = "pacjax, a device for each core"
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
    contenders = {"pacjax": Contender(workload.fit(tune=False), lambda: {"threads": num_cores()})}
    if workload.split:
        mesh = jax.make_mesh((jax.device_count(),), (workload.split,))
        contenders[SPLIT] = Contender(workload.fit(tune=False, mesh=mesh))
    peers = dict(_peers(workload, compiled=not quick))
    contenders |= peers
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
    for name in {"pacjax", SPLIT} & contenders.keys() if peers else ():
        rounds_of = (peer.times_as_long_as(contenders[name]) for peer in peers.values())
        found[name]["lead"] = min(map(statistics.median, rounds_of))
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

    def check(name: str, peer: Any) -> Figures:
        error = point.error(peer.gradient())
        if not error < TOLERANCE:
            raise RuntimeError(f"The gradient of {name} is {error:.1e} away from that of pacjax.")
        return {"gradient_error": error, "threads": peer.num_threads()}

    point = reference_point(workload)
    for name, peer in peers_of(workload, point, compiled).items():
        yield name, Contender(peer.run, functools.partial(check, name, peer))


def peers_of(workload: Workload, point: Point, compiled: bool) -> dict[str, Any]:
    """Those that suit the workload, by name. Nothing is compiled yet."""
    from benchmarks.peers import blackjax_training, torch_training

    peers: dict[str, Any] = dict(torch_training.peers(workload, point, compiled))
    if len(jax.tree.leaves(point.state.shared.params)[0]) > 1:
        peers["blackjax"] = blackjax_training.Training(workload, point)
    return peers


def main() -> None:
    """Measure, print and write the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--settings", nargs="+", choices=WORKLOADS, help="keeps --out's others")
    parser.add_argument("--quick", action="store_true", help="short turns and no torch.compile")
    parser.add_argument("--out", help="the JSON report")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_num_cpu_devices", num_cores())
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
    write(
        "benchmarks.speed",
        stamped(rows, f"{hardware()}, {rates['gflop_per_s']:.0f} GFLOP/s"),
        arguments.out,
    )


if __name__ == "__main__":
    main()
