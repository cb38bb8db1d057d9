"""Small problems and assertions that many tests share, so that they share compilations too."""

import json
from pathlib import Path

import jax
import numpy as np

import pacjax
from pacjax.data.fingerprints import as_numbers, fingerprints

KEY = jax.random.key(0)
DATA = Path(__file__).parent / "data"
REFERENCE = json.loads((DATA / "bound_values.json").read_text())
# Ten tasks, which four devices do not divide, one of them a single row.
SIZES = (8, 1, 6, 8, 4, 7, 8, 5, 8, 6)


def reference_cases(name):
    return [(case["inputs"], case["value"]) for case in REFERENCE["functions"][name]["cases"]]


def assert_matches_reference(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=REFERENCE["rtol"], atol=REFERENCE["atol"])


def assert_trees_close(found, wanted, rtol=1e-4, atol=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol, atol), found, wanted)


def assert_trees_equal(found, wanted):
    jax.tree.map(np.testing.assert_array_equal, found, wanted)


def pairs(kind="regression", seed=0, sizes=SIZES):
    """(x, y) for tasks that share a curved trend and differ by an offset."""
    rng = np.random.default_rng(seed)
    result = []
    for size in sizes:
        x = rng.uniform(-2, 2, (size, 2))
        y = 2 * np.sin(1.5 * x[:, 0]) + x[:, 1] + 0.5 * rng.normal() + 0.1 * rng.normal(size=size)
        result.append((x, y if kind == "regression" else np.digitize(y, [-1, 1])))
    return result


def toy_tasks(kind="regression", seed=0, sizes=SIZES):
    return pacjax.stack_tasks(pairs(kind, seed, sizes))


def find_seen(tasks, seen):
    """The positions of the tasks whose fingerprint is in `seen`."""
    return np.flatnonzero(np.isin(as_numbers(fingerprints(tasks)), as_numbers(seen)))
