"""Families of tasks, each with the predictions of its own prior, which no learner beats."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special

import pacjax

Random = np.random.Generator
# A posterior without a closed form is resampled from draws of the prior.
NUM_DRAWS, NUM_KEPT = 20_000, 2000


class Family(NamedTuple):
    """Inputs are uniform on [-1, 1]. Arrays of tasks are `[tasks, rows, columns]`.

    Attributes:
        rows: Of a training task.
        noise: The deviation for each output, or None for labels.
        function: `(latents, x) ->` the noise-free targets or the logits, for standard normal
            latents, `[tasks, 1, num_latents]`.
        is_linear: Whether it is so in the latents, which makes the posterior normal.
    """

    inputs: int
    rows: int
    noise: tuple[float, ...] | None
    num_latents: int
    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    is_linear: bool = False

    def draw(self, random: Random, count: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and targets of `count` tasks."""
        x = random.uniform(-1, 1, (count, rows, self.inputs))
        f = self.function(random.normal(size=(count, 1, self.num_latents)), x)
        if self.noise is None:
            return x, (f + random.gumbel(size=f.shape)).argmax(axis=-1)
        y = f + self.noise * random.normal(size=f.shape)
        return x, y[..., 0] if len(self.noise) == 1 else y

    def best(self, task: pacjax.Task) -> np.ndarray:
        """The posterior mean of the query's targets, or of its classes' probabilities."""
        assert task.query is not None
        x, y, count = task.data.x, task.data.y.reshape(len(task.data.y), -1), self.num_latents
        if self.is_linear:
            basis = np.vstack([np.zeros(count), np.eye(count)])[:, None]
            centre, *others = self.function(basis, x) / self.noise
            design = (np.array(others) - centre).reshape(count, -1)
            moved = design @ (y / self.noise - centre).ravel()
            mean = np.linalg.solve(design @ design.T + np.eye(count), moved)
            return self.function(mean[None, None], task.query.x)[0]
        latents = np.random.default_rng(0).normal(size=(NUM_DRAWS, 1, count)).astype(np.float32)
        f = self.function(latents, x)
        if self.noise is None:
            scores = scipy.special.log_softmax(f, axis=-1)[:, np.arange(len(y)), y[:, 0]].sum(-1)
        else:
            scores = -np.sum(((f - y) / self.noise) ** 2, axis=(1, 2)) / 2
        levels = (np.arange(NUM_KEPT) + 0.5) / NUM_KEPT
        kept = np.searchsorted(np.cumsum(scipy.special.softmax(scores.astype(float))), levels)
        f = self.function(latents[kept], task.query.x)
        return np.mean(scipy.special.softmax(f, axis=-1) if self.noise is None else f, axis=0)


def _dot(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.sum(weights * x, axis=-1, keepdims=True)


def _linear(z: np.ndarray, x: np.ndarray) -> np.ndarray:
    return 1 + z[..., :1] + _dot(z[..., 1:] * [1.0, 0.7, 0.3] + [2.0, -1.0, 0.5], x)


def _oscillating(z: np.ndarray, x: np.ndarray) -> np.ndarray:
    size, damping, rate, phase = np.split(z, 4, axis=-1)
    decay = np.exp(-0.6 * np.exp(0.3 * damping) * (x + 1))
    return (3 + 0.6 * size) * decay * np.cos((5 + 0.4 * rate) * (x + 1) + 0.8 * phase)


def _saturating(z: np.ndarray, x: np.ndarray) -> np.ndarray:
    floor, top, half = np.split(z, 3, axis=-1)
    return floor + (10 + 2 * top) * (x + 1) / (0.3 * np.exp(0.5 * half) + x + 1)


def _process(z: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Evenly spread bumps with normal heights: the squared-exponential kernel, of scale 0.4."""
    bumps = np.exp(-(((x - np.linspace(-2, 2, 21)) / 0.4) ** 2))
    return np.sin(3 * x) + 0.63 * _dot(z, bumps)


def _outputs(z: np.ndarray, x: np.ndarray) -> np.ndarray:
    """In unlike units. No two share a latent."""
    first, second, third = np.split(x, 3, axis=-1)
    curved = (1 + 0.5 * z[..., 4:5]) * np.sin(2 * first) + 0.5 * z[..., 5:6]
    crossed = (2 + z[..., 6:7]) * second * third + z[..., 7:8]
    return np.concatenate([50 * _linear(z[..., :4], x), curved, 0.1 * crossed], axis=-1)


def _labels(z: np.ndarray, x: np.ndarray) -> np.ndarray:
    logits = [4 * x[..., k : k + 1] + 1.5 * z[..., k : k + 1] for k in range(3)]
    return np.concatenate(logits, axis=-1) * np.exp(0.3 * z[..., 3:])


FAMILIES = {
    "linear": Family(3, 10, (0.3,), 4, _linear, is_linear=True),
    "oscillating": Family(1, 24, (0.25,), 4, _oscillating),
    "saturating": Family(1, 24, (0.4,), 3, _saturating),
    "process": Family(1, 24, (0.2,), 21, _process, is_linear=True),
    "outputs": Family(3, 10, (15.0, 0.2, 0.03), 8, _outputs, is_linear=True),
    "labels": Family(3, 24, None, 4, _labels),
}
