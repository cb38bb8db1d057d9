"""Each set's folder: a CSV file for each table, and `tables.json`, which describes them.

A file has the columns `task` and `role`, the features, and `target`. A row's role is `train`, or
for a new task `context` or `query`.
"""

import json
import tomllib
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.comparison import awkward, sources
from experiments.comparison.sources import Entry

CATALOGUE = tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8"))
CATALOGUE["awkward"] = {name: {"source": "awkward"} for name in awkward.RECIPES}
MAX_TASKS, MAX_ROWS, MAX_SHOTS = 300, 60, 8
TRAINING_SHARE = 0.6


def cut_set(name: str, folder: Path, data: Path) -> None:
    """Cut the tables of a set that its folder lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / "tables.json"
    described = json.loads(index.read_text()) if index.exists() else {}
    for table, entry in CATALOGUE[name].items():
        if table in described:
            continue
        rng = np.random.default_rng(zlib.crc32(table.encode()))
        if entry["source"] == "awkward":
            rows, described[table] = awkward.draw(table)
        else:
            cut = cut_panel if "steps" in entry else cut_table
            rows, described[table] = cut(sources.read(entry, data), entry, rng)
        rows.to_csv(folder / f"{table}.csv", index=False, float_format="%.9g")
        index.write_text(json.dumps(described, indent=1))


def cut_table(
    source: pd.DataFrame, entry: Entry, rng: np.random.Generator
) -> tuple[pd.DataFrame, Entry]:
    """Some tasks and rows with their roles, and their description."""
    time, keywords = entry.get("time"), entry.get("keywords", {})
    rows = source[entry["features"].split()].assign(
        task=source[entry["task"]], target=source[entry["target"]]
    )
    rows = rows.dropna(subset=["task", "target", *filter(None, [time]), *keywords.values()])
    if entry.get("kind") == "label":
        rows["target"] = np.where(rows["target"] == rows["target"].max(), "yes", "no")
    rows = rows.iloc[rng.permutation(len(rows))]
    rows = (rows.sort_values(time, kind="stable") if time else rows).groupby("task").head(MAX_ROWS)
    sizes = rows.groupby("task").size()
    shots = entry.get("shots", min(int(sizes.median()) // 2, MAX_SHOTS))
    rows = _renamed(rows, rng.permutation(sizes.index[sizes > shots])[:MAX_TASKS])

    # Where tasks have parents, new tasks have new parents, and every other one is all context.
    units = rows[keywords.get("within", "task")]
    is_new = ~units.isin(units.unique()[: int(TRAINING_SHARE * units.nunique())])
    is_context = rows.groupby("task").cumcount() < shots
    if "within" in keywords:
        is_context |= rows["task"].groupby(units).transform(lambda t: t.factorize()[0] % 2 == 0)
    about = {"kind": entry.get("kind", "number"), "shots": shots, "time": time}
    about |= {"slope": entry.get("slope", time), "keywords": keywords}
    return _with_roles(rows, is_new, is_context), about


def cut_panel(
    source: pd.DataFrame, entry: Entry, rng: np.random.Generator
) -> tuple[pd.DataFrame, Entry]:
    """Some whole series, a third of them new, with no training row after the forecast's origin."""
    steps = entry["steps"]
    rows = source.assign(date=pd.to_datetime(source["date"])).dropna()
    dates = np.unique(rows["date"][rows["date"] <= entry.get("end", rows["date"].max())])
    dates = dates[-steps["history"] - steps["horizon"] :]
    rows = rows[rows["date"].isin(dates)].sort_values("date", kind="stable")
    is_past = rows["date"] < dates[-steps["horizon"]]
    is_recent = is_past & (rows["date"] >= dates[-steps["horizon"] - steps["long"]])
    # Scores are shares of a series' level, so it must have one.
    is_usable = rows.groupby("task").size() == len(dates)
    is_usable &= (rows["target"].ne(0) & is_recent).groupby(rows["task"]).any()
    rows = _renamed(rows, rng.permutation(is_usable.index[is_usable])[: entry["series"]])

    is_new = rows["task"].isin(rows["task"].unique()[: round(rows["task"].nunique() / 3)])
    is_past, is_recent = is_past[rows.index], is_recent[rows.index]
    is_kept = (is_new & ~is_past) | is_recent | (~is_new & is_past)
    return _with_roles(rows, is_new, is_past)[is_kept], {"time": "date"} | steps


def _renamed(rows: pd.DataFrame, tasks: np.ndarray) -> pd.DataFrame:
    """The rows of these tasks, in their order, under names that tell nothing."""
    names = rows["task"].map({task: f"t{i:03}" for i, task in enumerate(tasks)})
    return rows.assign(task=names).dropna(subset="task").sort_values("task", kind="stable")


def _with_roles(rows: pd.DataFrame, is_new: pd.Series, is_context: pd.Series) -> pd.DataFrame:
    role = np.where(is_new, np.where(is_context, "context", "query"), "train")
    features = rows.columns.drop(["task", "target"])
    return rows.assign(role=role)[["task", "role", *features, "target"]]
