"""PhysioNet 2012: the first 48 hours of 4,000 intensive-care stays (Silva et al., 2012)."""

import collections
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pacjax.data import Data, Task, stack_tasks
from pacjax.data.checks import require_count
from pacjax.environments.archives import DAMAGE, open_entries
from pacjax.environments.splits import Splits, require_download

ADDRESS = "https://physionet.org/content/challenge-2012/1.0.0/"
TRAINING_TASKS = 100
MIN_ROWS = 4
LAST_CONTEXT_HOUR = 24

_RECORD = re.compile(r"(\d+)\.txt")


def physionet(path: str | os.PathLike[str], variable: str = "GCS", num_tasks: int = 500) -> Splits:
    """Forecast one variable of a patient over hours 25 to 47, from hours 0 to 24.

    The input is the hour, and the target is the mean of that hour's readings. The first 100
    patients with 4 hours of readings are the training tasks, with all their hours. From the last
    patient backwards, those with 4 hours of context and a later one are the test tasks, and then
    the validation tasks (Rothfuss et al., 2021).

    Args:
        path: `set-a.tar.gz`, `set-a.zip`, or the unpacked folder.
        variable: The papers use "GCS" and "HCT".
        num_tasks: The number of test tasks, and the most validation tasks.

    Returns:
        `Splits` of tasks with inputs `[rows, 1]` and targets `[rows]`.
    """
    require_count(num_tasks=num_tasks)
    source = require_download(path, "set-a.tar.gz", ADDRESS)
    records = {number: _series(text, variable, number) for number, text in _records(source)}
    patients = [records[number] for number in sorted(records) if len(records[number].y) >= MIN_ROWS]
    episodes = (_episode(patient) for patient in reversed(patients[TRAINING_TASKS:]))
    new = list(itertools.islice(filter(None, episodes), 2 * num_tasks))
    if len(new) < num_tasks:
        raise ValueError(
            f"The {len(records):,} records in {path} give only {len(new):,} test tasks for "
            f"{variable!r}. Check the path and the variable's spelling, or lower num_tasks."
        )
    validation = stack_tasks(new[num_tasks:]) if new[num_tasks:] else None
    return Splits(stack_tasks(patients[:TRAINING_TASKS]), validation, stack_tasks(new[:num_tasks]))


def _records(source: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with open_entries(source) as entries:
            for name, how in entries.items():
                if (match := _RECORD.fullmatch(name.name)) and how and (stream := how()):
                    with stream:
                        yield int(match[1]), stream.read()
    except (ValueError, *DAMAGE) as error:
        raise ValueError(f"{source} cannot be read. Get it again from {ADDRESS}.") from error


def _series(record: bytes, variable: str, number: int) -> Data:
    readings = collections.defaultdict(list)
    # By name: in some records, a reading at 00:00 stands among the six descriptors at the top.
    pattern = rb"^(\d+):\d\d,%b,(.*)$" % re.escape(variable.encode())
    for hour, text in re.findall(pattern, record, re.MULTILINE):
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise ValueError(
                f"Record {number}, hour {int(hour)}: {variable} is {text.decode().strip()!r}, not "
                f"a number. Get the data again from {ADDRESS}."
            )
        if int(hour) < 48:
            readings[int(hour)].append(value)
    hours = sorted(readings)
    return Data(np.array(hours, float), np.array([np.mean(readings[hour]) for hour in hours]))


def _episode(patient: Data) -> Task | None:
    x, y, _ = patient
    cut = int(np.sum(x <= LAST_CONTEXT_HOUR))
    is_usable = MIN_ROWS <= cut < len(x)
    return Task(Data(x[:cut], y[:cut]), Data(x[cut:], y[cut:])) if is_usable else None
