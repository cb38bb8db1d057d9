"""What a family of predictive distributions provides, and what their predictions share."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pacjax import trees
from pacjax.core.arrays import namespace
from pacjax.core.predictions import Regression, import_distrax
from pacjax.data import Scaling
from pacjax.data.task import AnyArray
from pacjax.deferred import jax
from pacjax.mixed.priors import Arrays

# Stands for no limit. It is finite, as every part of a prediction must be.
UNLIMITED = 1e30
# What `log_prob` leaves to values outside the support.
_STRAY_MASS = 1e-6


class Family(NamedTuple):
    """A kind of numeric target.

    Attributes:
        values: In words, those that the target can take.
        admits: `(y) ->` which are such values.
        candidates: `(y) ->` the distributions to choose from, given the training targets.
    """

    values: str
    admits: Callable[[np.ndarray], np.ndarray]
    candidates: Callable[[np.ndarray], list["Candidate"]]


class Candidate(NamedTuple):
    """A distribution that a family offers.

    Attributes:
        name: A key of `DISTRIBUTIONS`, which names the function that builds predictions.
        low, high: Limits, at which the mass beyond them piles up.
        shift: What a logarithm adds to its argument.
        degrees, num_components: Of the tails; see `student`.
        more: Further arrays.
    """

    name: str
    low: float = -UNLIMITED
    high: float = UNLIMITED
    shift: float = 0.0
    degrees: float = np.inf
    num_components: int = 1
    more: Mapping[str, Any] = {}


class Moments(NamedTuple):
    """What the stack says of some rows, each `[rows, 1]`.

    Attributes:
        size: What the target is proportional to.
        presence, variation: If zeros are modelled apart, the probability of a value above zero,
            and such a value's deviation over its mean.
    """

    mean: AnyArray
    std: AnyArray
    size: AnyArray = 1.0
    presence: AnyArray = None
    variation: AnyArray = None


# `(arrays, moments) ->` a prediction with that mean, and a component for each of the `widths`.
Build = Callable[[Arrays, Moments], Regression]


class Shaped(Regression):
    """A `Regression` whose components are not normal. `means` and `stds` are their moments."""

    __slots__ = ()

    def to_distrax(self) -> Any:
        """A `distrax.Distribution` with `sample`, `log_prob`, `cdf`, `mean` and `stddev`."""
        prediction: Any = trees.map(jax.numpy.asarray, self)

        class Predictive(import_distrax().Distribution):  # type: ignore[misc]
            event_shape, batch_shape = (), prediction.mean.shape
            log_prob, cdf = staticmethod(prediction.log_prob), staticmethod(prediction.cdf)
            _sample_n = staticmethod(prediction._sample)
            mean = staticmethod(lambda: prediction.mean)
            variance = staticmethod(lambda: prediction.std**2)

        return Predictive()

    def _stray(self, y: AnyArray) -> AnyArray:
        """The log density of an impossible value, which should not make a score infinite."""
        xp = namespace(self, y)
        return xp.log(_STRAY_MASS / self.std) - 2 * xp.log1p(xp.abs(y - self.mean) / self.std)

    def unscaled(self, scaling: Scaling) -> "Shaped":
        """In the targets' shape. These are built in the user's units, where their limits lie."""
        shape = self.means.shape[0], *scaling.y_mean.shape
        return trees.map(lambda leaf: leaf.reshape(*shape, leaf.shape[-1]), self)
