"""Normal priors on a model's parameters, and their coordinates for the optimiser.

Parameters are a linear function of one vector whose prior is standard normal. Their priors assume
inputs and a latent value of about unit variance.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# Arrays by name. A saved model stores them under these names.
Arrays: TypeAlias = dict[str, Any]


class Normal(NamedTuple):
    """One summand of a parameter, which has the shape of `groups`.

    Entries in the same group are equal, and those in different groups independent.
    """

    mean: np.ndarray | float
    std: np.ndarray | float
    groups: np.ndarray | int = 0


# Each parameter is the sum of its list.
Priors: TypeAlias = dict[str, list[Normal]]

LOG_VARIANCE = Normal(-3.0, 3.0)
LOG_LENGTH_SCALE = Normal(0.0, 1.0)


def log_variances(groups: np.ndarray, *, divided: bool) -> list[Normal]:
    """For each group of columns, about a common value. If `divided`, they share one variance."""
    mean = LOG_VARIANCE.mean - divided * _log_count(groups)
    return [Normal(mean, LOG_VARIANCE.std, 0 * groups), Normal(0.0, 2.0, groups)]


def log_length_scales(groups: np.ndarray) -> list[Normal]:
    """For each group of columns, about a common value that keeps distances near one."""
    mean = LOG_LENGTH_SCALE.mean + _log_count(groups) / 2
    return [Normal(mean, LOG_LENGTH_SCALE.std, 0 * groups), Normal(0.0, 1.5, groups)]


class Coordinates(NamedTuple):
    """The map from the standard normal vector to the parameters of a list of parts.

    Attributes:
        summands: The position of a part, the name of its parameter, a `Normal` of that parameter,
            and the places in the vector that it reads.
    """

    summands: list[tuple[int, str, Normal, np.ndarray]]
    num_parts: int
    size: int

    @classmethod
    def of(cls, parts: Sequence[Priors]) -> "Coordinates":
        """For parts with these priors."""
        summands, size = [], 0
        for part, priors in enumerate(parts):
            for name, normals in priors.items():
                for normal in normals:
                    distinct, places = np.unique(normal.groups, return_inverse=True)
                    places = size + places.reshape(np.shape(normal.groups))
                    summands.append((part, name, normal, places))
                    size += len(distinct)
        return cls(summands, len(parts), size)

    def parameters(self, vector: np.ndarray) -> list[Arrays]:
        """Of each part."""
        found: list[Arrays] = [{} for _ in range(self.num_parts)]
        for part, name, (mean, std, _), places in self.summands:
            found[part][name] = found[part].get(name, 0) + mean + std * vector[places]
        return found

    def gradient(self, gradients: Sequence[Arrays]) -> np.ndarray:
        """In the vector, given that in each part's parameters."""
        found = np.zeros(self.size)
        for part, name, normal, places in self.summands:
            np.add.at(found, places, normal.std * gradients[part][name])
        return found


def _log_count(groups: np.ndarray) -> float:
    return np.log(max(len(np.unique(groups)), 1))
