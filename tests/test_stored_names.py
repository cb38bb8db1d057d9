"""Stored names are stated, recorded, and independent of the names in the code."""

import io
import json
import re
import shutil
import subprocess
import sys
import tokenize
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
import pytest

import pacjax
from pacjax.core.config import describe, rebuild
from pacjax.data import summarize
from pacjax.data.naming import map_named, named_leaves, stored_fields, stored_name
from pacjax.networks import MLP
from pacjax.storage.model_file import exported_parts
from pacjax.training.step import begin
from tests import manifest
from tests.support import DATA, KEY

RECORDED = json.loads(manifest.PATH.read_text())
CURE = (
    "Record a new learner with `python -m tests.manifest`. Any other change breaks "
    "saved files: see docs/model-format.md."
)


@pytest.mark.parametrize("name", sorted({*manifest.STOCK, *RECORDED["learners"]}))
def test_a_stock_learner_stores_the_recorded_arrays(name):
    assert manifest.arrays_of(name) == RECORDED["learners"].get(name), CURE


def test_calls_checkpoints_and_searches_have_the_recorded_names():
    assert manifest.calls() == RECORDED["calls"], CURE
    assert manifest.checkpoint_arrays() == RECORDED["checkpoint"], CURE
    assert manifest.search_arrays() == RECORDED["search"], CURE
    assert manifest.tuning_arrays() == RECORDED["tuning"], CURE


def test_every_factory_has_a_stored_name_and_a_stock_learner_that_uses_it():
    used = json.dumps([learner.config for learner, _ in manifest.STOCK.values()])
    factories = [part for part in exported_parts() if hasattr(part, "_is_recorded")]
    assert len(factories) > 25
    assert [f.__name__ for f in factories if f'"call": "{stored_name(f)}"' not in used] == []


def classes_in(tree):
    if (node := tree.node_data()) is not None:
        yield node[0]
    for child in tree.children():
        yield from classes_in(child)


def test_every_class_of_ours_in_a_state_has_stored_fields():
    found = set()
    for learner, tasks in manifest.STOCK.values():
        start = jax.tree_util.Partial(begin, learner, optax.sgd(0.1))
        found.update(classes_in(jax.tree.structure(jax.eval_shape(start, KEY, summarize(tasks)))))
    ours = [cls for cls in found if cls.__module__.startswith("pacjax.")]
    assert pacjax.Shared in ours
    assert [cls for cls in ours if not hasattr(cls, "_stored_fields")] == []


def test_fields_may_be_renamed_and_reordered_but_not_left_unnamed():
    @stored_fields(low="a", high="b")
    class Before(NamedTuple):
        low: int
        high: list

    @stored_fields(top="b", bottom="a")
    class After(NamedTuple):
        top: list
        bottom: int

    saved = named_leaves({"range": Before(1, [2, None, 3])})
    assert saved == {"range/a": 1, "range/b/0": 2, "range/b/2": 3}
    opened = map_named(lambda name, _: saved[name], {"range": After([0, None, 0], 0)})
    assert opened == {"range": After(top=[2, None, 3], bottom=1)}
    for names in ({"top": "b"}, {"top": "b", "bottom": "b"}):
        with pytest.raises(TypeError, match="each of top, bottom a stored name of its own"):
            stored_fields(**names)(After)


def test_a_users_subclass_does_not_pass_for_our_network():
    class Wider(MLP):
        pass

    assert describe(Wider())["custom"] == "Wider"


def test_a_function_is_not_taken_for_the_factory_of_the_same_name():
    rebuilt = rebuild(manifest.OWN_LOSS.config, exported_parts())
    assert rebuilt.config["arguments"]["loss"] == {"function": "bounded_cross_entropy"}
    config = describe(pacjax.bounds.bounded_cross_entropy)
    assert rebuild(config, exported_parts()) is pacjax.bounds.bounded_cross_entropy


RENAMED = {
    "pacoh": "hyper_bayes",
    "deep": "learned_features",
    "MLP": "Perceptron",
    "Scaling": "Standardizer",
    "x_factor": "input_gain",
    "optimizer_state": "moments_so_far",
    "validation_loss": "held_out_loss",
}
AFTER_RENAMING = """
import json, pacjax, pacjax.training
from tests.linear import SGD, WITH_STATE
from tests.support import DATA, KEY, pairs, toy_tasks

assert not hasattr(pacjax, "pacoh") and "input_gain" in pacjax.data.Standardizer._fields
x, y = pairs(seed=3, sizes=[6])[0]
found = []
for version in (1, 2):
    learner, shared = pacjax.load(DATA / f"arrays-v{version}.safetensors")
    prediction = learner.predict(learner.adapt(KEY, shared, pacjax.Data(x[:4], y[:4])), x[4:])
    found.append([prediction.mean.tolist(), prediction.std.tolist()])
pacjax.training.loop.Record = None  # A fresh start would fail.
state, history = pacjax.fit(
    KEY, WITH_STATE, toy_tasks(), SGD, 111, tasks_per_step=6, validation=toy_tasks(seed=1),
    checkpoint_dir=DATA / "checkpoint-v1",
)
print(json.dumps([found, len(history.objective)]))
"""


def rename_identifiers(path):
    """As an editor would: the code and the lists of exports change, and no other string."""

    def renamed(exports):
        return re.sub(r"\w+", lambda word: RENAMED.get(word[0], word[0]), exports[0])

    text = re.sub(r"__all__ = \[[^]]*]", renamed, path.read_text())
    lines = io.StringIO(text).readlines()
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(text).readline))):
        if token.type == tokenize.NAME and token.string in RENAMED:
            (row, start), (_, end) = token.start, token.end
            lines[row - 1] = lines[row - 1][:start] + RENAMED[token.string] + lines[row - 1][end:]
    path.write_text("".join(lines))


def test_old_files_open_after_factories_classes_and_fields_are_renamed(tmp_path):
    for folder in (Path(pacjax.__file__).parent, DATA.parent):
        shutil.copytree(folder, tmp_path / folder.name, ignore=shutil.ignore_patterns("*.pyc"))
    for path in tmp_path.glob("pacjax/**/*.py*"):
        rename_identifiers(path)
    command = [sys.executable, "-c", AFTER_RENAMING]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    found, num_steps = json.loads(result.stdout)
    wanted = [np.loadtxt(DATA / f"arrays-v{version}.csv", delimiter=",") for version in (1, 2)]
    np.testing.assert_allclose(found, wanted, rtol=1e-3)
    assert num_steps == 111
