"""Fitting a model: a few dozen parameters by the evidence, with all else integrated out."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pacjax import trees
from pacjax.mixed import evidence, posterior
from pacjax.mixed import model as mixed
from pacjax.mixed.departures import DEPARTURES
from pacjax.mixed.effects.interface import Inputs, Sample
from pacjax.mixed.evidence import Block
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.likelihoods.interface import Size
from pacjax.mixed.model import Term, named
from pacjax.mixed.priors import Arrays, Coordinates
from pacjax.mixed.standardizing import standardized

# Of Rprop's steps: the first and the longest, and the factors after a change of sign, a pause, and
# the same sign again.
_FIRST_STEP, _LONGEST_STEP, _CHANGES = 0.12, 0.4, np.array([0.5, 1, 1.25])
# After this many steps, the likelihood learns its own arrays.
_STEPS_PER_ROUND = 8
_CONTEXT_SIZES, _MOST_CONTEXTS = (1, 2, 5, 12), 8


class Tasks(NamedTuple):
    """Tasks of similar size, `[tasks, rows, ...]`."""

    x: np.ndarray
    y: np.ndarray
    size: Size
    mask: np.ndarray


class Training(NamedTuple):
    """A model in training.

    Attributes:
        fixed: The model without its parameters and shared weights.
        vector: The parameters, in `coordinates`.
        blocks: The tasks that it is fitted to.
    """

    fixed: Arrays
    coordinates: Coordinates
    vector: np.ndarray
    blocks: list[Block]

    @property
    def effects(self) -> list[Arrays]:
        """With their parameters."""
        pairs = zip(self.fixed["effects"], self.coordinates.parameters(self.vector), strict=True)
        return [{name: part[name] | values for name in part} for part, values in pairs]

    def model(self, blocks: Iterable[Block]) -> Arrays:
        """With the posterior of the shared weights given `blocks`."""
        effects = self.effects
        pieces = (evidence.whitened(effects, block) for block in blocks)
        weights, root = evidence.pool(evidence.prior_precisions(effects), pieces)
        return self.fixed | {"effects": effects, "weights": weights, "root": root}


def start(parts: Arrays, terms: Sequence[Term], sample: Sample, tasks: list[Tasks]) -> Training:
    """At the prior's mode. `parts` are the model's `inputs`, `likelihood` and `departures`."""
    arrays, priors = zip(*(term.build(sample) for term in terms), strict=True)
    fixed = parts | {"effects": [{t.name: a} for t, a in zip(terms, arrays, strict=True)]}
    likelihood, own = named(parts["likelihood"], LIKELIHOODS)
    blocks = []
    for x, y, size, mask in tasks:
        inputs, sites = (
            Inputs(standardized(parts["inputs"], x), 0 * y),
            likelihood.start(own, y, size),
        )
        blocks.append(
            Block.of(fixed["effects"], inputs, y, size, mask & likelihood.observes(own, y), sites)
        )
    coordinates = Coordinates.of(priors)
    return Training(fixed, coordinates, np.zeros(coordinates.size), blocks)


def steps(state: Training, *, learns_likelihood: bool) -> Iterator[Training]:
    """The state after each step, without end.

    The steps are Rprop's (Riedmiller & Braun, 1993), which reads only the signs of the gradient.
    Unlike a line search, it does not mind that the sites and the shared mean move between steps.
    """
    lengths, last = np.full(len(state.vector), _FIRST_STEP), np.zeros(len(state.vector))
    while True:
        likelihood, arrays = named(state.fixed["likelihood"], LIKELIHOODS)
        for _ in range(_STEPS_PER_ROUND):
            gradients, means, residuals = evidence.evaluate(state.effects, state.blocks)
            slope = state.coordinates.gradient(gradients) - state.vector
            if not np.isfinite(slope).all():
                raise FloatingPointError("its gradient is not finite")
            signs = np.sign(slope)
            lengths = np.minimum(lengths * _CHANGES[(signs * last).astype(int) + 1], _LONGEST_STEP)
            last = signs * (signs != -last)
            fits = [(block.sites, fit) for block, fit in zip(state.blocks, residuals, strict=True)]
            blocks = [
                block._replace(
                    sites=likelihood.refine(arrays, block.y, block.size, *fit),
                    inputs=block.inputs._replace(mean=(block.inputs.mean + mean) / 2),
                )
                for block, fit, mean in zip(state.blocks, fits, means, strict=True)
            ]
            state = state._replace(vector=state.vector + lengths * last, blocks=blocks)
            yield state
        if learns_likelihood:
            learned = dict.fromkeys(state.fixed["likelihood"], likelihood.learn(arrays, fits))
            state = state._replace(fixed=state.fixed | {"likelihood": learned})


def departures(state: Training) -> Arrays:
    """That part of the model, learned from contexts that are cut from its tasks."""
    model: Arrays = state.fixed | {"effects": state.effects}
    likelihood, arrays = named(model["likelihood"], LIKELIHOODS)
    evidences: list[list] = [[] for _ in _CONTEXT_SIZES]
    for block in state.blocks:
        for size, found in zip(_CONTEXT_SIZES, evidences, strict=True):
            # As many contexts as fit into each task, up to a few.
            count = int(np.clip(block.y.shape[1] // size, 1, _MOST_CONTEXTS))
            places = np.arange(block.y.shape[1])[: count * size].reshape(count, -1)
            inputs, y, sizes, mask = trees.map(
                lambda a, at=places: a[:, at], (block.inputs, block.y, block.size, block.mask)
            )
            prior = mixed.prior_about(model["effects"], inputs, inputs.x[..., :0])
            gram, sites = mixed.gram(model["effects"], prior), likelihood.start(arrays, y, sizes)
            found.append(posterior.evidence_of(model, gram, inputs.mean, prior.noise, sites, mask))
    learned = named(model["departures"], DEPARTURES)[0].learn(evidences)
    return {"departures": dict.fromkeys(model["departures"], learned)}


def settled(model: Arrays, tasks: Tasks) -> Block:
    """A block of further tasks, with the sites that a trained model gives them."""
    (x, y, size, mask), (likelihood, arrays) = tasks, named(model["likelihood"], LIKELIHOODS)
    observed = y, size, mask & likelihood.observes(arrays, y)
    prior = mixed.prior(model | {"root": model["root"][:, :0]}, x)
    (adapted,) = posterior.adapt([model], [prior], *observed)
    return Block.of(model["effects"], prior.inputs, *observed, adapted.solution.sites)


def without_own_task(model: Arrays, block: Block) -> mixed.Prior:
    """The prior of each task's rows, had that task not gone into the shared weights."""
    piece = evidence.whitened(model["effects"], block)
    uncertainty = evidence.times(piece.raw_basis, model["root"])
    own = piece.root @ uncertainty
    # Woodbury's identity, with a margin for rounding where a task alone decides a weight.
    undo = evidence.host_whitener((1 + 1e-9) * np.eye(block.mask.shape[1]) - own @ own.mT)
    lost = uncertainty @ (undo @ own).mT
    residuals = undo @ (piece.values - piece.basis @ model["weights"])[..., None]
    mean = piece.raw_basis @ model["weights"] - (lost @ residuals)[..., 0]
    both = np.concatenate([uncertainty, lost], axis=-1)
    uncertainty = np.asarray(np.linalg.qr(both.mT, mode="r")).mT
    return mixed.prior_about(model["effects"], Inputs(block.inputs.x, mean), uncertainty)
