"""A member's parameters, as a linear function of one vector with a standard normal prior."""

from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.auto.member.frame import Arrays, Layout


class Term(NamedTuple):
    """`mean + deviation * vector[places]`, one summand of a parameter."""

    name: str
    mean: float
    deviation: np.ndarray | float
    places: np.ndarray


class Prior(NamedTuple):
    """The terms of all parameters, and the length of the vector."""

    terms: list[Term]
    size: int

    @classmethod
    def of(cls, layout: Layout, *, labels: bool = False) -> "Prior":
        """For a member that sees the columns in this way, and predicts numbers or `labels`."""
        terms, size = [], 0

        def add(name: str, prior: tuple, groups: np.ndarray | int = 0, shift: float = 0.0) -> None:
            nonlocal size
            distinct, places = np.unique(groups, return_inverse=True)
            terms.append(
                Term(name, prior[0] + shift, prior[1], size + places.reshape(np.shape(groups)))
            )
            size += len(distinct)

        def tied(name: str, common: tuple, own: tuple, groups: np.ndarray, power: float) -> None:
            # The more columns there are, the less is expected of each.
            count = max(len(np.unique(groups)), 1)
            add(name, common, 0 * groups, -power * np.log(count))
            add(name, own, groups)

        variances = settings.LOG_VARIANCE, settings.OWN_LOG_VARIANCE
        relevances = settings.LOG_RELEVANCE, settings.OWN_LOG_RELEVANCE
        trends, near = np.arange(1 + len(layout.time)), layout.groups[layout.near]
        tied("slopes", *variances, layout.groups, 0)
        tied("curves", *variances, layout.curved, 1)
        tied("own_slopes", *variances, layout.groups, 1)
        tied("relevance", *relevances, near, 0.5)
        tied("own_relevance", *relevances, near, 0.5)
        for name in ("time_curve", "drift", "wander"):
            add(name, settings.LOG_VARIANCE, layout.time)
        add("time_shocks", settings.LOG_VARIANCE, layout.time, -4)
        add("own_smooth", settings.LOG_VARIANCE, near[:1])
        add("kernel", settings.LOG_VARIANCE)
        add("noise", settings.LOG_VARIANCE, shift=1)
        add("trends", settings.LOG_VARIANCE, trends)
        add("gain", settings.GAIN)
        add("decay", settings.DECAY)
        add("time_decay", settings.DECAY)
        add("drift_pace", settings.LOG_RELEVANCE)
        add("wander_pace", settings.LOG_RELEVANCE, shift=-1)
        add("loadings", settings.LOADING, trends)
        each = max(len(near) / 4, 1) ** -0.5
        add("own_loadings", (0.0, each * settings.OWN_LOADING[1]), np.arange(len(near)))
        deviations = np.repeat(
            [settings.SWELLING[1], each * settings.OWN_SWELLING[1]], [len(trends), len(near)]
        )
        deviations *= settings.LABEL_SWELLING if labels else 1
        add("swelling", (0.0, deviations), np.arange(len(deviations)))
        return cls(terms, size)

    def params(self, vector: np.ndarray) -> Arrays:
        """The parameters by name."""
        params: Arrays = {}
        for name, mean, deviation, places in self.terms:
            params[name] = params.get(name, 0) + mean + deviation * vector[places]
        return params

    def pull_back(self, gradient: Arrays) -> np.ndarray:
        """From a gradient in the parameters, which may leave some out, to that in the vector."""
        slope = np.zeros(self.size)
        for name, _, deviation, places in self.terms:
            np.add.at(slope, places, deviation * gradient.get(name, 0.0))
        return slope
