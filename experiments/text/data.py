"""GLUE and LEOPARD as rows of one encoder."""

import hashlib
import json
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacjax import Data, Stream, environments
from pacjax.networks import Bert

GLUE_CLASSES = 3
# A stand-in test set is made of the later draws, which therefore cannot be adapted on.
STAND_IN_DRAWS = 5


class Encoder:
    """Encodes texts, keeps the rows in `folder` if there is one, and adds up what they cost."""

    def __init__(self, bert: Bert, length: int, folder: Path | None) -> None:
        self.bert, self.length, self.folder, self.cpu_seconds = bert, length, folder, 0.0

    def __call__(self, texts: Sequence[Any]) -> np.ndarray:
        bert = self.bert
        what = bert.source, bert.frozen_layers, bert.pooling, bert.pooled_layers, self.length, texts
        name = f"text.rows.{hashlib.sha256(json.dumps(what).encode()).hexdigest()[:16]}.npz"
        kept: Any
        if self.folder is not None and (self.folder / name).exists():
            kept = np.load(self.folder / name)
        else:
            started = time.process_time()
            kept = {"rows": bert.encode(texts, length=self.length)}
            kept["cpu_seconds"] = time.process_time() - started
            if self.folder is not None:
                self.folder.mkdir(parents=True, exist_ok=True)
                np.savez(unfinished := self.folder / f"unfinished.{name}", **kept)
                unfinished.replace(self.folder / name)
        self.cpu_seconds += float(kept["cpu_seconds"])
        return kept["rows"]


class FewShotTask(NamedTuple):
    """One of LEOPARD's tasks.

    Attributes:
        draws: For each number of shots, the support sets that are not empty.
        empty: The names of those that are.
        spare: The distinct texts of all draws that are no test texts, for choosing settings.
    """

    name: str
    draws: dict[int, list[Data]]
    empty: list[str]
    test: Data
    is_stand_in: bool
    spare: Data


def read_leopard(
    data: Path, name: str, encode: Encoder, shots: Sequence[int], draws: int, most: int | None
) -> FewShotTask:
    """The first `draws` draws of a task, and its test set or `most` random texts of it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* holds no examples")
        parts = environments.leopard(_download(data / "leopard"), name)
    kind = next((k for k in ("eval", "eval_decoded", "eval_standin") if k in parts), None)
    is_stand_in = kind == "eval_standin"
    count = min(draws, STAND_IN_DRAWS) if is_stand_in else draws
    wanted = {k: [f"train_{draw}_{k}" for draw in range(count)] for k in shots}
    names = [part for parts_of_k in wanted.values() for part in parts_of_k]
    if missing := [part for part in [*names, kind or "eval"] if part not in parts]:
        raise FileNotFoundError(f"LEOPARD's {name} has no {missing[0]} file. Get it again.")
    empty = [f"{name}_{part}" for part in names if not parts[part].texts]
    for part in empty:
        print(f"Left out: {part}.json, an empty draw.", file=sys.stderr)
    test = _sample(list(zip(*parts[str(kind)], strict=True)), most)
    supports = {part: list(zip(*parts[part], strict=True)) for part in names}
    training = [example for examples in supports.values() for example in examples]
    places = {text: i for i, text in enumerate(dict.fromkeys(t for t, _ in training + test))}
    x, classes = encode(list(places)), sorted({label for _, label in training + test})

    def rows(examples: list[Any]) -> Data:
        y = np.array([classes.index(label) for _, label in examples], np.int32)
        return Data(x[[places[text] for text, _ in examples]], y)

    tested = set(parts[str(kind)].texts)
    return FewShotTask(
        name,
        {k: [rows(supports[part]) for part in wanted[k] if supports[part]] for k in shots},
        empty,
        rows(test),
        is_stand_in,
        rows([example for example in dict(training).items() if example[0] not in tested]),
    )


def read_glue(data: Path, encode: Encoder, most: dict[str, int | None]) -> list[Data]:
    """Each task's training set, or `most[task]` random examples of it."""
    source, tasks = _download(data / "glue"), []
    for name, count in most.items():
        try:
            found = environments.glue(source, name)
        except FileNotFoundError:
            found = environments.glue(source, name, "train_subset")
            print(f"{name}: only a subset of the training set is at hand.", file=sys.stderr)
        texts, labels = zip(*_sample(list(zip(*found, strict=True)), count), strict=True)
        tasks.append(Data(encode(texts), np.unique(labels, return_inverse=True)[1]))
    return tasks


def glue_stream(tasks: list[Data], num_rows: int) -> Stream:
    """Tasks of `num_rows` independent examples of one GLUE task, chosen by the root of its size."""
    sizes = np.array([len(task.y) for task in tasks])
    x, y = (np.concatenate([task[i] for task in tasks]) for i in range(2))
    arrays = jax.device_put((x, y, np.cumsum(sizes) - sizes, sizes))
    return Stream(jax.tree_util.Partial(_Draw(num_rows), *arrays))


class _Draw(NamedTuple):
    num_rows: int

    def __call__(
        self, x: jax.Array, y: jax.Array, starts: jax.Array, sizes: jax.Array, key: jax.Array
    ) -> Data:
        task_key, key = jax.random.split(key)
        task = jax.random.categorical(task_key, jnp.log(sizes) / 2)
        rows = starts[task] + jax.random.randint(key, (self.num_rows,), 0, sizes[task])
        return Data(x[rows], y[rows])


def _sample(examples: list[Any], count: int | None) -> list[Any]:
    if count is None or count >= len(examples):
        return examples
    return [examples[i] for i in np.random.default_rng(0).permutation(len(examples))[:count]]


def _download(folder: Path) -> Path:
    """The folder, or its archive if that is all it holds."""
    files = list(folder.glob("*"))
    return files[0] if len(files) == 1 and files[0].is_file() else folder
