"""The exact posterior of the shared mean's weights, from one pass over all training rows."""

import jax
import numpy as np
import scipy.linalg

from pacjax.auto import mean, model
from pacjax.core.learner import PyTree, Shared
from pacjax.data import TaskSet
from pacjax.data.batch import make_batch
from pacjax.data.task_set import Rows

MAX_PIECE_ROWS = 256
MOST_INFLUENCE = 4
_ROWS_PER_CALL = 8192


def pool(shared: Shared, rows: Rows) -> Shared:
    """`shared` with the posterior of its weights.

    A task over four times the mean size, or over 256 rows, is cut into pieces that count as tasks.
    They share one deviation, which would pass for the mean if they outnumbered the other tasks. So
    together they weigh at most four times as much as the pieces of the median task.
    """
    width = min(rows.largest, max(4 * len(rows.y) // len(rows.sizes), 32), MAX_PIECE_ROWS)
    sizes = np.diff(np.append(np.flatnonzero(rows.positions % width == 0), len(rows.y)))
    counts = -(-rows.sizes[rows.sizes > 0] // width)
    scales = np.repeat(np.minimum(MOST_INFLUENCE * np.median(counts) / counts, 1), counts) ** 0.5
    pieces = jax.device_put(TaskSet(Rows.from_sizes(rows.x, rows.y, sizes)))
    params = jax.tree.map(lambda a: np.asarray(a)[0], shared.params)
    per_call, products = min(_ROWS_PER_CALL // width, len(sizes)), 0.0
    for start in range(0, len(sizes), per_call):
        ids = np.minimum(np.arange(start, start + per_call), len(sizes) - 1)
        whitened, centre = _whiten(params, shared.frozen, pieces, ids)
        weighed = np.asarray(whitened, float) * scales[ids, None, None]
        matrix = np.concatenate(weighed[: len(sizes) - start])
        products += matrix.T @ matrix
    assert isinstance(products, np.ndarray)
    identity = np.eye(len(centre))
    factor = np.linalg.cholesky(products[:-1, :-1] + identity)
    root = scipy.linalg.solve_triangular(factor, identity, lower=True).T
    weights = root @ (root.T @ (products[:-1, -1] + np.asarray(centre)))
    widening = _widening(params, scales**2 @ sizes)
    return model.with_pooled(shared, weights=weights, root=root, widening=widening)


def _widening(params: PyTree, num_rows: float) -> np.ndarray:
    """Akaike's final prediction error, over the error in training.

    Under a standard normal prior, the squared norm estimates how many parameters the data decided.
    It misses those that were decided to stay near zero, for which a few are added.
    """
    decided = 5 + sum(np.sum(leaf**2) for leaf in jax.tree.leaves(params))
    share = min(decided / num_rows, 0.5)
    return np.sqrt((1 + share) / (1 - share), dtype=float)


@jax.jit
def _whiten(
    params: PyTree, frozen: PyTree, pieces: TaskSet, ids: jax.Array
) -> tuple[jax.Array, jax.Array]:
    def of_piece(data: PyTree) -> jax.Array:
        return model.whitened_rows(params, frozen["pooled"], frozen["scaling"].rows(data))[0]

    batch = make_batch(jax.random.key(0), pieces, ids, pieces.data.largest)
    centre = mean.prior_weights(params["mean"], frozen["pooled"].frame)
    return jax.vmap(of_piece)(batch.task.data), centre
