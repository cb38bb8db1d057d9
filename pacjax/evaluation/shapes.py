"""The padded shapes in which ragged tasks are predicted.

Each shape costs a compilation of seconds, and padding costs arithmetic. So a small job takes one of
a handful of generous shapes, whatever its sizes, and only a large one gets a close fit.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Of a small job: the rows of a context, the least of a block of queries, and the blocks in a call.
COARSE_WIDTHS, COARSE_BLOCK, COARSE_CALLS = (32, 128, 256, 512), 128, (1, 16)
# The most query rows in a block, which grows with the context so that adapting again costs little.
QUERY_BLOCKS = 1024, 8192
MAX_BLOCKS_PER_CALL = 256
# Costs are roughly the entries of Gram matrices and inputs, for each particle. This is a call's.
CALL_BUDGET = 2**21
# However small a task is, each of its rows has features, hidden units or draws.
LEAST_ROW_COST = 128
# About as much as is worked through in the time of one compilation.
COMPILATION_COST = 2**24


class Shape(NamedTuple):
    """A call adapts to `batch` contexts of `width` rows, and predicts `block` rows from each."""

    batch: int
    width: int
    block: int

    def num_blocks(self, queries: np.ndarray) -> np.ndarray:
        """Into which queries of these sizes are cut."""
        return -(-queries // self.block)

    def block_cost(self, row_size: int) -> int:
        """For rows of this many numbers."""
        return (self.width + self.block) * max(self.width + row_size, LEAST_ROW_COST)


def compiled_shapes(
    contexts: np.ndarray, queries: np.ndarray, row_size: int, num_devices: int
) -> Iterator[tuple[np.ndarray, Shape]]:
    """Groups of tasks, as positions, each with a shape from a bounded set."""
    for ids in size_groups(contexts, queries):
        largest = int(contexts[ids].max())
        shape = _coarse(largest, queries[ids], row_size, num_devices) or _close(
            _rounded(largest), queries[ids], row_size, num_devices, rounded=True
        )
        yield ids, shape._replace(batch=shape.batch * num_devices)


def exact_shapes(
    contexts: np.ndarray, queries: np.ndarray, row_size: int
) -> Iterator[tuple[np.ndarray, Shape]]:
    """The same where nothing is compiled, so that a new shape is free and padding is not."""
    octaves = np.frexp(np.maximum(contexts, 8) - 1)[1]
    for octave in np.unique(octaves[queries > 0]):
        ids = np.flatnonzero((octaves == octave) & (queries > 0))
        width = max(int(contexts[ids].max()), 1)
        yield ids, _close(width, queries[ids], row_size, 1, rounded=False)


def size_groups(contexts: np.ndarray, queries: np.ndarray) -> Iterator[np.ndarray]:
    """Tasks within a factor of four in size. Small ones join larger ones if that is cheap."""
    groups = np.searchsorted(8 * 4 ** np.arange(12), contexts)
    for group in np.unique(groups)[:-1]:
        members, above = groups == group, groups[groups > group].min()
        width = int(contexts[groups == above].max())
        if width <= 128 and int(members.sum()) * width**2 <= COMPILATION_COST:
            groups[members] = above
    for group in np.unique(groups[queries > 0]):
        yield np.flatnonzero((groups == group) & (queries > 0))


def _coarse(largest: int, queries: np.ndarray, row_size: int, num_devices: int) -> Shape | None:
    """None for a job that is too large."""
    if largest > COARSE_WIDTHS[-1]:
        return None
    width = next(width for width in COARSE_WIDTHS if width >= largest)
    shape = Shape(1, width, max(width, COARSE_BLOCK))
    share = math.ceil(shape.num_blocks(queries).sum() / num_devices)
    cost = shape.block_cost(row_size)
    # The cost counts no inner steps, of which a learner may take hundreds on the padding too.
    if share * cost > CALL_BUDGET or cost > CALL_BUDGET // 3:
        return None
    return shape._replace(batch=max(n for n in COARSE_CALLS if n <= share))


def _close(
    width: int, queries: np.ndarray, row_size: int, num_devices: int, *, rounded: bool
) -> Shape:
    longest = _rounded(int(queries.max())) if rounded else int(queries.max())
    most = min(max(4 * width, QUERY_BLOCKS[0]), QUERY_BLOCKS[1], longest)
    # On the host, a long context is adapted on once, and its query is predicted piece by piece.
    most = longest if not rounded and width > COARSE_WIDTHS[2] else most
    # Adapting again costs more than a few rows of padding.
    shape = Shape(1, width, min(_power_of_two(max(queries.mean(), width)), most))
    share = math.ceil(shape.num_blocks(queries).sum() / num_devices)
    affordable = min(max(CALL_BUDGET // shape.block_cost(row_size), 1), MAX_BLOCKS_PER_CALL)
    even = math.ceil(share / math.ceil(share / affordable))
    return shape._replace(batch=min(affordable, _rounded(even, 1) if rounded else even))


def _rounded(size: int, least: int = 8) -> int:
    """Up to one of four sizes in each doubling."""
    step = max(_power_of_two(max(size, 1)) // 8, 1)
    return max(math.ceil(size / step) * step, least)


def _power_of_two(size: float) -> int:
    return 2 ** math.ceil(math.log2(size))
