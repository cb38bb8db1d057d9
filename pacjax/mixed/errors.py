"""Draws of a model's error in the latent function, at the rows of several tasks together.

A prediction is linear in the context, so its error is linear in every effect. Those that tasks
share are drawn once for all of them, and the rest of the posterior covariance task by task.
"""

from collections.abc import Hashable

import numpy as np

from pacjax.mixed import model as mixed
from pacjax.mixed import parents, posterior
from pacjax.mixed.effects.interface import KernelEffect
from pacjax.mixed.priors import Arrays
from pacjax.mixed.shocks import Shocks


class Source:
    """Standard normal values, `count` draws of each. Those with the same name are the same."""

    def __init__(self, generator: np.random.Generator, count: int) -> None:
        self._generator, self._count = generator, count
        self._known: dict[Hashable, np.ndarray] = {}

    def fresh(self, *shape: int) -> np.ndarray:
        """`[*shape, draws]`."""
        return self._generator.standard_normal((*shape, self._count), np.float32)

    def named(self, name: Hashable, *shape: int) -> np.ndarray:
        """The same, but only the first call draws them."""
        if name not in self._known:
            self._known[name] = self.fresh(*shape)
        return self._known[name]


def drawn(
    source: Source,
    model: Arrays,
    adapted: posterior.Adapted,
    new: mixed.Prior,
    mask: np.ndarray,
    task_parents: np.ndarray,
    shocks: Shocks,
) -> tuple[np.ndarray, np.ndarray]:
    """`[tasks, rows, draws]` errors at the new rows where `mask` is true, and their variances."""
    (context, solution, _), effects = adapted, model["effects"]
    gain = posterior.projected(effects, adapted, new).mT @ solution.root

    def left(of_new: np.ndarray, of_context: np.ndarray) -> np.ndarray:
        """How much of an effect with these features the context leaves in the error."""
        return (of_new - gain @ of_context) * solution.scale[..., None]

    of_features, count = left(new.features, context.features), parents.num_features(model)
    weights = of_features[..., : len(model["weights"])]
    parts = [(weights, source.named("weights", weights.shape[-1]))]
    if count:
        # The task's own rows narrow the parent's weights too, and siblings share what is left.
        seen = solution.root @ context.features[..., -count:]
        values, vectors = np.linalg.eigh(np.eye(count) - seen.mT @ seen)
        widening = vectors / np.sqrt(values.clip(1e-9))[:, None] @ vectors.mT
        normals = np.array([source.named(("parent", one), count) for one in task_parents])
        parts.append((of_features[..., -count:] @ widening, normals))
    for place, effect, arrays in mixed.effects_of(effects, KernelEffect):
        found = (effect.levels(arrays, rows.inputs) for rows in (new, context) if effect.levels)
        for column, (codes, variances) in enumerate(_by_column(*found)):
            if len(levels := np.unique(codes[variances > 0])):
                # Each task's own levels, and then others to fill up.
                has = (codes[..., None] == levels).any(axis=1)
                own = np.argsort(~has, axis=1, stable=True)[:, : has.sum(axis=1).max()]
                features = (codes[..., None] == levels[own][:, None]) * variances[..., None] ** 0.5
                normals = np.array([source.named((place, column, level)) for level in levels])
                parts.append((left(*np.split(features, [mask.shape[1]], axis=1)), normals[own]))
    (covariance,) = posterior.covariances([model], [adapted], [new])
    rest = (covariance - sum(part @ part.mT for part, _ in parts)) * mask[:, None] * mask[..., None]
    values, vectors = np.linalg.eigh(rest)
    normals = source.fresh(*mask.shape)
    normals[mask] = shocks.joined(normals[mask])
    # With the symmetric root, each of those stands for its own row's time.
    parts.append((vectors * np.sqrt(values.clip(0))[:, None] @ vectors.mT, normals))
    draws = sum(part.astype(np.float32) @ normals for part, normals in parts)
    return np.asarray(draws), np.sum([(part**2).sum(axis=-1) for part, _ in parts], axis=0)


def _by_column(*found: tuple[np.ndarray, np.ndarray]) -> zip:
    """Each column's `[tasks, rows]` codes and variances, of the new rows and then the context's."""
    both = (np.moveaxis(np.concatenate(part, axis=1), -1, 0) for part in zip(*found, strict=True))
    return zip(*both, strict=True)
