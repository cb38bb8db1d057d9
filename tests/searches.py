"""Made-up searches, whose best settings are known."""

import numpy as np
import pandas as pd

SOLVENTS = {"ethanol": 0.15, "toluene": 0.3, "water": 0.0}


def bowl(seed, rows, centre=(0.7, 0.3)):
    """Settings in the unit square, and their squared distance from the task's own best."""
    rng = np.random.default_rng(seed)
    best, x = centre + 0.06 * rng.normal(size=2), rng.random((rows, 2))
    return x, np.sum((x - best) ** 2, axis=1)


def reactions(seed, rows, name=None):
    """A bowl as a table, in the task's own unit, with a category and a logarithmic scale."""
    (x, loss), rng = bowl(seed, rows), np.random.default_rng([seed, 1])
    solvent = rng.choice(list(SOLVENTS), rows)
    columns = {
        "batch": name or f"b{seed}",
        "heat": (20 + 100 * x[:, 0]).round(2),
        "dose": (10 ** (4 * x[:, 1] - 4)).round(8),
        "solvent": solvent,
        "waste": ((loss + np.vectorize(SOLVENTS.get)(solvent)) * rng.uniform(1, 50) + seed).round(
            4
        ),
    }
    return pd.DataFrame(columns)
