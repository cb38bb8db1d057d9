"""Which members a target gets."""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.auto.families import count, share
from pacjax.auto.member.frame import Arrays
from pacjax.auto.views import poisson, thresholds, warped


class Plan(NamedTuple):
    """A member to be fitted.

    Attributes:
        team: Its name for users. Members that each see one class share a name.
        kind, view: A key of `VIEWS`, and the arrays of such a view.
        flexible: Whether it has curves and kernels, besides lines and curves in time.
        logarithms: Whether skewed inputs enter as their logarithms.
        robust: Whether its view may learn heavy tails.
    """

    team: str
    kind: str
    view: Arrays
    flexible: bool
    logarithms: bool = True
    robust: bool = False


def for_numbers(y: np.ndarray) -> list[Plan]:
    """A linear and a flexible member for each view that the values allow.

    Heavy tails resist outliers, but pull the mean of a skewed target towards its median. So only
    some members have them.
    """
    warps = ["raw"]
    if y.max() > settings.LEAST_RATIO_FOR_WARPS * y.min() >= 0:
        warps += ["square root", "logit" if share.looks_like(y) else "logarithm"]
    views = [(name, "warped", warped.measure(name, y)) for name in warps]
    if count.looks_like(y):
        views.append(("Poisson", "poisson", poisson.measure(y)))
    plans = [
        Plan(_named(name, flexible), kind, view, flexible, name != "raw", robust=not flexible)
        for name, kind, view in views
        for flexible in (False, True)
    ]
    plans.insert(
        2, plans[1]._replace(team="robust flexible raw", logarithms=len(views) == 1, robust=True)
    )
    return plans


def for_labels(x: np.ndarray, y: np.ndarray, tasks: np.ndarray, num_classes: int) -> list[Plan]:
    """Members that see the classes in an order, and teams that see each against the rest."""
    given = np.arange(num_classes)
    views = [("ordinal" if num_classes > 2 else "probit", given)]
    if num_classes > 2:
        found = _likely_order(x, y, tasks, num_classes)
        views += [("reordered ordinal", found)] if abs(np.diff(found)).max() > 1 else []
        views += [("one against the rest", (given == k).astype(int)) for k in given]
    return [
        Plan(_named(name, flexible), "thresholds", thresholds.measure(steps, y), flexible)
        for name, steps in views
        for flexible in (False, True)
        if flexible or "ordinal" in name or num_classes <= settings.MOST_CLASSES_FOR_LINEAR_TEAM
    ]


def _named(view: str, flexible: bool) -> str:
    return f"{'flexible' if flexible else 'linear'} {view}"


def _likely_order(x: np.ndarray, y: np.ndarray, tasks: np.ndarray, num_classes: int) -> np.ndarray:
    """Each class's place along the axis on which their rows differ most.

    Words come in the alphabet's order, such as high, low, mid. This is correspondence analysis of
    the classes against the tasks, the columns and their squares.
    """
    members = (y[:, None] == np.arange(num_classes)).astype(float)
    totals = np.zeros((tasks.max() + 1, num_classes))
    np.add.at(totals, tasks, members - members.mean(axis=0))
    profiles = [totals / np.sqrt(np.maximum(np.bincount(tasks), 1))[:, None]]
    for columns in (x, (x - x.mean(axis=0)) ** 2):
        columns = columns - columns.mean(axis=0)
        profiles.append((columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)).T @ members)
    sizes = np.sqrt(members.sum(axis=0) + 1)
    axis = np.linalg.svd(np.concatenate(profiles) / sizes, full_matrices=False).Vh[0]
    return np.argsort(np.argsort(axis / sizes))
