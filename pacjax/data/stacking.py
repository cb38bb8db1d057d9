"""From users' arrays to a checked `TaskSet`."""

from collections.abc import Iterable, Sequence

import numpy as np

from pacjax.data.checks import require_finite
from pacjax.data.inputs import as_columns, join_rows, map_inputs, named_inputs, row_shape, take_rows
from pacjax.data.task import AnyArray, Data, Task
from pacjax.data.task_set import Rows, TaskSet
from pacjax.deferred import canonical


def stack_tasks(tasks: Iterable[Sequence[AnyArray]]) -> TaskSet:
    """Check tasks of any sizes and store them as one `TaskSet`.

    Args:
        tasks: For each task `(x, y)`, a `Data`, or a `Task` with its own query rows. `x` is
            `[rows, ...]` (a vector counts as one column) or a dict of such arrays, and `y` is
            `[rows]` or `[rows, outputs]`.

    Returns:
        A `TaskSet` of NumPy arrays, without the rows that a mask marks as padding.

    Raises:
        ValueError: Naming the task and row of a NaN or infinity, or a task of another shape.

    >>> tasks = stack_tasks([([[0.0], [1.0]], [1.0, 2.0]), ([[3.0]], [5.0])])
    >>> len(tasks), tasks.sizes.tolist()
    (2, [2, 1])
    """
    items = [as_task(task, i) for i, task in enumerate(tasks)]
    if not items:
        raise ValueError("There are no tasks. Pass a list of (x, y) pairs, one for each task.")
    data = [_checked(task.data, f"Task {i}") for i, task in enumerate(items)]
    query = [
        _checked(task.query, f"Task {i}'s query")
        for i, task in enumerate(items)
        if task.query is not None
    ]
    if 0 < len(query) < len(data):
        raise ValueError(
            f"Only {len(query)} of {len(data)} tasks have a query. Give all of them one, or none."
        )
    for i, part in enumerate(query or data):
        if len(part.y) == 0:
            raise ValueError(f"Task {i} has no {'query ' if query else ''}rows. Leave it out.")
    parts = [_concatenate(part, like=data[0]) for part in (data, query) if part]
    y = np.concatenate([part.y for part in parts])
    for name, values in (named_inputs(parts[0].x) | {"y": y}).items():
        _require_resolved(values, name, parts[0])
    are_labels = y.ndim == 1 and y.dtype.kind in "biu" and y.min() >= 0
    return TaskSet(parts[0], parts[1] if query else None, int(y.max()) + 1 if are_labels else None)


def as_task(task: Sequence[AnyArray], index: int) -> Task:
    """A `Task` from one, from `Data` or from an `(x, y)` pair."""
    if isinstance(task, Task):
        return task
    if isinstance(task, Data) or (isinstance(task, tuple | list) and len(task) == 2):
        return Task(Data(*task))
    raise ValueError(f"Task {index} is not an (x, y) pair. Pass [(x1, y1), (x2, y2), ...].")


def _checked(data: Data, name: str) -> Data:
    x = map_inputs(lambda a: _numeric(a, f"{name}: x"), data.x)
    y = _numeric(data.y, f"{name}: y")
    for entry, values in named_inputs(x).items():
        if values.ndim == 0 or y.ndim not in (1, 2) or len(values) != len(y):
            raise ValueError(
                f"{name}: {entry} has shape {values.shape} and y {y.shape}. They need the same "
                "number of rows, with x as [rows, features] and y as [rows] or [rows, outputs]."
            )
    require_finite(x, f"{name}: x", data.mask)
    require_finite(y, f"{name}: y", data.mask)
    real = slice(None) if data.mask is None else np.asarray(data.mask, bool)
    return Data(take_rows(as_columns(x), real), y[real])


def _numeric(values: AnyArray, what: str) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        try:
            return array.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{what} is not numeric ({error}). Encode it as numbers.") from None
    # JAX would wrap integers beyond 32 bits around without a word.
    if array.dtype.kind in "iu" and int(np.abs(array).max(initial=0)) >= 2**31:
        return array.astype(float)
    return array


def _concatenate(parts: list[Data], like: Data) -> Rows:
    shapes = row_shape(like.x), row_shape(like.y)
    for i, part in enumerate(parts):
        for name, found, wanted in zip("xy", map(row_shape, part[:2]), shapes, strict=True):
            if found != wanted:
                raise ValueError(
                    f"Task {i}: a row of {name} has shape {found}, but in task 0 it has "
                    f"{wanted}. All tasks need the same columns."
                )
    x, y = join_rows([p.x for p in parts]), np.concatenate([p.y for p in parts])
    return Rows.from_sizes(x, y, np.array([len(part.y) for part in parts]))


def _require_resolved(values: np.ndarray, name: str, rows: Rows) -> None:
    """Refuse a column whose changes, over all rows or within most tasks, JAX would round away."""
    dtype = canonical(float)
    is_id = values.dtype.kind != "f" and name not in ("x", "y")
    if is_id or values.dtype in (dtype, bool) or values.ndim > 2 or not len(values):
        return
    values, starts = values[: len(rows.y)].astype(float), rows.offsets[:-1][rows.sizes > 0]
    if not len(starts):
        return
    within = np.maximum.reduceat(values, starts) - np.minimum.reduceat(values, starts)
    grain = np.abs(values).max(axis=0) * np.finfo(dtype).eps
    typical = np.median(within, axis=0), np.median(np.abs(values), axis=0) * np.finfo(dtype).eps
    # A spread far below the grain is itself rounding noise, on a constant.
    for spread, step in ((np.ptp(values, axis=0), grain), typical):
        if np.any((spread < 16 * step) & (spread > 1e-6 * step)):
            raise ValueError(
                f"{name} varies so little around its mean that {dtype} would lose most of the "
                "variation. Subtract a typical value first, or enable jax_enable_x64."
            )
