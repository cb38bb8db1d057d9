"""The manual's summary tables, each from the committed results of one study."""

import collections
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.report import Row, markdown

ROOT = Path(__file__).parents[1]

_FRESH = {"fresh": "tables", "fresh_series": "forecasts"}
_STEPS = {
    "gp_map": "A small GP",
    "gp_svgd_5_points": "10 GP particles, 5 points",
    "gp_svgd": "10 GP particles, 30 points",
    "pacoh_nn": "PACOH-NN",
    "maml_1": "MAML, 1 inner step",
    "maml_5": "MAML, 5 inner steps",
    "conv4_maml": "MAML on Conv4",
    "mlap": "A large mean-field network",
}


def comparison() -> str:
    """The default on the sets that played no part in its development."""
    path = ROOT / "experiments/results/comparison.json"
    rows = json.loads(path.read_text())["rows"] if path.exists() else []
    if not any(row["part"] in _FRESH for row in rows):
        return "These sets have not been scored yet."

    def line(name: str, noun: str) -> list[str]:
        own = [row for row in rows if row["part"] == "summary" and row["setting"] == name]
        best, single = (
            {row["metric"]: row["value"] for row in own if row["method"] == f"the default, to {to}"}
            for to in ("each case's best peer", "the best single peer")
        )
        cases = {row["setting"] for row in rows if row["part"] == name}
        return [
            f"{len(cases)} {noun}",
            *(f"{to['error ratio']:.2f}" for to in (best, single)),
            f"{best['worst error ratio']:.2f}",
            f"{best['mean bias']:+.1%}",
            f"{best['mean coverage']:.0%}, at least {best['least coverage']:.0%}",
        ]

    ratios = "To each one's best peer, with hindsight", "To the best single peer", "Worst ratio"
    header = ["Cases", *ratios, "Mean bias", "95% intervals cover"]
    return markdown(header, [line(*fresh) for fresh in _FRESH.items()])


def validation() -> str:
    """How far `validate`'s estimates lie from the error on other tasks, and what they cost."""
    report = json.loads((ROOT / "experiments/results/validation.json").read_text())
    gaps, costs = (
        np.array([row["value"] for row in report["rows"] if row["metric"] == metric])
        for metric in ("gap", "cost")
    )
    cells = {
        "Tables": f"{len(gaps)}",
        "Mean gap": f"{gaps.mean():+.1f}",
        "Gaps within 2": f"{np.sum(abs(gaps) <= 2)}",
        "Largest gap": f"{abs(gaps).max():.1f}",
        "CPU time over that of `fit`": f"{costs.min():.1f} to {costs.max():.1f}",
    }
    return f"{markdown([*cells], [[*cells.values()]])}\n\nFrom `{report['command']}`."


def speed() -> str:
    """Each step's lead over its fastest peer, on both CPUs."""
    cpus = [_figures(f"benchmarks/results/{name}.json") for name in ("speed", "speed_zen4")]

    def line(setting: str, name: str) -> list[str]:
        first, second = (of[setting, "speedup"] | of[setting, "speedup_other"] for of in cpus)
        peer = min(first, key=first.__getitem__)
        split = [f"{lead:.2f}" for way, lead in cpus[0][setting, "lead"].items() if way != "pacjax"]
        return [name, peer, f"{first[peer]:.2f}", "".join(split), f"{min(second.values()):.2f}"]

    header = ["Training step", "Fastest peer", "Our lead", "With a device a core", "On another CPU"]
    return markdown(header, [line(*step) for step in _STEPS.items()])


def learners() -> str:
    """Each learner's error ratios by family and by number of tasks, and its coverage's range."""
    rows = json.loads((ROOT / "experiments/results/learners.json").read_text())["rows"]
    families = list(dict.fromkeys(row["setting"] for row in rows))

    def ratio(own: list[Row], names: list[str], tasks: int) -> str:
        values = [r["value"] for r in own if r["setting"] in names and r["tasks"] in (0, tasks)]
        return f"{sum(values) / len(values):.2f}" if values else ""

    counts, lines = sorted({row["tasks"] for row in rows} - {0}), []
    for method in dict.fromkeys(row["method"] for row in rows if row["method"] != "true-prior"):
        own = [row for row in rows if row["method"] == method]
        cells = [ratio(own, [name], 100) for name in families]
        cells += [ratio(own, families[:4], tasks) for tasks in counts]
        covered = [row["coverage"] for row in own if "coverage" in row]
        span = f"{min(covered):.1%} to {max(covered):.1%}" if covered else ""
        lines.append([method, *cells, span])
    lines.sort(key=lambda line: float(line[1 + len(families) + counts.index(100)] or "inf"))
    return markdown(["learner", *families, *(f"{n:,} tasks" for n in counts), "coverage"], lines)


HEADLINES: dict[str, Callable[[], str]] = {
    f.__name__: f for f in (comparison, validation, speed, learners)
}


def _figures(path: str) -> dict[tuple[str, str], dict[str, float]]:
    """For each setting and metric, the methods' values."""
    found: dict[tuple[str, str], dict[str, float]] = collections.defaultdict(dict)
    for row in json.loads((ROOT / path).read_text())["rows"]:
        found[row["setting"], row["metric"]][row["method"]] = row["value"]
    return found
