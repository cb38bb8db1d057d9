"""Classification tasks that differ in which pixels of their images have changed places."""

import jax
import numpy as np

from pacjax.data import Pool, TaskSet
from pacjax.data.checks import require_count
from pacjax.data.pool import require_room
from pacjax.data.task_set import Rows


def pixel_swaps(
    key: jax.Array,
    images: Pool,
    num_tasks: int = 10,
    num_rows: int | None = None,
    *,
    num_swaps: int = 100,
    query: Pool | None = None,
) -> TaskSet:
    """Tasks that each apply one permutation to the pixels of their images (Amit & Meir, 2018).

    A permutation is `num_swaps` exchanges of two positions, drawn uniformly and independently.
    Labels stay as they are, and a pixel's channels stay together. Tasks share their images, which
    no certificate can detect: draw the tasks to certify from images that training never saw.

    Args:
        images: `[examples, height, width, channels]`. The tasks, of up to 8 GiB, keep their type.
        num_rows: The images of each task, drawn without replacement and in random order. By
            default all of them.
        query: Other images. All of them, in their order, become each task's query.

    Returns:
        A `TaskSet`, each task with inputs `[num_rows, height, width, channels]` and labels.
    """
    require_count(num_tasks=num_tasks, num_rows=num_rows)
    require_count(0, num_swaps=num_swaps)
    for pool in (images,) if query is None else (images, query):
        if not isinstance(pool, Pool):
            raise TypeError(f"The images are a {type(pool).__name__}. Pass pacjax.Pool(x, y).")
        if pool.x.ndim != 4 or pool.x.shape[1:] != images.x.shape[1:]:
            raise ValueError(
                f"The images have shape {pool.x.shape}. Pass them as [examples, height, width, "
                "channels], with a query of the same height, width and channels."
            )
    if query is not None and query.names != images.names[: len(query.names)]:
        raise ValueError("The query's classes are not the images'. Give both the same `names`.")
    num_rows = num_rows or len(images.y)
    if num_rows > len(images.y):
        raise ValueError(
            f"num_rows={num_rows:,}, but there are {len(images.y):,} images. Lower it."
        )
    size = num_tasks * (num_rows * images.x[0].nbytes + (0 if query is None else query.x.nbytes))
    require_room(size, "Ask for fewer tasks or rows")

    seed = np.asarray(jax.random.bits(key, (4,), np.uint32)).tolist()
    # A generator for each task, so that asking for more tasks or rows changes no permutation.
    generators = [np.random.default_rng([*seed, index]) for index in range(num_tasks)]
    orders = [_swapped(rng, images.x[0, ..., 0].size, num_swaps) for rng in generators]
    data = _rows(images, [rng.permutation(len(images.y))[:num_rows] for rng in generators], orders)
    whole = None if query is None else _rows(query, [np.arange(len(query.y))] * num_tasks, orders)
    return TaskSet(data, whole, len(images.names))


def _swapped(generator: np.random.Generator, num_pixels: int, num_swaps: int) -> np.ndarray:
    order = np.arange(num_pixels)
    for first, second in generator.integers(num_pixels, size=(num_swaps, 2)):
        order[first], order[second] = order[second], order[first]
    return order


def _rows(pool: Pool, chosen: list[np.ndarray], orders: list[np.ndarray]) -> Rows:
    pixels = pool.x.reshape(len(pool.y), -1, pool.x.shape[-1])
    x = np.concatenate([pixels[i].take(o, axis=1) for i, o in zip(chosen, orders, strict=True)])
    sizes = np.array([len(rows) for rows in chosen])
    return Rows.from_sizes(x.reshape(-1, *pool.x.shape[1:]), pool.y[np.concatenate(chosen)], sizes)
