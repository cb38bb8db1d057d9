"""Temperatures from 46 sensors of the Intel Berkeley Research Lab (Bodik et al., 2004)."""

import os

import numpy as np
import scipy.io

from pacjax.data import Data, Task, TaskSet, stack_tasks
from pacjax.data.checks import require_count
from pacjax.environments.splits import Splits, require_download

ADDRESS = "https://github.com/sgarg87/nostill_gp"
ROWS_PER_DAY = 1441
LAGS = 10
TRAINING_SENSORS = 36


def berkeley(path: str | os.PathLike[str], *, seed: int = 29, num_validation: int = 0) -> Splits:
    """Predict a sensor's reading from its last ten, a minute apart, and the time of day.

    Every tenth minute of four days is a row. The 36 training sensors give the first two days. The
    10 test sensors give the second day as context, and the last two as query. By default there are
    no validation tasks: the papers validate on the test sensors (Rothfuss et al., 2021).

    Args:
        path: `berkeley_data.mat`.
        seed: Shuffles the sensors. The default gives the papers' split.
        num_validation: Takes this many sensors out of training. Their context is the first day,
            and their query the day before it, which neither training nor the test has.

    Returns:
        `Splits` of tasks with inputs `[rows, 11]` and targets `[rows]`.
    """
    require_count(0, num_validation=num_validation)
    if num_validation >= TRAINING_SENSORS:
        raise ValueError(
            f"num_validation={num_validation} leaves none of the {TRAINING_SENSORS} training "
            "sensors. Lower it."
        )
    readings = _read(path)
    readings[4278, 6] = readings[[4277, 4279], 6].mean()  # A faulty reading.
    minutes = np.arange(ROWS_PER_DAY + LAGS, len(readings), 10)
    first, second, last_two = np.split(minutes, [144, 288])

    def rows(sensor: int, minutes: np.ndarray) -> Data:
        lagged = readings[minutes[:, None] + np.arange(-LAGS, 0), sensor]
        x = np.column_stack([lagged, minutes % ROWS_PER_DAY / ROWS_PER_DAY])
        return Data(x, readings[minutes, sensor])

    def episodes(sensors: np.ndarray, context: np.ndarray, query: np.ndarray) -> TaskSet:
        return stack_tasks(Task(rows(s, context), rows(s, query)) for s in sensors)

    cuts = TRAINING_SENSORS - num_validation, TRAINING_SENSORS
    kept, held_out, test = np.split(np.random.RandomState(seed).permutation(46), cuts)
    training = stack_tasks(rows(sensor, minutes[:288]) for sensor in kept)
    validation = episodes(held_out, first, first - ROWS_PER_DAY) if num_validation else None
    return Splits(training, validation, episodes(test, second, last_two[:288]))


def _read(path: str | os.PathLike[str]) -> np.ndarray:
    source = require_download(path, "berkeley_data.mat", ADDRESS)
    try:
        readings = scipy.io.loadmat(source, simplify_cells=True)["berkeley_data"]["data"]
        if readings.shape == (5 * ROWS_PER_DAY, 46):
            return np.array(readings, float)
    except (scipy.io.matlab.MatReadError, ValueError, KeyError, IndexError, OSError):
        pass
    raise ValueError(
        f"{path} is not the MATLAB file with 7,205 readings of 46 sensors. "
        f"Download berkeley_data.mat from {ADDRESS}."
    )
