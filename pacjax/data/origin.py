"""How episodes were drawn, which decides what a guarantee from them is about."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pacjax import trees
from pacjax.data.task import AnyArray


@trees.node
@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """The pool behind a set of episodes.

    Attributes:
        classes: `Pool.fingerprints`. They are data, so that another pool needs no compilation.
        disjoint: Whether no two episodes share a class, or a group of related classes.
    """

    classes: AnyArray
    disjoint: bool = dataclasses.field(default=False, metadata={"static": True})


def joint_origin(origins: Sequence[Origin | None]) -> Origin | None:
    """That of several sets together, whose episodes may well share classes."""
    known = [origin for origin in origins if origin is not None]
    if len(origins) == 1 or not known:
        return origins[0]
    return Origin(np.unique(np.concatenate([origin.classes for origin in known]), axis=0))
