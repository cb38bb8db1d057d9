"""Training a named method, with its settings and its intervals' width from validation tasks."""

import logging
import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

import pacjax.training
from pacjax.core.learner import MetaLearner
from pacjax.core.widths import with_widths
from pacjax.data import TaskSet, split_tasks
from pacjax.data.ledger import ledger_of, merged
from pacjax.data.sampling import host_generator
from pacjax.data.wording import counted
from pacjax.evaluation.metrics import log_likelihood
from pacjax.evaluation.predicting import predict_tasks
from pacjax.inference.partition import FewDrawsWarning
from pacjax.meta.wrappers import stretched
from pacjax.tables.model.methods import Method
from pacjax.training import DivergenceError, History, State
from pacjax.training.step import with_seen
from pacjax.training.trials import MANY_EPISODES, Trials, fit_widths
from pacjax.training.validation import validation_episodes

MIN_TASKS_TO_VALIDATE = 8
MAX_VALIDATION_TASKS = 200

log = logging.getLogger(__name__)


class Trial(NamedTuple):
    """A trained method with one choice for new tasks, and how it did on the validation tasks."""

    method: Method
    choice: dict[str, float]
    state: State
    history: History
    loss: float


def fit_method(
    key: jax.Array, tasks: TaskSet, kind: str, ordered: bool, method: Method, **given: Any
) -> tuple[MetaLearner, State, History]:
    """Train on most of the tasks, and let the others choose. `given` overrides `method`.

    Under `MIN_TASKS_TO_VALIDATE` tasks, all train, and `fit` tries the method on each in turn.
    """
    choice_key, split_key, fit_key = jax.random.split(key, 3)
    if ordered:
        tasks = split_tasks(split_key, tasks, None, ordered=True)
    training, validation = _hold_out(choice_key, tasks)
    ways = [method, method.rival] if method.rival and kind == "regression" else [method]
    ways = [way._replace(**given) for way in ways]
    trained = f"Trained on {counted(len(training), 'task')}."
    if validation is None:
        learner, state, history = _train(fit_key, ways[0], kind, training, None)
        log.info(f"{trained} Kept step {int(state.step):,}.")
        return learner, state, history
    trials, diverged = list[Trial](), []
    for way in ways:
        try:
            trials += _trials(fit_key, way, kind, training, validation)
        except DivergenceError as error:
            diverged.append(error)
    if diverged and not trials:
        raise diverged[0]
    if not trials:
        raise FloatingPointError(
            "No prediction for the validation tasks was finite. Lower `learning_rate`, or try "
            "another `method`."
        )
    best = min(trials, key=lambda trial: trial.loss)
    learner = best.method.learner(kind, **best.choice)
    notes = "".join(f" and {name} {value:g}" for name, value in best.choice.items())
    notes += f", the best on {counted(len(validation), 'validation task')}."
    log.info(f"{trained} Kept step {int(best.state.step):,}{notes}")
    episodes = Trials.of(split_key, validation, MANY_EPISODES)
    widths = jax.device_put(fit_widths(episodes.run(learner, (best.state.shared, None)))[0])
    state = best.state._replace(shared=with_widths(best.state.shared, widths))
    if not best.method.stops_early:
        state = with_seen(state, jax.device_put(merged(state.shared.seen, ledger_of(validation))))
    return learner, state, best.history


def _trials(
    key: jax.Array, method: Method, kind: str, training: TaskSet, validation: TaskSet
) -> Iterator[Trial]:
    """One training, scored with each choice that gives finite predictions."""
    learner, state, history = _train(key, method, kind, training, validation)
    episodes = validation_episodes(jax.random.fold_in(key, 2), validation)
    assert episodes.query is not None
    for choice in method.choices:
        frozen = state.shared.frozen | {name: jnp.array(v, float) for name, v in choice.items()}
        shared = state.shared._replace(frozen=frozen)
        try:
            prediction = predict_tasks(key, learner, shared, episodes)
        except FloatingPointError:
            continue
        if kind == "regression":
            # Widths are set afterwards, so no choice is faulted for its own.
            errors = ((episodes.query.y - prediction.mean) / prediction.std).astype(float)
            prediction = stretched(prediction, max(math.sqrt(np.mean(errors**2)), 0.01))
        loss = -log_likelihood(prediction, episodes.query).mean
        if math.isfinite(loss):
            yield Trial(method, choice, state._replace(shared=shared), history, loss)


def _train(
    key: jax.Array, method: Method, kind: str, training: TaskSet, validation: TaskSet | None
) -> tuple[MetaLearner, State, History]:
    learner, rate, half = method.learner(kind), method.learning_rate, method.num_steps // 2
    falling = optax.linear_schedule(rate, 0, method.num_steps - half, half)
    with warnings.catch_warnings():
        # Its cure is no flag of the command, and these settings were chosen with it in mind.
        warnings.simplefilter("ignore", FewDrawsWarning)
        state, history = pacjax.training.fit(
            key,
            learner,
            training,
            optax.adam(rate if method.stops_early else falling),
            method.num_steps,
            tasks_per_step=min(method.tasks_per_step, len(training)),
            max_rows=math.ceil(method.max_rows / len(training.parts)),
            validation=validation if method.stops_early else None,
            tune=validation is None,
        )
    return learner, state, history


def _hold_out(key: jax.Array, tasks: TaskSet) -> tuple[TaskSet, TaskSet | None]:
    """A fifth of the tasks that can be split become validation tasks, if they are enough."""
    candidates = np.flatnonzero(tasks.sizes > 1)
    if len(candidates) < MIN_TASKS_TO_VALIDATE:
        if len(tasks) < 2:
            log.warning("With one task, none can be held out. Predictions may be overconfident.")
        return tasks, None
    count = min(round(len(candidates) / 5), MAX_VALIDATION_TASKS)
    chosen = host_generator(key).choice(candidates, count, replace=False)
    held = np.isin(np.arange(len(tasks)), chosen)
    return tasks[~held], tasks[held]
