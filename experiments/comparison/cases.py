"""A cut table as the methods see it, and the scores of what they predict."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

Scores = dict[str, float]


class Case(NamedTuple):
    """What a method is given. The query has no target.

    A prediction has a row for each query, with its `mean`, and the `lower` and `upper` ends of a
    95% interval. For labels it has only the mean, which is the probability of "yes".
    """

    about: dict[str, Any]
    train: pd.DataFrame
    context: pd.DataFrame
    query: pd.DataFrame


class Table(NamedTuple):
    """A file's rows, by role. `digest` tells whether stored scores are of these very rows."""

    name: str
    about: dict[str, Any]
    digest: str
    train: pd.DataFrame
    context: pd.DataFrame
    query: pd.DataFrame

    @property
    def is_panel(self) -> bool:
        """Whether it is forecast from a calendar's origin."""
        return "horizon" in self.about

    def cases(self) -> dict[str, Case]:
        """A table is one case. A panel is two, with a short and a long context."""
        whole = Case(self.about, self.train, self.context, self.query.drop(columns="target"))
        if not self.is_panel:
            return {self.name: whole}
        series = self.context.groupby("task")
        return {
            f"{self.name}, {length}": whole._replace(context=series.tail(self.about[length]))
            for length in ("short", "long")
        }

    def score(self, prediction: pd.DataFrame) -> Scores:
        """The scores that docs/grouped.md defines."""
        if len(prediction) != len(self.query) or not np.isfinite(prediction).all(axis=None):
            raise FloatingPointError(f"{self.name} needs a finite prediction for each query.")
        y, found = self.query["target"], prediction.set_axis(self.query.index)
        if self.about.get("kind") == "label":
            y = y == "yes"
            likelihoods = found["mean"].where(y, 1 - found["mean"]).clip(lower=1e-6)
            return {"error": -np.log(likelihoods).mean(), "bias": found["mean"].sum() / y.sum() - 1}
        units = self._units()
        errors = (found["mean"] - y) / units
        groups = self.query["task"] if self.is_panel else np.zeros(len(y))
        scores = {"error": np.sqrt((errors**2).groupby(groups).mean()).mean()}
        scores["bias"] = errors.sum() / (y / units).abs().sum()
        if "lower" in found:
            misses = (found["lower"] - y).clip(lower=0) + (y - found["upper"]).clip(lower=0)
            widths = found["upper"] - found["lower"]
            scores["interval_score"] = ((widths + 40 * misses) / units).mean()
            scores["coverage"] = (misses == 0).mean()
        return scores

    def _units(self) -> pd.Series | float:
        """What each query's error is divided by, so that large series or rows do not decide."""
        if self.is_panel:
            rows = pd.concat([self.context, self.query])
            return self.query["task"].map(rows["target"].abs().groupby(rows["task"]).mean())
        for keyword, power in {"exposure": 0.5, "trials": 0.5, "weights": -0.5}.items():
            if column := self.about.get("keywords", {}).get(keyword):
                return (self.query[column] / self.query[column].mean()) ** power
        return 1.0


def tables(folder: Path) -> Iterator[Table]:
    """Those that the folder's `tables.json` describes."""
    for name, about in json.loads((folder / "tables.json").read_text()).items():
        file = folder / f"{name}.csv"
        rows = pd.read_csv(file, parse_dates=["date"] if "horizon" in about else None)
        roles = rows.pop("role")
        digest = hashlib.sha256(file.read_text("utf-8").encode()).hexdigest()[:12]
        parts = (rows[roles == role] for role in ("train", "context", "query"))
        yield Table(name, about, digest, *parts)
