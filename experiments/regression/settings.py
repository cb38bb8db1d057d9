"""The tasks of each setting, and how they are divided."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

import pacjax
from pacjax import TaskSet, environments
from pacjax.environments import Splits

SYNTHETIC_TEST_TASKS, SYNTHETIC_QUERIES, PATIENTS = 200, 200, 500
# The reference code tests its networks on just the first of those patients.
REFERENCE_PATIENTS = 30


class Setting(NamedTuple):
    """A source of tasks.

    Attributes:
        load: `(path, seed) -> Splits`.
        file: The path within the data folder, or None for synthetic tasks.
        slopes: The columns to which the mixed model gives a random slope.
        ordered: Whether a task's later rows are forecast from its earlier ones.
        shots: The context rows of `episodes`, by default half.
        lags: How many leading columns are earlier values of the target, the latest last.
        load_for_search: A `load` that takes validation tasks out of the training tasks.
    """

    load: Callable[[Path, int], Splits]
    file: str | None = None
    slopes: tuple[int, ...] = (0,)
    ordered: bool = False
    shots: int | None = None
    lags: int = 0
    load_for_search: Callable[[Path, int], Splits] | None = None

    @property
    def is_series(self) -> bool:
        """Whether a task's rows are in time order."""
        return self.ordered or self.lags > 0

    def episodes(self, tasks: TaskSet) -> TaskSet:
        """Training tasks, cut into context and query much as new tasks are."""
        return pacjax.split_tasks(jax.random.key(0), tasks, self.shots, ordered=self.is_series)

    def splits(self, data: Path, seed: int) -> Splits:
        """The tasks for this seed, from the data folder."""
        return jax.device_get(self.load(data / (self.file or ""), seed))

    def search_splits(self, data: Path) -> Splits:
        """The first seed's tasks. If none are for validation, the last sixth of training are."""
        splits = self._replace(load=self.load_for_search or self.load).splits(data, 0)
        if splits.validation is not None:
            return splits
        count = max(len(splits.training) // 6, 1)
        held_out = self.episodes(splits.training[-count:])
        return Splits(splits.training[:-count], held_out, splits.test)


def _synthetic(generator: Callable[..., TaskSet], size: int, path: Path, seed: int) -> Splits:
    def new(key: jax.Array) -> TaskSet:
        tasks = generator(key, SYNTHETIC_TEST_TASKS, size + SYNTHETIC_QUERIES)
        return pacjax.split_tasks(key, tasks, size, ordered=True)

    training_key, validation_key, test_key = jax.random.split(jax.random.key(seed), 3)
    return Splits(generator(training_key, 20, size), new(validation_key), new(test_key))


def _published(reader: Callable[..., Splits], *arguments: object) -> Callable[[Path, int], Splits]:
    """A data set with one published division, which every seed shares."""
    read = functools.cache(reader)
    return lambda path, seed: read(path, *arguments)


def _table(file: str, task: str, target: str, features: list[str], shots: int) -> Setting:
    """A table, of whose tasks each seed holds out a third."""

    def load(path: Path, seed: int) -> Splits:
        frame = pd.read_csv(path)
        x, y = pd.get_dummies(frame[features]).to_numpy(float), frame[target].to_numpy(float)
        tasks = pacjax.stack_tasks((x[i], y[i]) for i in frame.groupby(task).indices.values())
        order = np.random.default_rng(seed).permutation(len(tasks))
        test, training = np.split(order, [len(tasks) // 3])
        episodes = pacjax.split_tasks(jax.random.key(seed), tasks[test], shots)
        return Splits(tasks[training], None, episodes)

    return Setting(load, file, shots=shots)


_ICU = "physionet2012/set-a.tar.gz"
_EXAM_FEATURES = ["standLRT", "sex", "intake", "schgend", "schavg"]

SETTINGS = {
    "sinusoid": Setting(functools.partial(_synthetic, environments.sinusoid, 5)),
    "cauchy": Setting(functools.partial(_synthetic, environments.cauchy, 20), slopes=(0, 1)),
    "swissfel": Setting(_published(environments.swissfel), "swissfel", slopes=()),
    "physionet_gcs": Setting(
        _published(environments.physionet, "GCS", PATIENTS), _ICU, ordered=True
    ),
    "physionet_hct": Setting(
        _published(environments.physionet, "HCT", PATIENTS), _ICU, ordered=True
    ),
    "berkeley": Setting(
        _published(environments.berkeley),
        "berkeley_sensor/berkeley_data.mat",
        slopes=(),
        lags=10,
        load_for_search=_published(functools.partial(environments.berkeley, num_validation=8)),
    ),
    "london_exam": _table("london_exam/exam.csv", "school", "normexam", _EXAM_FEATURES, 5),
    "sleepstudy": _table("sleepstudy/sleepstudy.csv", "Subject", "Reaction", ["Days"], 3),
    "radon": _table("radon/radon.csv", "county", "log.radon", ["basement", "uranium"], 2),
}
