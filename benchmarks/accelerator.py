"""The shared suite's numerical checks and the training steps, on whatever device JAX finds.

`make accelerator` runs this. It needs no data and no pytest, and it stops starting new work in time
to end within ten minutes. The report is written again after every result, and one failure does not
stop the rest.
"""

import argparse
import contextlib
import functools
import io
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import jax
import numpy as np

from benchmarks.report import Row, table, write_report
from benchmarks.speed import Contender
from benchmarks.workloads import WORKLOADS
from pacjax import certify, losses
from pacjax.data.devices import host_device
from tests import numerical
from tests.learners import CASES, trained
from tests.support import KEY, toy_tasks

# Seconds from the start: no step is begun after the first, and nothing is awaited after the second.
STEPS_UNTIL, END = 240, 560
PASSED, FAILED = 1.0, 0.0


def step(name: str) -> dict[str, float]:
    """A workload's step, at the precision that users get."""
    contender = Contender(WORKLOADS[name]().fit(tune=False))
    for _ in range(3):
        contender.take_turn(0.5)
    return contender.figures()


def agrees_with_the_cpu(name: str) -> None:
    """The prediction, terms and gradient at the same parameters."""
    state = jax.device_get(trained(name))
    found = numerical.run(name, numerical.context(name), state=state)
    with jax.default_device(jax.devices("cpu")[0]):
        wanted = numerical.run(name, numerical.context(name), state=state)
    numerical.assert_trees_close(found, wanted, 1e-2, 1e-3)


def is_certified(name: str) -> None:
    """A certificate needs float64, which is where an accelerator differs most."""
    kind, new = CASES[name].kind, toy_tasks(CASES[name].kind, 7, [8] * 30)
    loss: Any = {"loss": losses.tolerance(2.0)} if kind == "regression" else {}
    found = certify(KEY, CASES[name].learner, trained(name).shared, new, 4, **loss)
    np.testing.assert_array_less([found.empirical_risk, found.bound], [found.bound, 1])


def checks(name: str) -> list[Row]:
    """All of one learner's, which share their compilations."""
    listed: list[Callable[[str], None]] = [*numerical.CHECKS]
    has_both = jax.default_backend() != "cpu" and host_device().platform == "cpu"
    listed += [agrees_with_the_cpu] if has_both else []
    listed += [is_certified] if name in ("pacoh-gp-map", "maml-classifier") else []

    def passes(check: Callable[[str], None]) -> dict[str, float]:
        check(name)
        return {"passed": PASSED}

    return [row for c in listed for row in _rows(name, c.__name__, functools.partial(passes, c))]


def results(workloads: list[str], learners: list[str], began: float) -> Iterator[list[Row]]:
    """The steps alone on the device, then the checks side by side, since they mostly compile."""
    for name in workloads:
        if time.monotonic() - began < STEPS_UNTIL:
            yield _rows(name, "pacjax", functools.partial(step, name))
    # The suite's tolerances are float32's, and an accelerator rounds products more coarsely.
    jax.config.update("jax_default_matmul_precision", "highest")
    threads = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    pending = [threads.submit(checks, name) for name in learners]
    with contextlib.suppress(TimeoutError):
        for done in as_completed(pending, END - (time.monotonic() - began)):
            yield done.result()


def _rows(setting: str, method: str, measure: Callable[[], dict[str, float]]) -> list[Row]:
    row: Row = {"setting": setting, "method": method}
    try:
        return [row | {"metric": metric, "value": value} for metric, value in measure().items()]
    except Exception:
        return [row | {"metric": "passed", "value": FAILED, "error": traceback.format_exc()}]


def main() -> int:
    """The status is 0 if everything ran and passed."""
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--learners", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--allow-cpu", action="store_true", help="run without an accelerator")
    parser.add_argument("--out", help="by default a file in benchmarks/results, named for the card")
    arguments, began, device = parser.parse_args(), time.monotonic(), jax.devices()[0]
    if device.platform == "cpu" and not arguments.allow_cpu:
        parser.error('JAX finds no GPU or TPU. Install "jax[cuda13]" or "jax[tpu]".')
    card = re.sub(r"\W+", "_", device.device_kind.lower())
    out, rows = arguments.out or f"benchmarks/results/accelerator_{card}.json", list[Row]()
    for found in results(arguments.workloads, arguments.learners, began):
        rows += found
        print(
            table(found), *(row["error"] for row in found if "error" in row), sep="\n", flush=True
        )
        with contextlib.redirect_stdout(io.StringIO()):
            write_report("benchmarks.accelerator", rows, out)
    failed = [f"{row['setting']} {row['method']}" for row in rows if "error" in row]
    skipped = {*arguments.workloads, *arguments.learners} - {row["setting"] for row in rows}
    print(f"Wrote {out}. Failed: {failed or 'none'}. Out of time: {sorted(skipped) or 'none'}.")
    return int(bool(failed or skipped))


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    # A check that is still compiling must not hold the process past its time.
    os._exit(status)
