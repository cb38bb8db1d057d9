"""A set's scores as the rows of a report. Means of ratios are geometric."""

import re

import numpy as np
import pandas as pd

from benchmarks.report import Row
from experiments.comparison.cases import Scores

RATIOS = {"error": "error ratio", "interval_score": "interval score ratio"}


def rows(name: str, ours: dict[str, Scores], peers: dict[str, dict[str, Scores]]) -> list[Row]:
    """Each case's figures, as the part `name`, and the set's, as the part `summary`."""
    default = pd.DataFrame(ours).T
    theirs = pd.concat({case: pd.DataFrame(_completed(peers, case)).T for case in ours})
    best = theirs.filter(RATIOS).groupby(level=0).min().loc[default.index]
    errors = theirs["error"].unstack().loc[default.index]
    single = np.log(errors.dropna(axis=1)).mean().idxmin()
    singles = theirs.xs(single, level=1).loc[default.index]

    found = []
    for case, figures in _figures(default, best).iterrows():
        found += _rows(name, case, errors.loc[case, list(peers[case])].idxmin(), figures)
    for method, scores, reference in (
        ("the default, to each case's best peer", default, best),
        ("the default, to the best single peer", default, singles),
        (f"that peer, {single}, to each case's best", singles, best),
    ):
        figures = _figures(scores, reference)
        means = np.exp(np.log(figures.filter(RATIOS.values())).mean())
        ratios = figures["error ratio"]
        means["worst error ratio"], means["share lost"] = ratios.max(), np.mean(ratios > 1)
        means["mean bias"] = figures["bias"].mean()
        means["mean absolute bias"] = figures["bias"].abs().mean()
        if "coverage" in figures:
            means["mean coverage"] = figures["coverage"].mean()
            means["least coverage"] = figures["coverage"].min()
        found += _rows("summary", name, method, means)
    return found


def _completed(peers: dict[str, dict[str, Scores]], case: str) -> dict[str, Scores]:
    """A case's peers. One that does not suit it, or did not converge, is its plainer form."""
    own = dict(peers[case])
    for name in sorted({name for others in peers.values() for name in others}):
        raw = name.partition(" on ")[0]
        if forms := [f for f in (name, raw, re.sub(r"\(.*\)", "(linear)", raw)) if f in own]:
            own[name] = own[forms[0]]
    return own


def _figures(scores: pd.DataFrame, reference: pd.DataFrame) -> pd.DataFrame:
    ratios = (scores / reference).filter(RATIOS).rename(columns=RATIOS)
    return ratios.join(scores.filter(["bias", "coverage"]))


def _rows(part: str, setting: str, method: str, figures: pd.Series) -> list[Row]:
    labels = {"part": part, "setting": setting, "method": method, "decimals": 2}
    return [labels | {"metric": k, "value": float(v)} for k, v in figures.dropna().items()]
