"""The training loop."""

import functools
import math
from collections.abc import Callable

import jax
import numpy as np
import optax
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from pacjax.core.learner import MetaLearner
from pacjax.data import TaskSet
from pacjax.data.checks import require_count
from pacjax.data.fingerprints import fingerprints
from pacjax.data.task_set import require_task_set
from pacjax.training.chunks import CHUNK_STEPS, all_finite, scan_steps
from pacjax.training.history import DivergenceError, History
from pacjax.training.step import Info, State, trainer
from pacjax.training.validation import Best, validation_episodes, validation_loss

# (state, count) -> state, the steps' info, whether all of it is finite
Advance = Callable[[State, int], tuple[State, Info, bool]]


def fit(
    key: jax.Array,
    learner: MetaLearner,
    tasks: TaskSet,
    optimizer: optax.GradientTransformation,
    num_steps: int,
    *,
    tasks_per_step: int | None = None,
    max_rows: int | None = None,
    validation: TaskSet | None = None,
    patience: int | None = 1000,
    progress: bool | None = None,
) -> tuple[State, History]:
    """Meta-train `learner` on `tasks`, in compiled chunks of 100 steps.

    Args:
        key: Decides the initialisation and every draw.
        learner: The algorithm, such as `pacjax.pacoh(pacjax.base.gp())`.
        tasks: From `stack_tasks` or `pacjax.environments`.
        optimizer: Any optax optimiser.
        num_steps: The most steps to take. Zero gives the learner without meta-training.
        tasks_per_step, max_rows: The size of a batch; see `sample_batch`.
        validation: Other tasks, scored by log-likelihood after each chunk. The best state is
            returned. Each is split in half, unless it has a query (see `split_tasks`).
        patience: Stop after this many steps without a better validation score; None never does.
        progress: Whether to draw a bar on stderr. By default, only on a terminal.

    Raises:
        DivergenceError: On a NaN or infinity, carrying the last finite state.
    """
    require_task_set(tasks)
    require_count(0, num_steps=num_steps)
    require_count(patience=patience)
    init, chunk = _compile(learner, optimizer, tasks_per_step, max_rows)
    on_device = jax.device_put(tasks)
    state = init(key, on_device)

    def advance(state: State, count: int) -> tuple[State, Info, bool]:
        state, info, finite = chunk(state, on_device, count)
        return state, jax.tree.map(lambda a: np.asarray(a)[:count], info), bool(finite)

    infos: list[Info] = []
    scores: dict[int, float] = {}
    best, earlier = Best(state), state
    validation_key = jax.random.fold_in(key, 2)
    episodes = None if validation is None else validation_episodes(validation_key, validation)
    bar = tqdm(total=num_steps, unit="step", disable=None if progress is None else not progress)
    # XLA already spreads work over the cores; BLAS threads on top slow Cholesky factors tenfold.
    with bar, threadpool_limits(1, "blas"):
        for start in range(0, num_steps, CHUNK_STEPS):
            done = min(start + CHUNK_STEPS, num_steps)
            reached, info, finite = advance(state, done - start)
            infos.append(info)
            if not finite:
                step, last = _find_divergence(advance, earlier, done)
                last = _remember(last, validation)
                raise DivergenceError(step, last, _history(infos, scores, int(last.step)))
            earlier, state = state, reached
            shown = {"objective": float(info.objective.mean())}
            if episodes is not None:
                scores[done] = validation_loss(validation_key, learner, state.shared, episodes)
                best = best.update(state, scores[done])
                shown["validation"] = scores[done]
            bar.set_postfix(shown, refresh=False)
            bar.update(done - start)
            if scores and done - int(best.state.step) >= (patience or math.inf):
                break
    if scores and best.loss == math.inf:
        raise FloatingPointError(
            "The validation loss was never finite. Check that the validation tasks have the units "
            "and classes of the training tasks, and lower any inner learning rate."
        )
    return _remember(best.state if scores else state, validation), _history(infos, scores)


@functools.lru_cache(maxsize=16)
def _compile(
    learner: MetaLearner,
    optimizer: optax.GradientTransformation,
    tasks_per_step: int | None,
    max_rows: int | None,
) -> tuple[Callable[..., State], Callable[..., tuple[State, Info, jax.Array]]]:
    init, step = trainer(learner, optimizer, tasks_per_step=tasks_per_step, max_rows=max_rows)

    def chunk(state: State, tasks: TaskSet, count: jax.Array) -> tuple[State, Info, jax.Array]:
        state, info = scan_steps(step, state, tasks, count)
        return state, info, all_finite((state.shared.params, state.local, info.objective))

    return jax.jit(init), jax.jit(chunk)


def _find_divergence(advance: Advance, state: State, end: int) -> tuple[int, State]:
    """Replay single steps from a sound state, which spares healthy runs a check in each step."""
    sound = state
    for step in range(int(state.step), end):
        reached, info, finite = advance(state, 1)
        if not np.isfinite(info.objective).all():
            return step, sound
        if not finite:
            return step + 1, state
        sound, state = state, reached
    return end, sound


def _remember(state: State, validation: TaskSet | None) -> State:
    if validation is None:
        return state
    seen = jax.numpy.concatenate([state.shared.seen, fingerprints(validation)])  # type: ignore
    return state._replace(shared=state.shared._replace(seen=seen))


def _history(infos: list[Info], scores: dict[int, float], end: int | None = None) -> History:
    parts = [tuple(info) for info in infos] or [(np.zeros(0), {})]
    objective, terms = jax.tree.map(lambda *a: np.concatenate(a)[:end], *parts)
    return History(objective, terms, np.array(list(scores), int), np.array(list(scores.values())))
