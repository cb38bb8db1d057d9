"""The training problems that `benchmarks.speed` times, and the least work that a step needs."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax

import pacjax
from pacjax.networks import MLP, Conv4

LEARNING_RATE, INNER_RATE = 1e-3, 0.01
BASELINE = "batched torch (ours)"


class Workload(NamedTuple):
    """A learner and its tasks, for pacjax and for its peers.

    Attributes:
        family: Which of the peers' objectives it is.
        x, y: `[tasks, rows, ...]`, already standardised.
        flops: The operations in a step's matrix products, forwards and backwards.
        rows_per_step: The rows that a step draws of each task, if not all.
        shots: How many of a task's first rows are its support, if the others are its query.
        split: The axis of a mesh over the CPU's cores, if that is worth timing.
    """

    family: str
    learner: pacjax.MetaLearner
    x: np.ndarray
    y: np.ndarray
    tasks_per_step: int
    flops: float
    rows_per_step: int | None = None
    shots: int | None = None
    inner_steps: int = 0
    split: str | None = None

    def tasks(self) -> pacjax.TaskSet:
        """The rows as pacjax takes them."""
        tasks = pacjax.stack_tasks(zip(self.x, self.y, strict=True))
        if self.shots is None:
            return tasks
        return pacjax.split_tasks(jax.random.key(0), tasks, self.shots, ordered=True)

    def fit(self, **options: Any) -> Callable[[int], Any]:
        """`pacjax.fit`, as a function of the number of steps."""
        key, tasks, optimizer = jax.random.key(0), self.tasks(), optax.adam(LEARNING_RATE)
        options |= {"tasks_per_step": self.tasks_per_step, "max_rows": self.rows_per_step}
        options |= {"progress": False}
        return lambda count: pacjax.fit(key, self.learner, tasks, optimizer, count, **options)


class Point(NamedTuple):
    """Parameters, rows and noise at which every peer must reproduce pacjax's `gradient`.

    Attributes:
        params, gradient: By name, without the axes of length one that only pacjax needs.
        ids, batch: The tasks, with their first `rows_per_step` rows.
        key, noise: The key that pacjax got, and the standard normal numbers that it draws from it.
    """

    state: pacjax.State
    params: dict[str, np.ndarray]
    gradient: dict[str, np.ndarray]
    ids: np.ndarray
    batch: pacjax.Batch
    key: jax.Array
    noise: np.ndarray

    def error(self, gradient: dict[str, np.ndarray]) -> float:
        """The distance of `gradient` from pacjax's, relative to the length of that."""
        ours, theirs = (
            np.concatenate([each[name].ravel() for name in self.params])
            for each in (self.gradient, gradient)
        )
        return float(np.linalg.norm(ours - theirs) / np.linalg.norm(ours))


def named(tree: Any, prefix: str = "") -> dict[str, np.ndarray]:
    """The leaves of a pytree under their paths, as NumPy arrays."""
    return {
        prefix + jax.tree_util.keystr(path, simple=True, separator="/"): np.array(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def reference_point(workload: Workload) -> Point:
    """A random point near the start, since some weights start at zero and would hide others."""
    key, rng, learner = jax.random.key(0), np.random.default_rng(0), workload.learner

    def with_known_key(_: jax.Array, particle: pacjax.Shared, *rest: Any) -> Any:
        frozen = particle.frozen | {"step_key": key}
        return learner.task_terms(key, particle._replace(frozen=frozen), *rest)

    def moved(a: jax.Array) -> np.ndarray:
        return np.asarray(a) + 0.02 * rng.standard_normal(a.shape, np.float32)

    # Momentum of zero keeps the last gradient as the optimiser's state.
    init, step = pacjax.trainer(learner._replace(task_terms=with_known_key), optax.trace(0))
    tasks, ids = workload.tasks(), np.arange(workload.tasks_per_step)
    state = jax.jit(init)(key, tasks)
    params, local = jax.tree.map(moved, (state.shared.params, state.local))
    state = state._replace(shared=state.shared._replace(params=params), local=local)
    x, y = (a[ids, : workload.rows_per_step] for a in (workload.x, workload.y))
    chosen = workload._replace(x=x, y=y).tasks()
    batch = jax.jit(pacjax.sample_batch, static_argnames="max_rows")(key, chosen, max_rows=128)
    sizes = np.full(len(ids), workload.y.shape[1])
    batch = batch._replace(task=batch.task._replace(full_size=sizes))
    after, _ = jax.jit(step)(state, batch)
    gradients = after.optimizer_state[1].trace, local and after.local_optimizer_state.trace

    def for_peers(shared: Any, local: Any) -> dict[str, np.ndarray]:
        if workload.family in ("gp", "bnn"):
            return {n: a[:, 0] if n.startswith("kernel") else a for n, a in named(shared).items()}
        # pacjax also fits a noise level for its intervals, which the peers are spared.
        kept = {n: a[0] for n, a in named(shared).items() if not n.startswith("likelihood")}
        return kept | named(local, "local/")

    values = for_peers(params, local)
    noise = np.zeros(0, np.float32)
    if workload.family == "bnn":
        size = sum(a[0].size for a in values.values()) // 2
        noise = np.array(jax.random.normal(key, (5, size)))
    if workload.family == "mlap":
        size = sum(a.size for n, a in values.items() if n.startswith("prior/mean") and a.ndim == 1)
        of_task = jax.random.normal(key, (y.shape[1], size))
        noise = np.stack([of_task] * len(ids))
    return Point(state, values, for_peers(*gradients), ids, batch, key, noise)


def _gp(num_particles: int, num_rows: int) -> Workload:
    learner = pacjax.pacoh(
        pacjax.base.gp(kernel=pacjax.base.kernels.deep()), num_particles=num_particles
    )
    networks = num_rows * (_passes(_layers(1, 32, 32, 1)) + _passes(_layers(1, 32, 32, 2)))
    # A factor, its inverse and their product take a third of the cube each.
    flops = num_particles * 5 * (networks + num_rows**3)
    split = "particles" if num_particles > 1 else None
    return Workload("gp", learner, *_sinusoids(20, num_rows), 5, flops, split=split)


def _pacoh_nn() -> Workload:
    base = pacjax.base.bnn(MLP((32,) * 4, activation="relu"), prior_std=0.05, num_prior_draws=10)
    flops = 3 * 10 * 4 * 5 * _passes(_layers(1, 32, 32, 32, 32, 1))
    return Workload(
        "bnn", pacjax.pacoh(base, num_particles=3), *_sinusoids(20, 5), 4, flops, split="particles"
    )


def _maml(inner_steps: int) -> Workload:
    base = pacjax.base.point(MLP((40, 40), activation="relu"))
    learner = pacjax.maml(base, inner_steps=inner_steps, inner_rate=INNER_RATE)
    flops = 25 * 10 * _maml_passes(_layers(1, 40, 40, 1), inner_steps)
    x, y = _sinusoids(1000, 20)
    return Workload(
        "maml", learner, x, y, 25, flops, shots=10, inner_steps=inner_steps, split="tasks"
    )


def _conv4_maml() -> Workload:
    base = pacjax.base.point(Conv4(), pacjax.base.cross_entropy())
    learner = pacjax.maml(base, inner_steps=1, inner_rate=INNER_RATE)
    blocks = [
        2 * side**2 * 9 * fan_in * 64 for side, fan_in in [(28, 1), (14, 64), (7, 64), (3, 64)]
    ]
    flops = 4 * 25 * _maml_passes([*blocks, *_layers(64, 5)], 1)
    x, y = _classes(16, 50, (28, 28, 1), 5)
    return Workload("conv4", learner, x, y, 4, flops, shots=25, inner_steps=1)


def _mlap() -> Workload:
    network = MLP((400,) * 3, activation="elu")
    base = pacjax.base.mean_field(network, pacjax.base.cross_entropy())
    # Each layer has one product for its units' means and one for their variances.
    flops = 10 * 128 * 2 * _passes(_layers(784, 400, 400, 400, 10))
    x, y = _classes(10, 512, (784,), 10)
    return Workload("mlap", pacjax.mlap(base), x, y, 10, flops, rows_per_step=128)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "gp_map": lambda: _gp(1, 5),
    "gp_svgd_5_points": lambda: _gp(10, 5),
    "gp_svgd": lambda: _gp(10, 30),
    "pacoh_nn": _pacoh_nn,
    "maml_1": lambda: _maml(1),
    "maml_5": lambda: _maml(5),
    "conv4_maml": _conv4_maml,
    "mlap": _mlap,
}


def _layers(*widths: int) -> list[int]:
    """The operations of each dense layer, for one row."""
    return [2 * fan_in * fan_out for fan_in, fan_out in itertools.pairwise(widths)]


def _passes(layers: list[int]) -> int:
    """A gradient takes three products a layer, but the inputs need none."""
    return 3 * sum(layers) - layers[0]


def _maml_passes(layers: list[int], inner_steps: int) -> int:
    """An inner step is a gradient, and later a Hessian-vector product."""
    return _passes(layers) + inner_steps * (_passes(layers) + 6 * sum(layers) - 4 * layers[0])


def _sinusoids(num_tasks: int, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, (num_tasks, num_rows, 1))
    amplitude, phase = rng.uniform(0.5, 1.5, (2, num_tasks, 1))
    y = amplitude * np.sin(x[..., 0] - phase) + 0.1 * rng.normal(size=x.shape[:2])
    return _standard(x), _standard(y[..., None])[..., 0]


def _classes(
    num_tasks: int, num_rows: int, shape: tuple[int, ...], num_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Noisy copies of one random pattern for each class of each task."""
    rng = np.random.default_rng(0)
    labels = np.arange(num_rows, dtype=np.int32) % num_classes
    patterns = rng.normal(size=(num_tasks, num_classes, *shape))
    x = patterns[:, labels] + rng.normal(size=(num_tasks, num_rows, *shape))
    return _standard(x), np.tile(labels, (num_tasks, 1))


def _standard(values: np.ndarray) -> np.ndarray:
    columns = values.reshape(-1, values.shape[-1])
    return ((values - columns.mean(axis=0)) / columns.std(axis=0)).astype(np.float32)
