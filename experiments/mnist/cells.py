"""From one cell of a preset to its rows. Trained models and finished cells are kept in a folder."""

import dataclasses
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import pacjax
from benchmarks.report import Row
from experiments.cache import cached
from experiments.mnist import methods, tasks, training
from experiments.mnist.presets import NOT_ADAPTED, SCRATCH, WARM_ONLY, Cell, Study
from experiments.mnist.published import published_rows
from experiments.mnist.scoring import score_task

_DECIMALS = {"certificate": 3, "test_bound_estimate": 3, "kl": 0}


@dataclasses.dataclass(frozen=True)
class Runner:
    """Runs cells on `images`, scoring the validation tasks or the new ones."""

    images: tasks.Images
    folder: Path
    validation: bool

    def rows(self, cell: Cell) -> list[Row]:
        """The cell's scores and costs, and the published figures if it is one of the table's."""
        name = _name(
            "scores", cell, dataclasses.astuple(cell.study), cell.new_tasks, self.validation
        )
        rows = cached(self.folder, name, lambda: self._score(cell))
        if (cell.num_tasks, cell.size) == (tasks.NUM_TASKS, tasks.TASK_SIZE):
            rows += published_rows(cell.setting, cell.method, cell.swaps)
        return rows

    def _score(self, cell: Cell) -> list[Row]:
        learner, shared, costs = self._prior(cell)
        started, scores = time.process_time(), []
        new = tasks.new_tasks(self.images, cell.swaps, cell.new_tasks, self.validation)
        for index, task in enumerate(new):
            key = jax.random.fold_in(jax.random.key(3), index)
            score = score_task(key, learner, shared, task, cell.study.num_draws)
            if cell.method in methods.OBJECTIVES and cell.method != "variational Bayes":
                measured = score["training_error"], score["kl"]
                score["test_bound_estimate"] = methods.test_bound(
                    cell.study, cell.method, *measured
                )
            scores.append(score)
        costs.append(_cost("new_task", (time.process_time() - started) / cell.new_tasks))
        summaries = [_summary(metric, [score[metric] for score in scores]) for metric in scores[0]]
        where = {"setting": cell.setting, "method": cell.method}
        point = {"swaps": cell.swaps, "n": cell.num_tasks, "m": cell.size}
        return [where | row | point for row in summaries + costs]

    def _prior(self, cell: Cell) -> tuple[pacjax.MetaLearner, pacjax.Shared, list[Row]]:
        """The learner to adapt with, what it has learned, and what that cost."""
        study, method = cell.study, cell.method
        if method == NOT_ADAPTED:
            _, shared, _ = self._prior(cell._replace(method="Catoni"))
            return methods.bound_minimizer(study, "Catoni", adapts=False), shared, []
        if method == SCRATCH:
            untrained = training.warm_start(
                dataclasses.replace(study, warm_steps=0), self._of(cell)
            )
            return methods.plain_network(study), untrained.shared, []
        if method == WARM_ONLY:
            study, method = dataclasses.replace(study, meta_steps=0), "Catoni"
        learner = (
            methods.maml(study) if method == "MAML" else methods.bound_minimizer(study, method)
        )
        warm, costs = self._warm_start(cell) if study.warm_steps else (None, [])
        shared, cost = self._kept(
            _name("prior", cell, dataclasses.astuple(study.of_training)),
            learner,
            lambda observed: training.meta_train(study, learner, observed, warm),
            cell,
        )
        return learner, shared, [*costs, _cost("meta", cost, steps=study.meta_steps)]

    def _warm_start(self, cell: Cell) -> tuple[pacjax.Shared, list[Row]]:
        study: Study = cell.study
        shared, cost = self._kept(
            _name(
                "warm", cell._replace(method=""), study.hidden, study.warm_steps, study.warm_rate
            ),
            methods.plain_network(study),
            lambda observed: training.warm_start(study, observed),
            cell,
        )
        return shared, [_cost("warm", cost, steps=study.warm_steps)]

    def _kept(
        self,
        name: str,
        learner: pacjax.MetaLearner,
        train: Callable[[tasks.Observed], pacjax.State],
        cell: Cell,
    ) -> tuple[pacjax.Shared, float]:
        """A model from the folder, trained first if it is not there, and its CPU-seconds."""
        path = self.folder / f"{name}.safetensors"

        def compute() -> list[Row]:
            observed = self._of(cell)
            started = time.process_time()
            pacjax.save(path, learner, train(observed))
            return [{"value": time.process_time() - started}]

        (cost,) = cached(self.folder, name, compute)
        return pacjax.load(path, learner)[1], cost["value"]

    def _of(self, cell: Cell) -> tasks.Observed:
        observed = tasks.observed_tasks(self.images, cell.swaps)
        return observed._replace(num_tasks=cell.num_tasks, size=cell.size)


def _name(kind: str, cell: Cell, *settings: Any) -> str:
    """A file's name, which changes with the settings. A function among them counts by its name."""
    flat = [getattr(leaf, "__name__", leaf) for leaf in jax.tree.leaves([cell.method, settings])]
    return f"mnist.{kind}.{cell.setting}.{hashlib.sha256(repr(flat).encode()).hexdigest()[:12]}"


def _summary(metric: str, values: list[float]) -> Row:
    return {
        "metric": metric,
        "value": round(float(np.mean(values)), 5),
        "spread": round(float(np.std(values, ddof=1)), 5),
        "decimals": _DECIMALS.get(metric, 4),
        "draws": np.round(values, 4).tolist(),
    }


def _cost(phase: str, seconds: float, **more: int) -> Row:
    return {"metric": f"{phase}_cpu_seconds", "value": round(seconds, 1), **more}
