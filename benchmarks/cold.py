"""The first run of 3,000 steps in a process, compilation included. Part of `benchmarks.waits`."""

import json
import sys

from benchmarks.floors import seconds_of
from benchmarks.speed import peers_of
from benchmarks.workloads import WORKLOADS, Workload, reference_point

NUM_STEPS = 3000


def fit(workload: Workload) -> dict[str, float]:
    """With its defaults."""
    return {"": seconds_of(workload.fit(), NUM_STEPS)}


def untuned(workload: Workload) -> dict[str, float]:
    """The steps alone, which is all that the peers do."""
    return {", tune=False": seconds_of(workload.fit(tune=False), NUM_STEPS)}


def peers(workload: Workload) -> dict[str, float]:
    """Each one in turn. They are given their first parameters."""
    found = peers_of(workload, reference_point(workload), compiled=True)
    return {name: seconds_of(peer.run, NUM_STEPS) for name, peer in found.items()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](WORKLOADS[sys.argv[2]]())))
