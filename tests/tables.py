"""Small tables, and running the command in this process."""

import contextlib
import io
from typing import NamedTuple

import numpy as np
import pandas as pd

from pacjax.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run(command):
    """Runs `pacjax COMMAND`. No word of the command may hold a space."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(command.split())
    return Result(status, out.getvalue(), err.getvalue())


def succeed(command):
    status, out, err = run(command)
    assert status == 0, err
    return out


def split_by_task(source, task, folder):
    """Writes two thirds of a table's tasks to train.csv, and the others to new.csv."""
    table = pd.read_csv(source)
    is_new = table[task].isin(table[task].unique()[::3])
    table[~is_new].to_csv(folder / "train.csv", index=False)
    table[is_new].to_csv(folder / "new.csv", index=False)
    return table[is_new]


def clinics(seed=0, prefix="old", num_tasks=24, num_rows=12):
    """A made-up table with gaps in its features and targets. Each clinic has its own baseline."""
    rng, size = np.random.default_rng(seed), num_tasks * num_rows
    task, dose = np.arange(size) // num_rows, rng.uniform(0, 4, size).round(2)
    ward = rng.choice(["north", "south"], size)
    level = dose + (ward == "north") + rng.normal(0, 1.2, num_tasks)[task]
    level = (100 + level + rng.normal(0, 0.3, size)).round(2)
    columns = {
        "clinic": [f"{prefix}{i}" for i in task],
        "visit": np.arange(size) % num_rows,
        "dose": dose,
        "ward": ward,
        "level": level,
        "outcome": np.array(["low", "mid", "high"])[np.digitize(level, [101.7, 103.3])],
    }
    gaps = rng.random((size, len(columns))) < [0, 0, 0.05, 0.05, 0.03, 0.03]
    return pd.DataFrame(columns).mask(gaps)
