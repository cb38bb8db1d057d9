"""The JSON report that every benchmark and experiment writes, and its table in the docs."""

import json
import os
import platform
import re
import sys
import time
from pathlib import Path
from typing import Any

import jax

Row = dict[str, Any]

_STARTED = time.perf_counter()


def num_cores() -> int:
    """That this process may use. XLA starts a thread for each."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> str:
    """The device, the cores that this process may use, and the versions that affect speed."""
    device = jax.devices()[0]
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = model[1] if model and device.platform == "cpu" else device.device_kind
    cores = num_cores()
    return f"{name}, CPU cores: {cores}, jax {jax.__version__}, Python {platform.python_version()}"


def stamped(rows: list[Row], machine: str | None = None) -> list[Row]:
    """The rows, each with its `hardware`. That of a row without one is `machine`, or this one."""
    machine = machine or hardware()
    return [row | {"hardware": row.get("hardware", machine)} for row in rows]


def rows_of(report: dict[str, Any]) -> list[Row]:
    """A report's rows, each with the hardware that measured it."""
    return stamped(report["rows"], report["hardware"])


def write_report(
    module: str, rows: list[Row], out: str | None, arguments: list[str] | None = None
) -> None:
    """Print the rows, and write them to `out` with the command, hardware and wall time.

    Rows gathered over several runs give the `arguments` that would make them all in one.
    """
    print(table(rows))
    report = {
        "command": " ".join(["python -m", module, *(arguments or sys.argv[1:])]),
        "hardware": hardware(),
        "seconds": round(time.perf_counter() - _STARTED, 1),
        "rows": stamped(rows),
    }
    if out:
        Path(out).write_text(json.dumps(report, indent=1) + "\n")


def update_report(
    module: str, rows: list[Row], out: str | None, arguments: list[str] | None = None
) -> None:
    """`write_report` for a part of a benchmark, keeping the other settings that `out` holds."""
    if not (out and Path(out).exists()):
        return write_report(module, rows, out, arguments)
    fresh = {(row["setting"], row["method"]) for row in rows}
    earlier = rows_of(json.loads(Path(out).read_text()))
    kept = [row for row in earlier if (row["setting"], row["method"]) not in fresh]
    return write_report(module, kept + rows, out, arguments or ["--out", out])


def table(rows: list[Row]) -> str:
    """Markdown with a line for each setting and method, and a column for each metric."""
    return markdown(*pivot(rows, ["setting", "method"], "metric"))


def markdown(header: list[str], body: list[list[str]]) -> str:
    """A table of these cells."""
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *body])


def pivot(rows: list[Row], labels: list[str], across: str) -> tuple[list[str], list[list[str]]]:
    """A header, and a line for each value of the `labels`. A cell's later rows get brackets."""
    columns = list(dict.fromkeys(str(row[across]) for row in rows))
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        cells = lines.setdefault(tuple(str(row[label]) for label in labels), {})
        column, text = str(row[across]), _figure(row)
        cells[column] = f"{cells[column]} ({text})" if column in cells else text
    body = [[*key, *(cells.get(column, "") for column in columns)] for key, cells in lines.items()]
    return [*labels, *columns], body


def _figure(row: Row) -> str:
    """The value and any `spread`, to three digits unless the row gives its `decimals`."""
    usual = ",.0f" if abs(row["value"]) >= 1000 else ".3g"
    spec = f",.{row['decimals']}f" if "decimals" in row else usual
    return " ± ".join(format(row[name], spec) for name in ("value", "spread") if name in row)
