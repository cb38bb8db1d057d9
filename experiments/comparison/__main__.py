"""The default beside its peers, on tables cut from public packages. docs/grouped.md has the method.

`python -m experiments.comparison --tables DIR --out F.json`

It cuts the tables that DIR lacks, runs the peers on those whose scores `--peers` lacks, and scores
the default. Only the first two need R and the extra `peers`.
"""

import argparse
import functools
import json
import logging
import os
import sys
import time
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

import pacjax
from benchmarks.report import Row, write_report
from experiments.cache import cached
from experiments.comparison import summary
from experiments.comparison.cases import Scores, Table, tables
from experiments.comparison.cutting import CATALOGUE, cut_set

PEERS = Path(__file__).parents[1] / "results" / "peers.json"


def peer_scores(table: Table, file: Path) -> dict[str, dict[str, Scores]]:
    """By case and peer. `file` keeps them, with the digest of the rows that they are for."""
    stored = json.loads(file.read_text()) if file.exists() else {}
    if stored.get(table.name, {}).get("digest") != table.digest:
        print(f"{table.name}: running the peers", file=sys.stderr, flush=True)
        if table.is_panel:
            from experiments.comparison.panel_peers import predictions
        else:
            from experiments.comparison.table_peers import predictions
        cases = {
            name: {peer: _rounded(table.score(found)) for peer, found in predictions(case).items()}
            for name, case in table.cases().items()
        }
        stored[table.name] = {"digest": table.digest, "cases": cases}
        lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in stored.items())
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return stored[table.name]["cases"]


def default_scores(table: Table) -> list[Scores]:
    """For each of the table's cases, from one fit."""
    began, found = time.process_time(), []
    told = {"order_by": table.about["time"], **table.about.get("keywords", {})}
    model = pacjax.tables.fit(table.train, task="task", target="target", seed=0, **told)
    for case in table.cases().values():
        rows: pd.DataFrame = model.predict(case.query, case.context)
        is_label = table.about.get("kind") == "label"
        rows = rows["prob_yes"].to_frame("mean") if is_label else rows[["mean", "lower", "upper"]]
        found.append(_rounded(table.score(rows)))
    print(
        f"{table.name}, {time.process_time() - began:.0f} s: {found}", file=sys.stderr, flush=True
    )
    return found


def _rounded(scores: Scores) -> Scores:
    return {name: float(f"{value:.5g}") for name, value in scores.items()}


def set_rows(name: str, args: argparse.Namespace) -> list[Row]:
    """One set's part of the report."""
    if name in CATALOGUE:
        cut_set(name, args.tables / name, args.data)
    ours, peers = dict[str, Scores](), dict[str, dict[str, Scores]]()
    for table in tables(args.tables / name):
        if args.only and table.name not in args.only:
            continue
        peers |= peer_scores(table, args.peers)
        if not args.peers_only:
            key = f"comparison.{table.name}.{table.digest}"
            scores = cached(args.cache, key, functools.partial(default_scores, table))
            ours |= zip(table.cases(), scores, strict=True)
    return summary.rows(name, ours, peers) if ours else []


def main() -> None:
    """Run, print and write the report."""
    parser = argparse.ArgumentParser("python -m experiments.comparison", description=__doc__)
    add = parser.add_argument
    add("--tables", type=Path, required=True, help="the folder for the cut tables")
    add("--sets", nargs="+", help=f"of {', '.join(CATALOGUE)}, or your own folders in --tables")
    add("--only", nargs="+", help="the names of some tables or panels")
    add("--peers", type=Path, default=PEERS, help="their scores: name a new file to run them again")
    add("--peers-only", action="store_true", help="do not fit the default")
    data = os.environ.get("PACJAX_DATA", "data")
    add("--data", type=Path, default=data, help="holds berkeley_sensor/, to cut the set `series`")
    add("--cache", type=Path, help="a folder that keeps the default's scores of each table")
    add("--out", help="the JSON file to write")
    args = parser.parse_args()
    logging.getLogger("pacjax").setLevel(logging.ERROR)
    with threadpool_limits(1, "blas"):
        rows = [row for name in args.sets or CATALOGUE for row in set_rows(name, args)]
    if rows:
        flags = ["--tables", "DIR"]
        flags += ["--sets", *args.sets] if args.sets else []
        flags += ["--only", *args.only] if args.only else []
        write_report("experiments.comparison", rows, args.out, flags)


if __name__ == "__main__":
    main()
