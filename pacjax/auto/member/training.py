"""Fitting one member: a few dozen parameters by the evidence, with all else integrated out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pacjax.auto import settings
from pacjax.auto.member import adapting, evidence, shared
from pacjax.auto.member.frame import Arrays, inputs
from pacjax.auto.member.priors import Prior
from pacjax.auto.views.interface import Sites, View
from pacjax.data import Data


class Training(NamedTuple):
    """A member in training.

    Attributes:
        vector: Its parameters; see `Prior`.
        blocks: The tasks that it is fitted to.
    """

    view: Arrays
    frame: Arrays
    vector: np.ndarray
    blocks: list[evidence.Block]

    def member(self, prior: Prior, blocks: Iterable[evidence.Block]) -> Arrays:
        """All that predictions need, with the posterior of the shared weights given `blocks`."""
        params, frame = prior.params(self.vector), self.frame
        pieces = (evidence.whitened(params, frame, block) for block in blocks)
        weights, root = evidence.pool(shared.prior_precision(params, frame), pieces)
        return {
            "view": self.view,
            "frame": frame,
            "params": params,
            "weights": weights,
            "root": root,
        }


def start(kind: View, prior: Prior, view: Arrays, frame: Arrays, tasks: list[Data]) -> Training:
    """At the prior's mode."""
    blocks = [_block(frame, data, kind.start(view, data.y), 0 * data.y) for data in tasks]
    return Training(view, frame, np.zeros(prior.size), blocks)


def steps(kind: View, prior: Prior, state: Training) -> Iterator[Training]:
    """The state after each step, without end.

    The steps are Rprop's (Riedmiller & Braun, 1993), which reads only the signs of the gradient.
    Unlike a line search, it does not mind that the sites and the shared mean move between steps.
    """
    view, frame, vector, blocks = state
    lengths, last = np.full(prior.size, settings.FIRST_STEP), np.zeros(prior.size)
    changes = np.array([settings.SHRINKAGE, 1, settings.GROWTH])
    while True:
        for _ in range(settings.STEPS_PER_LESSON):
            outcome = evidence.evaluate(prior.params(vector), frame, blocks)
            slope = prior.pull_back(outcome.gradient) - vector
            if not np.isfinite(slope).all():
                raise FloatingPointError("its gradient is not finite")
            signs = np.sign(slope)
            lengths = np.minimum(
                lengths * changes[(signs * last).astype(int) + 1], settings.LONGEST_STEP
            )
            last = signs * (signs != -last)
            vector = vector + lengths * last
            fits = [(block.sites, fit) for block, fit in zip(blocks, outcome.fits, strict=True)]
            blocks = [
                block._replace(sites=kind.refine(view, block.y, *fit), mean=(block.mean + mean) / 2)
                for block, fit, mean in zip(blocks, fits, outcome.means, strict=True)
            ]
            yield Training(view, frame, vector, blocks)
        view = kind.learn(view, fits)


def settled(kind: View, member: Arrays, data: Data) -> evidence.Block:
    """A block of further tasks, with the sites that a trained member gives them."""
    prior = adapting.prior(member | {"root": member["root"][:, :0]}, data.x)
    sites = adapting.adapt(kind, member, prior, data.y, data.mask).sites
    return _block(member["frame"], data, sites, prior.mean)


def _block(frame: Arrays, data: Data, sites: Sites, mean: np.ndarray) -> evidence.Block:
    rows = inputs(frame, data.x)
    return evidence.Block(rows, shared.fixed_basis(rows), data.y, data.mask, sites, mean)
