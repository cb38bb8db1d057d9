"""How long `suggest` takes among 2,000 candidates: `python -m benchmarks.search [--quick]`.

The tasks are made up, with seven numbers and a category. Each suggestion follows one more trial,
so no two calls have a context of the same size.
"""

import argparse
import logging
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optuna
import pandas as pd

import pacjax
from benchmarks.report import Row, write_report

NUM_CANDIDATES, COLUMNS, KINDS = 2_000, [f"x{i}" for i in range(7)], ["p", "q", "r"]


def losses(seed: int, settings: pd.DataFrame) -> pd.Series:
    """A bowl about the task's own best settings."""
    best = 0.6 + 0.1 * np.random.default_rng([seed, 1]).normal(size=len(COLUMNS))
    return ((settings[COLUMNS] - best) ** 2).sum(axis=1) + 0.2 * (settings["kind"] == "p")


def search(seed: int, num_rows: int) -> pd.DataFrame:
    """Random settings of one task, with their losses."""
    generator = np.random.default_rng(seed)
    settings = pd.DataFrame(generator.random((num_rows, len(COLUMNS))), columns=COLUMNS)
    settings["kind"] = generator.choice(KINDS, num_rows)
    return settings.assign(task=seed, loss=losses(seed, settings))


def timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    """The result, and the milliseconds of wall time."""
    began = time.perf_counter()
    return function(*arguments, **keywords), 1e3 * (time.perf_counter() - began)


def of_tables(model: pacjax.tables.TableModel, num_trials: int) -> dict[str, list[float]]:
    """Through `TableModel.suggest`, which reads and encodes both frames in every call."""
    new = search(1000, NUM_CANDIDATES)
    candidates, times = new.drop(columns="loss"), list[float]()
    tried = model.suggest(candidates).index.tolist()
    for _ in range(num_trials):
        rows, milliseconds = timed(model.suggest, candidates, new.loc[tried])
        tried, times = [*tried, *rows.index], [*times, milliseconds]
    batches = [timed(model.suggest, candidates, new[:n], count=8)[1] for n in range(1, 21)]
    found = {f"after {n - 19} to {n} trials": times[n - 20 : n] for n in (20, 60, 100)}
    return {name: own for name, own in found.items() if own} | {"batch of 8": batches}


def of_sampler(history: pd.DataFrame) -> dict[str, list[float]]:
    """`MetaSampler`, which draws its own candidates."""
    space: dict[str, Any] = dict.fromkeys(COLUMNS, optuna.distributions.FloatDistribution(0, 1))
    space["kind"], studies = optuna.distributions.CategoricalDistribution(KINDS), []
    for _, rows in history.groupby("task"):
        studies.append(optuna.create_study())
        for params, value in zip(rows[list(space)].to_dict("records"), rows["loss"], strict=True):
            studies[-1].add_trial(
                optuna.create_trial(params=params, distributions=space, value=value)
            )
    study, times = optuna.create_study(sampler=pacjax.optuna.MetaSampler(studies)), []
    for _ in range(21):
        trial, milliseconds = timed(study.ask, space)
        study.tell(trial, losses(1000, pd.DataFrame([trial.params]))[0])
        times.append(milliseconds)
    return {"MetaSampler after 1 to 20 trials": times[1:]}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small history, and 20 trials")
    parser.add_argument("--out", help="the JSON file to write")
    args = parser.parse_args()
    optuna.logging.set_verbosity(logging.ERROR)
    num_tasks, num_rows, num_trials = (4, 20, 20) if args.quick else (30, 100, 100)
    history = pd.concat([search(seed, num_rows) for seed in range(num_tasks)])
    # No step is taken for the part that predicts, which `suggest` does not use.
    model = pacjax.tables.fit(history, task="task", target="loss", goal="minimize", num_steps=0)
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, duration_secs, **_: events.append(event)
    )
    rows: list[Row] = []
    for setting, times in (of_tables(model, num_trials) | of_sampler(history)).items():
        values = {"median_ms": statistics.median(times), "slowest_ms": max(times)}
        common = {"setting": setting, "method": "pacjax"}
        rows += [common | {"metric": name, "value": value} for name, value in values.items()]
    count = sum("compile" in name for name in events)
    rows.append({"setting": "all", "method": "pacjax", "metric": "compilations", "value": count})
    write_report("benchmarks.search", rows, args.out)


if __name__ == "__main__":
    main()
