"""The presets, and the rows of each method."""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.text import methods, scoring
from experiments.text.data import (
    GLUE_CLASSES,
    Encoder,
    FewShotTask,
    glue_stream,
    read_glue,
    read_leopard,
)
from experiments.text.published import TASKS, published_accuracy
from pacjax.networks import Bert

MOST_CLASSES = 13
UNTRAINED = "no-meta-training"
GLUE_SAMPLE: dict[str, int | None] = {
    "MNLI": 1500,
    "MRPC": 750,
    "QNLI": 750,
    "QQP": 1000,
    "RTE": 500,
    "SNLI": 1500,
    "SST-2": 8000,
}


class Preset(NamedTuple):
    """What is run.

    Attributes:
        encoder: The arguments of `Bert.from_pretrained`.
        glue, test_size: The examples drawn from each GLUE task and each test set. None is all.
        steps: Of meta-training. Among several, the first seed chooses by validation accuracy.
        control: Whether to score PACMAML before meta-training too.
    """

    encoder: dict[str, Any]
    settings: dict[str, methods.Settings]
    optimizer: optax.GradientTransformation
    steps: tuple[int, ...]
    glue: dict[str, int | None]
    seeds: int = 1
    length: int = 128
    tasks: tuple[str, ...] = TASKS
    shots: tuple[int, ...] = (4, 8, 16)
    draws: int = 10
    test_size: int | None = None
    control: bool = True


_CPU = Preset(
    {"source": "intfloat/e5-small-v2", "pooling": "last_text", "pooled_layers": (8, 12)},
    methods.CPU,
    # Normalised, because the methods' objectives differ in scale by a factor of 10^5.
    optax.chain(optax.normalize_by_update_norm(), optax.sgd(3e-3, momentum=0.9)),
    steps=(100, 200, 300, 500),
    glue=GLUE_SAMPLE,
    seeds=3,
)
PRESETS = {
    "quick": _CPU._replace(
        encoder={"source": "sentence-transformers/all-MiniLM-L6-v2", "pooling": "last_text"},
        steps=(20,),
        glue={"MNLI": 64, "SST-2": 64},
        seeds=1,
        length=16,
        tasks=("disaster", "rating_kitchen"),
        shots=(16,),
        draws=2,
        test_size=64,
    ),
    "cpu": _CPU,
    "paper": Preset(
        {"source": "google-bert/bert-base-cased", "pooling": "cls", "frozen_layers": 0},
        methods.PAPER,
        optax.adam(1e-5),
        steps=(10_000,),
        glue=dict.fromkeys(GLUE_SAMPLE),
    ),
}


def run(name: str, preset: Preset, data: Path, cache: Path | None) -> list[Row]:
    """All rows of a preset. `cache` keeps encoded texts and finished methods under its `name`."""

    def read(bert: Bert, glue: dict[str, int | None]) -> tuple[Any, list[FewShotTask], float]:
        encode = Encoder(bert, preset.length, cache)
        how = encode, preset.shots, preset.draws, preset.test_size
        training = read_glue(data, encode, glue)
        return training, [read_leopard(data, t, *how) for t in preset.tasks], encode.cpu_seconds

    bert = Bert.from_pretrained(**preset.encoder)
    glue, tasks, seconds = read(bert, preset.glue)
    rows = [_row("all", "encoder", "cpu_seconds", round(seconds))]
    plain = Bert.from_pretrained(bert.source, pooling="last_text")
    sample = {task: count or GLUE_SAMPLE[task] for task, count in preset.glue.items()}
    rows += _baselines(*((glue, tasks) if bert.is_frozen else read(plain, sample)[:2]))
    stream = glue_stream(glue, methods.TASK_ROWS)
    for method in [UNTRAINED] * preset.control + list(preset.settings):
        print(method, file=sys.stderr)
        label = f"text.{name}.{method}"
        folder = cache / label if cache and name == "paper" else None
        compute = functools.partial(_meta_learner, method, preset, bert, stream, tasks, folder)
        rows += cached(cache, label, compute)
    return rows


def _baselines(glue: list[pacjax.Data], tasks: list[FewShotTask]) -> list[Row]:
    nearest = scoring.nearest_mean(np.concatenate([task.x for task in glue]))

    def largest_class(support: pacjax.Data, test: pacjax.Data) -> float:
        return np.bincount(test.y).max() / len(test.y)

    return [
        *_accuracies("majority", tasks, [largest_class]),
        *_accuracies("nearest-mean", tasks, [functools.partial(scoring.accuracy, nearest)]),
    ]


def _meta_learner(
    method: str,
    preset: Preset,
    bert: Bert,
    stream: pacjax.Stream,
    tasks: list[FewShotTask],
    checkpoint_dir: Path | None,
) -> list[Row]:
    started = time.process_time()
    name, steps = ("PACMAML", (0,)) if method == UNTRAINED else (method, preset.steps)
    settings = preset.settings[name]
    learner = methods.build(name, settings, bert, GLUE_CLASSES, settings.training)
    deployed = methods.build(name, settings, bert, MOST_CLASSES, settings.new_task)

    def trained(seed: int, num_steps: int) -> Callable[[pacjax.Data, pacjax.Data], float]:
        shared = pacjax.fit(
            jax.random.key(seed),
            learner,
            stream,
            preset.optimizer,
            num_steps,
            tasks_per_step=1,
            tune=False,
            checkpoint_dir=checkpoint_dir,
        )[0].shared
        if "inner_rate" in shared.frozen:
            rate = jax.numpy.array(settings.new_task.rate, float)
            shared = shared._replace(frozen=shared.frozen | {"inner_rate": rate})
        return functools.partial(scoring.accuracy, scoring.adapting(deployed, shared))

    chosen, validation = steps[0], {}
    if len(steps) > 1:
        episodes = scoring.validation_episodes(tasks, preset.shots)
        for count in steps:
            score = trained(0, count)
            validation[count] = round(float(np.mean([score(*one) for one in episodes])), 4)
        chosen = max(validation, key=lambda count: validation[count])
    seeds = range(preset.seeds if chosen else 1)
    return [
        *_accuracies(method, tasks, [trained(seed, chosen) for seed in seeds]),
        _row("all", method, "steps", chosen, validation_accuracy=validation),
        _row("all", method, "seeds", len(seeds)),
        _row("all", method, "cpu_seconds", round(time.process_time() - started)),
    ]


def _accuracies(
    method: str, tasks: list[FewShotTask], scores: list[Callable[[pacjax.Data, pacjax.Data], float]]
) -> list[Row]:
    """Each task's accuracy over draws and seeds, and the mean of those with a real test set."""
    rows = []

    def add(setting: str, shots: int, names: list[str], value: float, **more: Any) -> None:
        rows.append(_row(setting, method, f"accuracy@{shots}", value, decimals=3, **more))
        figures: Any = [published_accuracy(name, method, shots) for name in names]
        if None not in figures:
            metric = f"published_accuracy@{shots}"
            rows.append(_row(setting, method, metric, np.mean(figures), decimals=3))

    for shots in tasks[0].draws:
        real = {}
        for task in tasks:
            draws = task.draws[shots]
            found = np.array([[score(draw, task.test) for draw in draws] for score in scores])
            empty = [name for name in task.empty if name.endswith(f"_{shots}")]
            details = {"test_size": len(task.test.y), "draws": found.mean(axis=0).round(4).tolist()}
            details |= {"empty_draws": empty} if empty else {}
            setting = task.name + "_standin" * task.is_stand_in
            add(setting, shots, [task.name], found.mean(), **details)
            if not task.is_stand_in:
                real[task.name] = found
        of_seeds = np.mean([found.mean(axis=1) for found in real.values()], axis=0)
        of_draws = [found.mean(axis=0) for found in real.values()]
        variance = sum(values.var(ddof=1) / len(values) for values in of_draws if len(values) > 1)
        error = round(variance**0.5 / len(real), 4)
        details = {"tasks": len(real), "seeds": of_seeds.round(4).tolist()}
        add(
            "mean",
            shots,
            list(real),
            of_seeds.mean(),
            **details,
            **{"spread": error} if error else {},
        )
    return rows


def _row(setting: str, method: str, metric: str, value: float, **more: Any) -> Row:
    value = round(float(value), 4) if isinstance(value, float) else value
    return {"setting": setting, "method": method, "metric": metric, "value": value, **more}
