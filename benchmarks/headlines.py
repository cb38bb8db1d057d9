"""The manual's summary tables, each from the committed results of one study."""

import collections
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.report import Row, markdown
from benchmarks.words import heading, in_words

ROOT = Path(__file__).parents[1]

_FRESH = "fresh", "fresh_series"
_TO_BEST, _TO_SINGLE = "Ratio to each case's best peer, with hindsight", "To the best single peer"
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
    columns = "Cases", _TO_BEST, _TO_SINGLE, "Worst ratio", "Mean bias", "95% intervals cover"
    fresh = [cells for name, cells in _sets().items() if name in _FRESH]
    return _table([{column: cells[column] for column in columns} for cells in fresh])


def sets() -> str:
    """Every set of the comparison."""
    return _table([{"Set": f"`{name}`"} | cells for name, cells in _sets().items()])


def cases() -> str:
    """Each case of the fresh sets."""
    lines: dict[str, dict[str, str]] = {}
    for row in _compared():
        if row["part"] in _FRESH:
            labels = {"Case": in_words(row["setting"]), "Best peer": row["method"]}
            cells = lines.setdefault(row["setting"], labels)
            cells[heading(row["metric"])] = f"{row['value']:.2f}"
    return _table([*lines.values()])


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
    return f"{_table([cells])}\n\nFrom `{report['command']}`."


def speed() -> str:
    """Each step's lead over its fastest peer, on both CPUs."""
    cpus = [_figures(f"benchmarks/results/{name}.json") for name in ("speed", "speed_zen4")]

    def line(setting: str, name: str) -> list[str]:
        first, second = (of[setting, "speedup"] | of[setting, "speedup_other"] for of in cpus)
        peer = min(first, key=first.__getitem__)
        split = [f" ({x:.2f})" for way, x in cpus[0][setting, "lead"].items() if way != "pacjax"]
        own = [f"{cpus[0][setting, metric]['pacjax']:.3g}" for metric in ("step_ms", "over_floor")]
        leads = f"{first[peer]:.2f}{''.join(split)}", f"{min(second.values()):.2f}"
        return [name, *own, peer, *leads]

    header = [
        "Step",
        "Milliseconds",
        "Times the floor",
        "Fastest peer",
        "Our lead",
        "On another CPU",
    ]
    return markdown(header, [line(*step) for step in _STEPS.items()])


def learners() -> str:
    """Each learner's error ratios by family and by number of tasks, and its coverage's range."""
    rows = json.loads((ROOT / "experiments/results/learners.json").read_text())["rows"]
    families = list(dict.fromkeys(row["setting"] for row in rows))

    def ratio(own: list[Row], names: list[str], tasks: int) -> str:
        values = [r["value"] for r in own if r["setting"] in names and r["tasks"] in (0, tasks)]
        return f"{sum(values) / len(values):.2f}" if values else ""

    counts, lines = sorted({row["tasks"] for row in rows if 0 < row["tasks"] <= 1000}), []
    for method in dict.fromkeys(row["method"] for row in rows if row["method"] != "true-prior"):
        own = [row for row in rows if row["method"] == method]
        cells = [ratio(own, [name], 100) for name in families]
        cells += [ratio(own, families[:4], tasks) for tasks in counts]
        covered = [row["coverage"] for row in own if "coverage" in row]
        span = f"{min(covered):.1%} to {max(covered):.1%}" if covered else ""
        lines.append([method, *cells, span])
    lines.sort(key=lambda line: float(line[1 + len(families) + counts.index(100)] or "inf"))
    header = ["learner", *families, *(f"{n:,} tasks" for n in counts), "coverage"]
    return markdown([*map(heading, header)], lines)


HEADLINES: dict[str, Callable[[], str]] = {
    f.__name__: f for f in (comparison, sets, cases, validation, speed, learners)
}


def _figures(path: str) -> dict[tuple[str, str], dict[str, float]]:
    """For each setting and metric, the methods' values."""
    found: dict[tuple[str, str], dict[str, float]] = collections.defaultdict(dict)
    for row in json.loads((ROOT / path).read_text())["rows"]:
        found[row["setting"], row["metric"]][row["method"]] = row["value"]
    return found


def _compared() -> list[Row]:
    path = ROOT / "experiments/results/comparison.json"
    return json.loads(path.read_text())["rows"] if path.exists() else []


def _sets() -> dict[str, dict[str, str]]:
    """The cells of each set's summary."""
    rows, found = _compared(), {}
    for name in dict.fromkeys(row["setting"] for row in rows if row["part"] == "summary"):
        own = [row for row in rows if (row["part"], row["setting"]) == ("summary", name)]
        best, single = (
            {row["metric"]: row["value"] for row in own if row["method"] == f"the default, to {to}"}
            for to in ("each case's best peer", "the best single peer")
        )
        count = len({row["setting"] for row in rows if row["part"] == name})
        mean, least = best["mean coverage"], best["least coverage"]
        found[name] = {
            "Cases": f"{count} {'forecasts' if name.endswith('series') else 'tables'}",
            _TO_BEST: f"{best['error ratio']:.2f}",
            _TO_SINGLE: f"{single['error ratio']:.2f}",
            "That peer": own[-1]["method"].removeprefix("that peer, ").rpartition(", to ")[0],
            "Worst ratio": f"{best['worst error ratio']:.2f}",
            "Interval score, to the best": f"{best['interval score ratio']:.2f}",
            "Mean bias": f"{best['mean bias']:+.1%}",
            "95% intervals cover": f"{mean:.0%}, at least {least:.0%}",
        }
    return found


def _table(lines: list[dict[str, str]]) -> str:
    header = list(dict.fromkeys(column for line in lines for column in line))
    body = [[line.get(column, "") for column in header] for line in lines]
    return markdown(header, body) if lines else "These have not been scored yet."
