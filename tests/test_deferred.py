"""The default runs without JAX, and what stands in for JAX until then agrees with it."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import pacjax
from pacjax import deferred, trees
from pacjax.data import keys
from pacjax.data.naming import named_leaves

HEAVY = "jax", "jaxlib", "flax", "optax", "ml_dtypes", "matplotlib"


def run(code, folder):
    subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


@pytest.mark.parametrize("target", ["amount", "count", "label"])
def test_the_commands_on_the_default_import_no_jax_and_predict_as_with_it(tmp_path, target):
    random = np.random.default_rng(0)
    task, x = np.arange(192) // 12, random.normal(size=192)
    y = x / 2 + random.normal(size=16)[task] / 2 + random.normal(size=192) / 4
    targets = {"amount": np.exp(y), "count": random.poisson(np.exp(y)), "label": y > 0}
    rows = pd.DataFrame({"task": task, "x": x, "y": targets[target]})
    for name, part in {"old": rows[:144], "new": rows[144:], "few": rows[144::3]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    commands = [
        "fit old.csv --task task --target y --steps 3 --out model",
        "predict model --context few.csv --query new.csv --out out.csv",
        "evaluate model new.csv --shots 4",
    ]
    code = "import sys; from pacjax.cli import main\n"
    code += f"assert not any(main(command.split()) for command in {commands})\n"
    run(code + f"assert not sys.modules.keys() & {HEAVY}", tmp_path)
    model = pacjax.tables.fit(tmp_path / "old.csv", task="task", target="y", num_steps=3)
    wanted = model.predict(tmp_path / "new.csv", tmp_path / "few.csv").iloc[:, -2:]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").iloc[:, -2:], wanted, 1e-4, 1e-6)


def test_tasks_made_before_jax_is_imported_are_pytrees(tmp_path):
    code = """
import importlib.util, sys, numpy as np, pacjax
tasks = pacjax.stack_tasks([(np.ones((3, 1)), np.ones(3))])
assert importlib.util.find_spec("jax") and "jax" not in sys.modules
import jax
assert jax.jit(lambda tasks: tasks.data.y.sum())(tasks) == 3
assert not any("pacjax" in type(finder).__module__ for finder in sys.meta_path)
"""
    run(code, tmp_path)


def test_trees_are_walked_as_jax_walks_them(monkeypatch):
    tasks = pacjax.stack_tasks([(np.ones((3, 1)), np.arange(3.0))])
    tree = {"b": [1.0, (2, None), {}], "a": pacjax.Shared({"z": 3, "y": 4}, {}), "tasks": tasks}
    wanted = jax.tree.map(np.add, tree, tree)
    names = list(named_leaves(wanted))
    monkeypatch.setattr(trees, "has_jax", lambda: False)
    found = trees.map(np.add, tree, tree)
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    assert list(named_leaves(found)) == names
    np.testing.assert_equal(trees.leaves(found), jax.tree.leaves(wanted))


def test_types_narrow_as_in_jax(monkeypatch):
    monkeypatch.setattr(deferred, "has_jax", lambda: False)
    for dtype in float, int, bool, "float16", "float32", "uint8", "uint64":
        assert deferred.canonical(dtype) == jax.dtypes.canonicalize_dtype(dtype)


@pytest.mark.parametrize("seed", [0, 7, 2**31 - 1])
def test_keys_on_the_host_give_the_numbers_of_jax(seed):
    wanted = jax.random.fold_in(jax.random.key(seed), 5)
    found = keys.fold_in(keys.key_of(seed), 5)
    np.testing.assert_array_equal(found, jax.random.key_data(wanted))
    for key in found, wanted:
        np.testing.assert_array_equal(keys.bits(key, 6), jax.random.bits(wanted, (6,), np.uint32))
