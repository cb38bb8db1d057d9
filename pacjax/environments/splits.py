"""What the readers of published data sets have in common."""

import os
from pathlib import Path
from typing import NamedTuple

from pacjax.data import TaskSet


class Splits(NamedTuple):
    """A benchmark's tasks. Validation and test tasks come with their context and query rows."""

    training: TaskSet
    validation: TaskSet | None
    test: TaskSet


def require_download(path: str | os.PathLike[str], what: str, address: str) -> Path:
    """Refuse a path that does not exist, saying where the data can be had."""
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist. Download {what} from {address}.")
    return Path(path)
