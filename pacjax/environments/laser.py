"""SwissFEL: tuning runs of a free-electron laser (Milne et al., 2017; Kirschner et al., 2019).

This reader follows the published description of the files. It has been tested only on a made-up
file of that format.
"""

import os
from pathlib import Path

import numpy as np

from pacjax.data import Data, Task, stack_tasks
from pacjax.environments.splits import Splits, require_download
from pacjax.extras import import_extra

ADDRESS = "https://www.dropbox.com/sh/rabvj5jyw3lb7zh/AABcLeFmGTOMtjeTzqG81FUZa?dl=1"
EXPERIMENTS = "line_ucb_ascent", "line_ucb", "neldermead"
ROWS = 200


def swissfel(path: str | os.PathLike[str], *, seed: int = 29) -> Splits:
    """Predict the laser's pulse energy from 12 settings, in nine runs.

    Five training runs give their first 200 rows. In four test runs, the first 400 rows are split
    at random into context and query. There are no validation tasks (Rothfuss et al., 2021).

    Args:
        path: The unpacked download, which holds the folder `2018_10_31`.
        seed: Shuffles the runs and the rows.

    Returns:
        `Splits` of tasks with inputs `[rows, 12]` and targets `[rows]`.
    """
    runs = [run for name in EXPERIMENTS for run in _read(Path(path), name)]
    generator = np.random.RandomState(seed)
    runs = [runs[i] for i in generator.permutation(len(runs))]
    context, query = np.split(generator.permutation(2 * ROWS), 2)
    if (shortest := min(len(run.y) for run in runs[5:])) < 2 * ROWS:
        raise ValueError(
            f"A test run in {path} has {shortest} rows, and the protocol needs {2 * ROWS}. "
            f"Download the data again from {ADDRESS}."
        )
    training = stack_tasks((x[:ROWS], y[:ROWS]) for x, y, _ in runs[:5])
    test = (Task(Data(x[context], y[context]), Data(x[query], y[query])) for x, y, _ in runs[5:])
    return Splits(training, None, stack_tasks(test))


def _read(folder: Path, experiment: str) -> list[Data]:
    path = folder / "2018_10_31" / experiment / "data" / "evaluations.hdf5"
    require_download(path, "and unpack the SwissFEL logs", ADDRESS)
    h5py = import_extra("h5py", "swissfel")
    try:
        with h5py.File(path) as file:
            records = [file[f"1/{run}"][()] for run in range(3)]
        return [Data(record["x"], np.ravel(record["y"])) for record in records]
    except (OSError, KeyError, ValueError, IndexError) as error:
        raise ValueError(
            f"{path} does not hold runs 1/0 to 1/2 with fields x and y ({error}). "
            f"Download it again from {ADDRESS}."
        ) from None
