"""Small tables, and running the command in this process."""

import contextlib
import io
from typing import NamedTuple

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
