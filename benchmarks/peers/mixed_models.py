"""The CPU time of one fit by lme4 and by GPBoost, for each table. Part of `benchmarks.waits`.

Both fit a linear model with a random level and, where the table names one, a random slope.
"""

import json
import sys
import time
from pathlib import Path

from experiments.comparison.cases import Case, Table, tables
from experiments.comparison.sources import rscript
from experiments.comparison.table_peers import FAMILIES, Design, gp_boost


def seconds(table: Table) -> dict[str, float]:
    """On the training rows. GPBoost's time includes predicting two rows."""
    design = Design(Case(table.about, table.train, table.train[:0], table.query[:2]))
    rows = design.x.set_axis([f"x{i}" for i in range(design.x.shape[1])], axis=1)
    rows = rows.assign(task=design.task, y=design.y)
    if slope := table.about["slope"]:
        rows["s"] = design.x[slope]
    lme4 = rscript("timed_fit.R", FAMILIES[design.kind], table=rows[design.known])
    found = {"lme4": lme4["seconds"].item()}
    for name, has_trees in ("GPBoost (linear)", False), ("GPBoost (trees)", True):
        began = time.process_time()
        gp_boost(design, False, has_trees)
        found[name] = time.process_time() - began
    return found


if __name__ == "__main__":
    print(json.dumps({table.name: seconds(table) for table in tables(Path(sys.argv[1]))}))
