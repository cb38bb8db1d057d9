"""The differences that Ding et al.'s claims are about, paired by the draw of the tasks."""

import numpy as np

from benchmarks.report import Row

CHANGES = (5, 10), (10, 30), (30, 100), (10, 100)


def contrasts(rows: list[Row]) -> list[Row]:
    """Each method's `change` in RMSE between sizes, and its `excess` over PACMAML's at each size.

    A row's `spread` is the standard error of its mean over draws. One draw gives no rows.
    """
    errors = {
        (row["method"], row["setting"]): np.array(row["draws"])
        for row in rows
        if row["metric"] == "rmse" and len(row["draws"]) > 1
    }
    found = [
        _difference(f"{small} to {large}", method, "change", errors[method, large], of_draws)
        for (method, size), of_draws in errors.items()
        for small, large in CHANGES
        if size == small and (method, large) in errors
    ]
    return found + [
        _difference(size, method, "excess", of_draws, errors["pacmaml", size])
        for (method, size), of_draws in errors.items()
        if method != "pacmaml" and ("pacmaml", size) in errors
    ]


def _difference(setting: object, method: str, metric: str, a: np.ndarray, b: np.ndarray) -> Row:
    values = a - b
    error = values.std(ddof=1) / len(values) ** 0.5
    figures = {"value": round(values.mean(), 5), "spread": round(error, 5), "decimals": 3}
    return {"setting": setting, "method": method, "metric": metric, **figures}
