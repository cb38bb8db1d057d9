"""One method at one observed size: its sweeps, their cross-validation, and the bounds' terms."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import pacjax
from benchmarks.report import Row
from pacjax import MetaLearner, Shared, TaskSet, base
from pacjax.environments import sinusoid

NUM_TASKS, SHOTS, QUERIES, FOLDS = 20, 5, 100, 4
HYPER_PRIOR_STD = math.sqrt(3)
ADAM = optax.adam(3e-3)

Choice = dict[str, float]


class Preset(NamedTuple):
    """The size of the study, and its grids.

    Attributes:
        temperatures, ratios: beta / m, and alpha / beta.
        inner_rates, strengths: MAML's rate, and Reptile's pull towards its centre.
        reptile_optimizer, reptile_rate: Of Reptile's ten inner steps.
    """

    draws: int
    seeds: int
    steps: int
    sizes: tuple[int, ...] = (5, 10, 30, 50, 100)
    methods: tuple[str, ...] = ("pacoh", "pacmaml", "reptile", "maml")
    target_tasks: int = 100
    temperatures: tuple[float, ...] = (10, 30, 100)
    ratios: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
    inner_rates: tuple[float, ...] = (0.003, 0.01, 0.03, 0.1)
    strengths: tuple[float, ...] = (1, 3, 10, 30)
    reptile_optimizer: Callable[..., optax.GradientTransformation] = optax.lbfgs
    reptile_rate: float = 1.0


class Run(NamedTuple):
    """One trained prior. Its training objective is the mean of the last 100 steps."""

    shared: Shared
    objective: float
    draw: int


@functools.cache
def learner_of(method: str, preset: Preset) -> MetaLearner:
    """The learner, whose swept settings are replaced run by run."""
    gp = base.gp(kernel=base.kernels.deep(learn_variance=False), learn_noise=False)
    hyper: Any = {"task_weight": math.inf, "hyper_prior_std": HYPER_PRIOR_STD}
    if method == "pacoh":
        return pacjax.pacoh(gp, **hyper)
    if method == "pacmaml":
        return pacjax.pacmaml(gp, support_size=SHOTS, **hyper)
    if method == "maml":
        return pacjax.maml(base.point(), support_size=SHOTS, score_support=True)
    return pacjax.proximal_reptile(
        base.point(), inner_optimizer=preset.reptile_optimizer, inner_rate=preset.reptile_rate
    )


def grids_of(method: str, size: int, preset: Preset) -> list[dict[str, Any]]:
    """A grid for each sweep. PACMAML's alpha depends on beta, so each beta has its own."""
    if method == "pacmaml":
        return [
            {
                "temperature": [t],
                "support_temperature": [r * t * size / SHOTS for r in preset.ratios],
            }
            for t in preset.temperatures
        ]
    return [
        {
            "pacoh": {"temperature": preset.temperatures},
            "maml": {"inner_rate": preset.inner_rates},
            "reptile": {"strength": preset.strengths},
        }[method]
    ]


@functools.cache
def training_tasks(draw: int, size: int, preset: Preset) -> TaskSet:
    """A draw's tasks. They are the same at every size, and a larger size only adds rows."""
    tasks = sinusoid(jax.random.key(2 * draw), NUM_TASKS, max(preset.sizes) + 1)
    return TaskSet(pacjax.split_tasks(jax.random.key(0), tasks, size, ordered=True).data)


@functools.cache
def target_tasks(draw: int, shots: int, preset: Preset) -> TaskSet:
    """A draw's new tasks, with the same query rows whatever the size of their context."""
    key, most = jax.random.key(2 * draw + 1), max(preset.sizes)
    tasks = pacjax.split_tasks(
        key, sinusoid(key, preset.target_tasks, most + QUERIES), most, ordered=True
    )
    return pacjax.split_tasks(key, tasks, shots, ordered=True)


def train(method: str, size: int, preset: Preset) -> list[tuple[Choice, list[Run]]]:
    """Every draw and seed of each setting in which no run diverged."""
    tasks = [training_tasks(draw, size, preset) for draw in range(preset.draws)]
    runs, trained = list(itertools.product(range(preset.draws), range(preset.seeds))), []
    for grid in grids_of(method, size, preset):
        result = pacjax.sweep(
            jax.random.key(size),
            learner_of(method, preset),
            tasks,
            ADAM,
            preset.steps,
            grid=grid,
            num_seeds=preset.seeds,
            tasks_per_step=5,
        )
        trained += [
            (choice, [Run(result.state(i, *r).shared, result.objective[i][r], r[0]) for r in runs])
            for i, choice in enumerate(result.settings)
            if not result.diverged[i].any()
        ]
    return trained


def cross_validated(errors: np.ndarray) -> np.ndarray:
    """Each run's mean of `[settings, runs, tasks]`, with a fold's setting chosen on the others."""
    folds = np.arange(errors.shape[-1]) % FOLDS
    best = np.array(
        [errors[..., folds != fold].mean(axis=(1, 2)).argmin() for fold in range(FOLDS)]
    )
    return errors[best[folds], :, np.arange(len(folds))].mean(axis=0)


def cell(method: str, size: int, preset: Preset) -> list[Row]:
    """The rows of one method at one size."""
    learner, trained = learner_of(method, preset), train(method, size, preset)

    def row(name: str, metric: str, of_runs: Any, **more: Any) -> Row:
        draws = np.reshape(of_runs, (preset.draws, -1)).mean(axis=1)
        spread = {"spread": round(draws.std(ddof=1), 5)} if preset.draws > 1 else {}
        values = {"value": round(draws.mean(), 5), **spread, "draws": draws.round(5).tolist()}
        return {"setting": size, "method": name, "metric": metric, **values, **more}

    def errors_of(run: Run) -> np.ndarray:
        tasks = target_tasks(run.draw, SHOTS, preset)
        try:
            metrics = pacjax.evaluate(jax.random.key(0), learner, run.shared, tasks)
        except FloatingPointError:
            return np.full(len(tasks), np.inf)
        return metrics.scores["rmse"].per_task

    variants = {method: trained}
    if method == "pacoh":
        variants["pacoh-same-beta"] = [
            (choice, [_heated(run, size / SHOTS) for run in runs]) for choice, runs in trained
        ]
    rows = []
    for name, candidates in variants.items():
        errors = np.array([[errors_of(run) for run in runs] for _, runs in candidates])
        means = errors.mean(axis=(1, 2))
        choice, runs = candidates[means.argmin()]
        tried = [c | {"rmse": round(m, 5)} for (c, _), m in zip(candidates, means, strict=True)]
        rows.append(row(name, "rmse", cross_validated(errors), best=choice, tried=tried))
        if "temperature" in choice:
            terms = [_terms(learner, run, choice, size, preset) for run in runs]
            rows += [row(name, term, [t[term] for t in terms]) for term in terms[0]]
    return rows


def _heated(run: Run, factor: float) -> Run:
    frozen = run.shared.frozen | {"temperature": run.shared.frozen["temperature"] * factor}
    return run._replace(shared=run.shared._replace(frozen=frozen))


def _terms(learner: MetaLearner, run: Run, choice: Choice, size: int, preset: Preset) -> Choice:
    """The bound's formula as Ding et al. evaluate it, in standard units. It is no guarantee."""

    def gibbs_risk(run: Run, shots: int) -> float:
        tasks: Any = target_tasks(run.draw, shots, preset)
        frozen = jax.device_get(run.shared.frozen)
        prediction = pacjax.predict_tasks(jax.random.key(0), learner, run.shared, tasks)
        squares = np.mean((prediction.mean - tasks.query.y) ** 2 + prediction.std**2)
        # A draw of the posterior has the predictive variance less the noise, 1 / (2 temperature).
        noise = 0.5 / frozen.get("support_temperature", frozen["temperature"])
        return float(squares / frozen["scaling"].y_std ** 2 - noise)

    xi = 1 / (NUM_TASKS * choice["temperature"] * size)
    norm = sum(
        np.sum(np.square(leaf)) for leaf in jax.tree.leaves(jax.device_get(run.shared.params))
    )
    hyper = xi * float(norm) / (2 * HYPER_PRIOR_STD**2)
    fit, risk, shift = xi * float(run.objective) - hyper, gibbs_risk(run, SHOTS), 0.0
    if "support_temperature" not in choice:
        as_trained = _heated(run, choice["temperature"] / float(run.shared.frozen["temperature"]))
        shift = risk - gibbs_risk(as_trained, size)
    return {
        "W": fit,
        "hyper": hyper,
        "shift": shift,
        "sum": fit + hyper + shift,
        "gibbs_risk": risk,
    }
