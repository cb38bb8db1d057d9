"""Times within one process, as JSON. `benchmarks.waits` runs this file on each version."""

import json
import logging
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pacjax
from experiments.comparison.cases import tables


def table(
    seed: int, num_tasks: int, most_rows: int, num_columns: int = 3, *, positive: bool = False
) -> pd.DataFrame:
    """Tasks of 1 to `most_rows` rows, with numeric columns and a category."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(num_tasks), rng.integers(1, most_rows + 1, num_tasks))
    x, kind = rng.normal(size=(len(task), num_columns)), rng.choice(["p", "q", "r"], len(task))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + (kind == "p") + rng.normal(size=num_tasks)[task]
    y += 0.3 * rng.normal(size=len(task))
    labels = pd.DataFrame({"task": task, "kind": kind, "y": np.exp(y / 2) if positive else y})
    return labels.join(pd.DataFrame(x).add_prefix("x")).round(4)


def warm(path: str) -> dict[str, float]:
    """The median request of 5 context rows and 1 query."""
    model, rows = pacjax.tables.load(path), _one_task()
    return {"wait_s": statistics.median(_request(model, rows, 5, 1) for _ in range(300))}


def varied(path: str) -> dict[str, float]:
    """400 requests, each with up to 300 context rows and up to 300 queries."""
    model, rows = pacjax.tables.load(path), _one_task()
    (first, *others) = np.random.default_rng(0).integers(1, 301, (400, 2))
    seconds, before = [_request(model, rows, *first)], _peak_megabytes()
    seconds += [_request(model, rows, *sizes) for sizes in others]
    return {
        "wait_s": statistics.median(seconds),
        "over_half_a_second": sum(each > 0.5 for each in seconds),
        "growth_mb": _peak_megabytes() - before,
    }


def grouped(folder: str) -> list[dict[str, float]]:
    """For each table, the CPU time of its fit, and the median request as in `warm`."""
    found, fit = [], pacjax.tables.fit
    logging.disable(logging.WARNING)
    for one in tables(Path(folder)):
        began = time.process_time()
        model = fit(one.train, task="task", target="target", order_by=one.about["time"])
        seconds, rows = time.process_time() - began, one.train.dropna().assign(task="new")
        requests = [_request(model, rows, 5, 1, "target") for _ in range(30)]
        found.append({"`fit` in process": seconds, "a warm request": statistics.median(requests)})
    return found


def wide() -> dict[str, float]:
    """`fit`, up to the message that it logs once it has read and encoded the file."""
    rng = np.random.default_rng(0)
    labels = pd.DataFrame({"task": np.arange(5000) // 50, "y": rng.normal(size=5000)})
    rows = labels.join(pd.DataFrame(rng.normal(size=(5000, 1000))).add_prefix("x"))
    rows.round(4).to_csv("wide.csv", index=False)

    def stop_once_read(record: logging.LogRecord) -> bool:
        if "rows in 100 tasks" in record.getMessage():
            raise StopIteration
        return False

    handler, fit = logging.StreamHandler(), pacjax.tables.fit
    handler.addFilter(stop_once_read)
    logging.getLogger("pacjax").addHandler(handler)
    logging.getLogger("pacjax").setLevel(logging.INFO)
    began = time.perf_counter()
    try:
        fit("wide.csv", task="task", target="y")
    except StopIteration:
        return {"wait_s": time.perf_counter() - began}
    raise RuntimeError("fit no longer logs the number of rows and tasks.")


def _one_task() -> pd.DataFrame:
    return table(5, 200, 10).assign(task="new")


def _request(
    model: "pacjax.tables.TableModel", rows: pd.DataFrame, shots: int, size: int, target: str = "y"
) -> float:
    context, query = rows[:shots], rows[-size:].drop(columns=target)
    began = time.perf_counter()
    model.predict(query, context)
    return time.perf_counter() - began


def _peak_megabytes() -> float:
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
