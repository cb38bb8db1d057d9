"""Fitting a model: a few dozen parameters by the evidence, with all else integrated out."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pacjax import trees
from pacjax.data.task import AnyArray
from pacjax.mixed import evidence, posterior, solving
from pacjax.mixed import model as mixed
from pacjax.mixed.departures import DEPARTURES
from pacjax.mixed.effects.interface import Inputs, Sample
from pacjax.mixed.evidence import Block
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.model import Term, named
from pacjax.mixed.priors import Arrays, Coordinates
from pacjax.mixed.standardizing import standardized

# Of Rprop's steps: the first, from the prior's mode and from another fit; the longest; and the
# factors after a change of sign, a pause, and the same sign again.
FROM_MODE, FROM_FIT, _LONGEST_STEP, _CHANGES = 0.25, 0.12, 0.5, np.array([0.5, 1, 1.25])
# The longest step of a refit, in standard errors.
_REFIT_ERRORS = 0.5
# After every so many steps, the likelihood learns its own arrays.
_STEPS_PER_ROUND = 3
_CONTEXT_SIZES, _MOST_CONTEXTS = (1, 2, 5, 12), 8


class Tasks(NamedTuple):
    """Tasks of similar size, `[tasks, rows, ...]`. Siblings have the same of the `parents`."""

    x: np.ndarray
    y: np.ndarray
    size: AnyArray
    mask: np.ndarray
    parents: np.ndarray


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

    def near(self, other: "Training") -> "Training":
        """With the values of those parameters that a similar model has too."""
        vector, theirs = self.vector.copy(), other._places()
        for key, places in self._places().items():
            if key in theirs:
                vector[places] = other.vector[theirs[key]]
        return self._replace(vector=vector)

    def _places(self) -> dict[tuple, np.ndarray]:
        found, counts = {}, collections.Counter[tuple]()
        for part, name, _, places in self.coordinates.summands:
            ((effect, arrays),) = self.fixed["effects"][part].items()
            key = effect, name, *(arrays.get("columns", ()) if places.ndim else ())
            counts[key] += 1
            found[counts[key], *key] = places
        return found

    def model(self, blocks: Iterable[Block]) -> Arrays:
        """With the posterior of the shared weights given `blocks`."""
        effects = self.effects
        pieces = (evidence.whitened(effects, block) for block in blocks)
        weights, root, *_, overlap = evidence.pool(evidence.prior_precisions(effects), pieces)
        found = {"effects": effects, "weights": weights, "root": root, "overlap": overlap}
        return self.fixed | found


def start(parts: Arrays, terms: Sequence[Term], sample: Sample, tasks: list[Tasks]) -> Training:
    """At the prior's mode. `parts` are the model's `inputs`, `likelihood` and `departures`."""
    arrays, priors = zip(*(term.build(sample) for term in terms), strict=True)
    fixed = parts | {"effects": [{t.name: a} for t, a in zip(terms, arrays, strict=True)]}
    likelihood, own = named(parts["likelihood"], LIKELIHOODS)
    blocks = []
    for x, y, size, mask, parents in tasks:
        inputs = Inputs(standardized(parts["inputs"], x), 0 * y)
        observed = y, size, mask & likelihood.observes(own, y), likelihood.start(own, y, size)
        blocks.append(Block.of(fixed["effects"], inputs, *observed, parents))
    coordinates = Coordinates.of(priors)
    return Training(fixed, coordinates, np.zeros(coordinates.size), blocks)


def steps(
    state: Training, first: float, *, learns_likelihood: bool = False, is_refit: bool = False
) -> Iterator[Training]:
    """The state after each step, without end.

    The steps are Rprop's (Riedmiller & Braun, 1993), which reads only the signs of the gradient.
    Unlike a line search, it does not mind that the sites and the shared mean move between steps.
    The prior alone has a curvature of one, so no step needs to be longer than its slope.

    A refit to part of the same tasks starts about a standard error from its mode. A slope is then
    about the inverse of that error, so a steep one asks for a short step.
    """
    lengths, last = np.full(len(state.vector), first), np.zeros(len(state.vector))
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
            longest = _REFIT_ERRORS / (abs(slope) + 1e-9) if is_refit else np.inf
            change = np.minimum(lengths, abs(slope)).clip(max=longest) * last
            state = state._replace(vector=state.vector + change, blocks=blocks)
            yield state
        if learns_likelihood:
            learned = dict.fromkeys(state.fixed["likelihood"], likelihood.learn(arrays, fits))
            state = state._replace(fixed=state.fixed | {"likelihood": learned})


def departures(state: Training) -> Arrays:
    """That part of the model, learned from contexts that are cut from its tasks."""
    model: Arrays = state.fixed | {"effects": state.effects}
    evidences = []
    for size in _CONTEXT_SIZES:
        parts = (_contexts(block, size) for block in state.blocks)
        inputs, *observed = trees.map(lambda *a: np.concatenate(a), *parts)
        prior = mixed.prior_about(model["effects"], inputs, inputs.x[..., :0])
        start = solving.Start.of(model["likelihood"], *observed)
        gram = mixed.gram(model["effects"], prior)
        evidences.append(solving.evidence_of(model, start, gram, inputs.mean, prior.noise))
    learned = named(model["departures"], DEPARTURES)[0].learn(evidences)
    return {"departures": dict.fromkeys(model["departures"], learned)}


def _contexts(block: Block, size: int) -> tuple:
    """The inputs, targets, sizes and mask of as many as fit into each task, up to a few."""
    width = block.y.shape[1]
    places = np.arange(np.clip(width // size, 1, _MOST_CONTEXTS) * size).reshape(-1, size)
    parts = trees.map(lambda a: a[:, places % width], (block.inputs, block.y, block.size))
    mask = block.mask[:, places % width] & (places < width)
    return trees.map(lambda a: a.reshape(-1, *a.shape[2:]), (*parts, mask))


def settled(model: Arrays, tasks: Tasks) -> Block:
    """A block of further tasks, with the sites that a trained model gives them."""
    (x, y, size, mask, _), (likelihood, arrays) = tasks, named(model["likelihood"], LIKELIHOODS)
    observed = y, size, mask & likelihood.observes(arrays, y)
    prior = mixed.prior(model | {"root": model["root"][:, :0]}, x)
    (adapted,) = posterior.adapt([model], [prior], *observed)
    return Block.of(
        model["effects"], prior.inputs, *observed, adapted.solution.sites, tasks.parents
    )


def without_own_task(model: Arrays, block: Block, x: np.ndarray | None = None) -> mixed.Prior:
    """The prior of each task's rows, or of its rows `x`, had the shared weights not seen it."""
    piece = evidence.whitened(model["effects"], block)
    own = evidence.times(piece.basis, model["root"])
    basis = piece.raw_basis
    if x is not None:
        basis = mixed.shared_basis(model["effects"], x := standardized(model["inputs"], x))
    x, uncertainty = block.inputs.x if x is None else x, evidence.times(basis, model["root"])
    # Woodbury's identity, with a margin for rounding where a task alone decides a weight.
    undo = evidence.host_whitener((1 + 1e-9) * np.eye(block.mask.shape[1]) - own @ own.mT)
    lost = uncertainty @ (undo @ own).mT
    residuals = undo @ (piece.values - piece.basis @ model["weights"])[..., None]
    mean = basis @ model["weights"] - (lost @ residuals)[..., 0]
    mean = mean + mixed.offset(model["effects"], x)
    both = np.concatenate([uncertainty, lost], axis=-1)
    uncertainty = np.asarray(np.linalg.qr(both.mT, mode="r")).mT
    return mixed.prior_about(model["effects"], Inputs(x, mean), uncertainty)
