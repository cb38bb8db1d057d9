"""Training by blackjax's SVGD, on pacjax's own objective and in one compiled loop."""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import pacjax
from benchmarks.report import num_cores
from benchmarks.workloads import LEARNING_RATE, Point, Workload, named


class Training:
    """blackjax's kernel, median heuristic and update, from the particles of `start`."""

    def __init__(self, workload: Workload, start: Point) -> None:
        self._workload, self._start = workload, start
        self._tasks = jax.device_put(workload.tasks())
        params = start.state.shared.params
        self._particles = jax.vmap(lambda one: ravel_pytree(one)[0])(params)
        self._unflatten = ravel_pytree(jax.tree.map(lambda a: a[0], params))[1]
        self._loop = jax.jit(self._steps)

    num_threads = staticmethod(num_cores)

    def gradient(self) -> dict[str, np.ndarray]:
        """What Adam would get on the rows and noise of `start`, at pacjax's bandwidth."""
        particles = np.asarray(self._particles)
        distances = np.square(particles[:, None] - particles).sum(-1)
        median = np.median(distances[np.triu_indices(len(particles), 1)])
        svgd = blackjax.svgd(jax.grad(self._log_density), optax.trace(0))
        state = svgd.init(self._particles, {"length_scale": median / np.log(len(particles) + 1)})
        state = jax.jit(svgd.step)(state, key=self._start.key, batch=self._start.batch)
        return named(jax.vmap(self._unflatten)(state.opt_state.trace))

    def run(self, num_steps: int) -> None:
        """Draw a batch, differentiate and update, `num_steps` times."""
        jax.block_until_ready(self._loop(self._particles, self._tasks, num_steps))

    def _steps(self, particles: jax.Array, tasks: pacjax.TaskSet, num_steps: int) -> Any:
        svgd = blackjax.svgd(jax.grad(self._log_density), optax.adam(LEARNING_RATE))

        def step(index: jax.Array, state: Any) -> Any:
            key = jax.random.key(index)
            batch = pacjax.sample_batch(key, tasks, self._workload.tasks_per_step)
            return svgd.step(state, key=key, batch=batch)

        first = svgd.init(particles, {"length_scale": jnp.ones(())})
        return jax.lax.fori_loop(0, num_steps, step, first)

    def _log_density(self, flat: jax.Array, key: jax.Array, batch: pacjax.Batch) -> jax.Array:
        learner, state = self._workload.learner, self._start.state
        particle = pacjax.Shared(self._unflatten(flat), state.shared.frozen)
        terms = jax.vmap(lambda task: learner.task_terms(key, particle, None, task))(batch.task)
        return -learner.objective(particle, terms, batch.weights, state.summary)
