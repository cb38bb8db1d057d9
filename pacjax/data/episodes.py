"""N-way, k-shot classification tasks, drawn from a pool of labelled examples."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.data.checks import require_count
from pacjax.data.inputs import take_rows
from pacjax.data.origin import Origin
from pacjax.data.pool import Pool, require_pool, require_room, unrelated
from pacjax.data.sampling import host_generator, sample_distinct
from pacjax.data.task import AnyArray, Data, Task
from pacjax.data.task_set import Rows, TaskSet
from pacjax.data.wording import listed

Augment = Callable[[jax.Array, jax.Array], jax.Array]


def episode_sampler(
    pool: Pool, *, ways: int, shots: int, queries: int, augment: Augment | None = None
) -> Callable[[jax.Array], Task]:
    """A function from a key to one episode, which `fit` takes as a stream of tasks.

    An episode has `ways` distinct classes, numbered from 0 at random, and distinct examples of
    each. Every such choice is equally likely. Rows take the classes in turn, so the first
    `ways * k` hold k of each. The function is a pytree: the pool goes to the device once, in its
    own type, and is an argument of compiled code.

    Args:
        shots: Examples *of each class* to adapt on.
        queries: Further examples of each class to score. With 0 the task has no query.
        augment: `(key, x) -> x`, applied to all rows of an episode.

    Returns:
        A function from a key to a `Task`, with `ways * shots` rows of context and `ways * queries`
        of query.

    Raises:
        ValueError: Naming the classes that have fewer than `shots + queries` examples.

    >>> pool = pacjax.Pool(np.zeros((40, 8)), np.arange(40) // 4)
    >>> task = jax.jit(pacjax.episode_sampler(pool, ways=3, shots=1, queries=2))(key)
    >>> task.data.x.shape, task.query.x.shape
    ((3, 8), (6, 8))
    """
    episode = _Episode(ways, shots, queries, augment)
    episode.require_possible(pool)
    arguments = Origin(pool.fingerprints), pool.x, *_by_class(pool)
    return jax.tree_util.Partial(episode, *jax.device_put(arguments))


def origin_of(sampler: jax.tree_util.Partial) -> Origin | None:
    """The pool of a function from `episode_sampler`, and None for any other."""
    return sampler.args[0] if isinstance(sampler.func, _Episode) else None


def sample_episodes(
    key: jax.Array,
    pool: Pool,
    num_tasks: int | None = None,
    *,
    ways: int,
    shots: int,
    queries: int,
    disjoint: bool = False,
) -> TaskSet:
    """Episodes like those of `episode_sampler`, as a set for `fit`, `evaluate` or `certify`.

    They are independent *given the pool*, so a certificate from them covers further episodes of
    this pool, and says nothing of other classes. With `disjoint`, it covers classes yet to come,
    if those and the pool's are independent draws from one population. The set remembers which
    it is, and a certificate says so.

    Args:
        num_tasks: The number of episodes, whose rows may take 8 GiB. With `disjoint` it may be
            left out, for as many as there can be.
        disjoint: Use no class twice, and only one of each group of related classes.

    Returns:
        A `TaskSet`, each task with `ways * shots` rows of context and `ways * queries` of query.

    >>> pool = Pool(np.arange(40.0), np.arange(40) // 4)
    >>> tasks = sample_episodes(jax.random.key(0), pool, ways=3, shots=1, queries=2, disjoint=True)
    >>> len(tasks), tasks[0].data.y.tolist(), tasks[0].query.y.tolist()
    (3, [0, 1, 2], [0, 1, 2, 0, 1, 2])
    """
    episode = _Episode(ways, shots, queries, None)
    episode.require_possible(pool)
    require_count(num_tasks=num_tasks)
    class_key, key = jax.random.split(key)
    classes = _disjoint_classes(class_key, pool, num_tasks, ways) if disjoint else None
    count = num_tasks if classes is None else len(classes)
    if count is None:
        raise ValueError("Say how many episodes to draw, as in sample_episodes(key, pool, 600).")
    size = count * ways * (shots + queries) * sum(a[0].nbytes for a in jax.tree.leaves(pool.x))
    require_room(size, "Draw fewer episodes, or train on episode_sampler, which copies nothing")
    index = np.asarray(_many_rows(episode, count, key, classes, *_by_class(pool)))
    parts = [
        Rows.from_sizes(take_rows(pool.x, rows.ravel()), np.tile(y, count), np.full(count, len(y)))
        for rows, y in episode.parts(index)
    ]
    return TaskSet(
        parts[0], parts[1] if queries else None, ways, Origin(pool.fingerprints, disjoint)
    )


@dataclasses.dataclass(frozen=True)
class _Episode:
    """The shape of an episode. Equal ones share a compilation."""

    ways: int
    shots: int
    queries: int
    augment: Augment | None

    def __call__(
        self, origin: Origin, x: jax.Array, order: jax.Array, offsets: jax.Array, key: jax.Array
    ) -> Task:
        key, augment_key = jax.random.split(key)
        index = self.rows(key, None, order, offsets)
        x = take_rows(x, index)
        x = x if self.augment is None else self.augment(augment_key, x)
        places = self.parts(np.arange(len(index)))
        return Task(
            *(
                Data(take_rows(x, slice(rows[0], rows[-1] + 1)), jnp.asarray(y))
                for rows, y in places
            )
        )

    def rows(
        self, key: jax.Array, classes: jax.Array | None, order: jax.Array, offsets: jax.Array
    ) -> jax.Array:
        """The positions in the pool of one episode's examples, with the classes in turn."""
        class_key, key = jax.random.split(key)
        if classes is None:
            classes = sample_distinct(class_key, len(offsets) - 1, self.ways)
        sizes = offsets[classes + 1] - offsets[classes]
        within = sample_distinct(key, sizes, self.shots + self.queries)
        return order[offsets[classes] + within].ravel()

    def parts(self, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """`[..., rows]` as the support and any query, each with its labels."""
        parts = np.split(rows, [self.ways * self.shots], axis=-1)[: 1 + bool(self.queries)]
        return [(part, np.arange(part.shape[-1], dtype=np.int32) % self.ways) for part in parts]

    def require_possible(self, pool: Pool) -> None:
        """Refuse a pool that cannot fill every such episode."""
        require_pool(pool)
        require_count(2, ways=self.ways)
        require_count(shots=self.shots)
        require_count(0, queries=self.queries)
        if self.ways > len(pool.names):
            raise ValueError(
                f"ways={self.ways}, but the pool has only {len(pool.names)} classes. Lower it."
            )
        needed, sizes = self.shots + self.queries, pool.sizes
        if small := [f"{pool.names[i]!r} has {sizes[i]}" for i in np.flatnonzero(sizes < needed)]:
            raise ValueError(
                f"shots={self.shots} and queries={self.queries} need {needed} examples of each "
                f"class, but {listed(small, quoted=False)}. Lower them, add examples, or leave "
                "such classes out with pool.select."
            )


def _by_class(pool: Pool) -> tuple[np.ndarray, np.ndarray]:
    """Class `c` has the examples `order[offsets[c]:offsets[c + 1]]`."""
    order, offsets = np.argsort(pool.y, kind="stable"), np.cumsum([0, *pool.sizes])
    return order.astype(np.int32), offsets.astype(np.int32)


@jax.jit(static_argnums=(0, 1))
def _many_rows(
    episode: _Episode, count: int, key: jax.Array, classes: AnyArray, *by_class: AnyArray
) -> jax.Array:
    keys = jax.random.split(key, count)
    return jax.vmap(episode.rows, (0, 0, None, None))(keys, classes, *by_class)


def _disjoint_classes(key: jax.Array, pool: Pool, num_tasks: int | None, ways: int) -> np.ndarray:
    generator = host_generator(key)
    shuffled = generator.permutation(len(pool.names))
    one_of_each = shuffled[np.unique(pool.groups[shuffled], return_index=True)[1]]
    count = num_tasks or max(len(one_of_each) // ways, 1)
    if count * ways > len(one_of_each):
        raise ValueError(
            f"{count:,} disjoint episodes need {count * ways:,} unrelated classes, but the pool "
            f"has {unrelated(pool)}. Lower num_tasks or ways."
        )
    return generator.permutation(one_of_each)[: count * ways].reshape(count, ways).astype(np.int32)
