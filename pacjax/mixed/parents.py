"""What the tasks of one parent tell each other about its level and slopes.

Those are standard normal weights of a few features. Each task sends a normal likelihood of them,
and is predicted under the product of its siblings'. So the work is linear in the number of tasks.
"""

from typing import NamedTuple

import numpy as np

from pacjax.core.arrays import host_whitener
from pacjax.data.task import AnyArray
from pacjax.mixed import model as mixed
from pacjax.mixed import posterior, solving
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.model import Prior, named
from pacjax.mixed.priors import Arrays


class Message(NamedTuple):
    """For each of some tasks or parents, the likelihood exp(shift'u - u'precision u / 2)."""

    precision: np.ndarray
    shift: np.ndarray

    def take(self, places: AnyArray) -> "Message":
        """Those in these places."""
        return Message(self.precision[places], self.shift[places])

    def summed(self, groups: np.ndarray, count: int, weights: AnyArray = 1.0) -> "Message":
        """For each of `count` groups, the product of its members' messages to these powers."""
        totals = Message(*(np.zeros((count, *part.shape[1:])) for part in self))
        for total, part in zip(totals, self, strict=True):
            np.add.at(total, groups, (weights * part.T).T)
        return totals

    def plus(self, other: "Message", sign: int = 1) -> "Message":
        """The product of two, or with a `sign` of -1 their ratio."""
        return Message(*(a + sign * b for a, b in zip(self, other, strict=True)))

    def of_siblings(self, parents: np.ndarray) -> "Message":
        """For each task, that of the other tasks of its parent."""
        return self.summed(parents, parents.max() + 1).take(parents).plus(self, -1)


def num_features(model: Arrays) -> int:
    """Of a parent. They are the last of a prior's."""
    return len(model.get("overlap", ()))


def widened(model: Arrays, factor: float) -> Arrays:
    """With a factor on the prior variance of a parent's level and slopes."""

    def of_parent(arrays: Arrays) -> Arrays:
        return arrays | {k: arrays[k] + np.log(factor) for k in ("log_variance", "log_variances")}

    effects = [{"parent": of_parent(p["parent"])} if "parent" in p else p for p in model["effects"]]
    return model | {"effects": effects, "overlap": model["overlap"] / factor**0.5}


def informed(model: Arrays, rows: Prior, heard: Message | None) -> Prior:
    """The prior of `[tasks, rows]` rows, given what each task has heard from its siblings."""
    if heard is None or not (count := num_features(model)):
        return rows
    root, features = host_whitener(np.eye(count) + heard.precision), rows.features[..., -count:]
    narrowed = features @ root.mT
    mean = rows.inputs.mean + (narrowed @ (root @ heard.shift[..., None]))[..., 0]
    # Siblings show the sum of the shared and the parent's slopes, so errors in the first cancel.
    known = (features - narrowed @ root) @ model["overlap"]
    uncertainty, own = np.split(rows.features[..., :-count], [known.shape[-1]], axis=-1)
    features = np.concatenate([uncertainty - known, own, narrowed], axis=-1)
    return rows._replace(inputs=rows.inputs._replace(mean=mean), features=features)


def sent(
    model: Arrays,
    rows: Prior,
    y: np.ndarray,
    size: AnyArray,
    mask: np.ndarray,
    heard: Message | None = None,
) -> Message:
    """By tasks with these rows. One that is far from what it has `heard` says less."""
    count, (likelihood, arrays) = num_features(model), named(model["likelihood"], LIKELIHOODS)
    (adapted,) = posterior.adapt([model], [informed(model, rows, heard)], y, size, mask)
    solution, sites = adapted.solution, adapted.solution.sites
    own = rows._replace(features=rows.features[..., model["root"].shape[1] : -count or None])
    gram = mixed.gram(model["effects"], own)
    if heard is not None:
        gram = gram + solution.level_variance[..., None]
    mask = mask & likelihood.observes(arrays, y) & likelihood.admits(arrays, y, size)
    noise = sites.scales * rows.noise + sites.variances
    root = solving.whiten(gram, noise, mask & (solution.outliers < 0.5))
    features = root @ rows.features[..., rows.features.shape[-1] - count :]
    residuals = root @ (sites.values - rows.inputs.mean)[..., None]
    return Message(features.mT @ features, (features.mT @ residuals)[..., 0])
