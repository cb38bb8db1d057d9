"""What a model file holds, once it is read."""

from typing import Any, NamedTuple

import numpy as np


class Contents(NamedTuple):
    """A model file's arrays by name, and its JSON header."""

    arrays: dict[str, np.ndarray]
    header: dict[str, Any]
