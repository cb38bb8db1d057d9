"""Which images go where, and the batches that training draws from them."""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import pacjax
from pacjax.environments import pixel_swaps, read_idx

NUM_TASKS, TASK_SIZE, SHOTS = 10, 50_000, 2000
# Where the shuffled training file is cut. The rest of it is for the new tasks.
_CUTS = TASK_SIZE, TASK_SIZE + SHOTS, TASK_SIZE + 3 * SHOTS
_NUM_WARPS, _SHIFT, _SHEAR = 512, 1.5, 0.06


class Images(NamedTuple):
    """Five sets with no image in common. Only `test` comes from MNIST's test file."""

    training: pacjax.Pool
    validation: pacjax.Pool
    validation_query: pacjax.Pool
    new: pacjax.Pool
    test: pacjax.Pool


@functools.cache
def read_images(folder: Path) -> Images:
    """The images of `folder`/mnist, split at random."""
    kinds = "images-idx3", "labels-idx1"
    whole, test = (
        read_idx(*(folder / "mnist" / f"{part}-{kind}-ubyte.gz" for kind in kinds))
        for part in ("train", "t10k")
    )
    parts = np.split(np.random.default_rng(0).permutation(len(whole.y)), _CUTS)
    return Images._make([*(pacjax.Pool(whole.x[part], whole.y[part]) for part in parts), test])


def new_tasks(images: Images, swaps: int, count: int, validation: bool) -> pacjax.TaskSet:
    """The first `count` new tasks, or validation tasks, of an environment, with their queries."""
    rows, query = images[1:3] if validation else images[3:]
    key = _key(swaps, 1 if validation else 2)
    return pixel_swaps(key, rows, count, SHOTS, num_swaps=swaps, query=query)


class Observed(NamedTuple):
    """The training tasks, of which the first `size` rows of the first `num_tasks` are drawn.

    Those two are traced, so that one compiled program serves tasks of any number and size.

    Attributes:
        x, y: `[tasks, rows, ...]`.
        warps: `[warps, pixels]`, where each pixel of a slightly moved image comes from.
    """

    x: jax.Array
    y: jax.Array
    warps: jax.Array
    num_tasks: int
    size: int

    def sample(self) -> pacjax.TaskSet:
        """A few rows of each task, which set the scaling."""
        x, y = (np.asarray(a)[: self.num_tasks, : min(self.size, 256)] for a in (self.x, self.y))
        return pacjax.stack_tasks(zip(x, y, strict=True))

    def draw(self, key: jax.Array, owners: jax.Array, warp: bool) -> pacjax.Batch:
        """A random row of the task in each entry of `owners`, which is `[batch's tasks, rows]`.

        With `warp`, each image is moved by a random one of `warps`.
        """
        rows_key, warps_key = jax.random.split(key)
        rows = jax.random.randint(rows_key, owners.shape, 0, self.size)
        x = self.x.reshape(*self.y.shape, -1)[owners, rows]
        if warp:
            chosen = jax.random.randint(warps_key, owners.shape, 0, len(self.warps))
            x = jnp.take_along_axis(x, self.warps[chosen], axis=2, mode="clip")
        x = x.reshape(*rows.shape, *self.x.shape[2:])
        data = pacjax.Data(x, self.y[owners, rows], jnp.ones(rows.shape, bool))
        task = pacjax.Task(data, None, jnp.full(len(x), self.size))
        return pacjax.Batch(task, jnp.arange(len(x)), jnp.ones(len(x)))


@functools.lru_cache(maxsize=1)
def observed_tasks(images: Images, swaps: int) -> Observed:
    """The ten training tasks of an environment."""
    rows = pixel_swaps(_key(swaps, 0), images.training, NUM_TASKS, num_swaps=swaps).data
    x, y = (a.reshape(NUM_TASKS, TASK_SIZE, *a.shape[1:]) for a in (rows.x, rows.y))
    x, y, warps = jax.device_put((x, y, _warps(x.shape[2])))
    return Observed(x, y, warps, NUM_TASKS, TASK_SIZE)


def _warps(side: int) -> np.ndarray:
    """Random affine maps near the identity, rounded to the nearest pixel."""
    generator, centre = np.random.default_rng(1), (side - 1) / 2
    matrices = np.eye(2) + generator.uniform(-_SHEAR, _SHEAR, (_NUM_WARPS, 2, 2))
    shifts = generator.uniform(-_SHIFT, _SHIFT, (_NUM_WARPS, 2, 1))
    sources = matrices @ (np.indices((side, side)).reshape(2, -1) - centre) + centre + shifts
    row, column = np.rint(sources).clip(0, side - 1).astype(np.int32).swapaxes(0, 1)
    return row * side + column


def _key(swaps: int, role: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(swaps), role)
