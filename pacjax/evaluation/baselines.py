"""What a task's context alone would predict, to set a model's scores against."""

import numpy as np

from pacjax.data.task_set import Rows

DESCRIPTIONS = {
    "context_mean": "the context's mean",
    "last_value": "the last value",
    "pooled_model": "a pooled regression",
    "training_mean": "the other tasks' mean",
    "random_intercept": "a random intercept",
}


def from_context(
    context: Rows, owners: np.ndarray, num_classes: int | None, ordered: bool
) -> dict[str, np.ndarray]:
    """By name, each query row's number or probabilities. Numbers need a row in every context.

    For labels, "context_mean" is the context's shares of the classes, with one more row shared out
    evenly, and "last_value" is the same for a context of the last row alone.

    Args:
        owners: The task of each query row.
    """
    y, sizes = np.asarray(context.y), np.asarray(context.sizes)
    if not len(y) or not (num_classes or sizes.all()):
        return {}
    values = (y[:, None] == np.arange(num_classes) if num_classes else y).astype(float)
    totals = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(totals, context.owners, values)
    counts = sizes.reshape(-1, *[1] * (values.ndim - 1))
    last = values[np.asarray(context.offsets)[1:] - 1]
    if num_classes:
        mean = (totals + 1 / num_classes) / (counts + 1)
        last = np.where(counts > 0, (last + 1 / num_classes) / 2, mean)
    else:
        mean = totals / counts
    return {"context_mean": mean[owners]} | ({"last_value": last[owners]} if ordered else {})
