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


def hardware() -> str:
    """The device, the cores that this process may use, and the versions that affect speed."""
    device = jax.devices()[0]
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = model[1] if model and device.platform == "cpu" else device.device_kind
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, CPU cores: {cores}, jax {jax.__version__}, Python {platform.python_version()}"


def write_report(module: str, rows: list[Row], out: str | None) -> None:
    """Print the rows, and write them to `out` with the command, hardware and wall time."""
    print(table(rows))
    report = {
        "command": " ".join(["python -m", module, *sys.argv[1:]]),
        "hardware": hardware(),
        "seconds": round(time.perf_counter() - _STARTED, 1),
        "rows": rows,
    }
    if out:
        Path(out).write_text(json.dumps(report, indent=1) + "\n")


def table(rows: list[Row]) -> str:
    """Markdown with a line for each setting and method, and a column for each metric."""
    metrics = list(dict.fromkeys(row["metric"] for row in rows))
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows:
        value = row["value"]
        text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        lines.setdefault((str(row["setting"]), row["method"]), {})[row["metric"]] = text
    header = ["setting", "method", *metrics]
    body = [[*key, *(cells.get(metric, "") for metric in metrics)] for key, cells in lines.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *body])
