"""A batch's gradients. Batching over tasks, particles and devices happens here and nowhere else."""

from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.data import Batch, Summary
from pacjax.xla import map_leading


class Axes(NamedTuple):
    """The names of the mapped axes, if any, over which tasks and particles are split."""

    tasks: Hashable | None = None
    particles: Hashable | None = None


class Info(NamedTuple):
    """A step's objective and task terms before its update, averaged over tasks and particles."""

    objective: jax.Array
    terms: Terms


def gradients(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    local: PyTree,
    batch: Batch,
    summary: Summary,
    axes: Axes,
) -> tuple[PyTree, PyTree, Info]:
    """Each particle's gradient of its own objective, and their mean gradient for `local`.

    Every device passes all of `shared` and gets all of its gradient. `batch` and `local` are the
    device's own tasks. Particles also get `frozen["step_key"]`, which is the same for all tasks.
    """
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch.ids)
    weights = _from_all(batch.weights, axes.tasks)
    num_particles = len(jax.tree.leaves(shared.params)[0])
    params, frozen = _varying((shared.params, shared.frozen), axes.tasks)
    # For draws that all tasks of a step share. No task has this id.
    frozen = {**frozen, "step_key": jax.random.fold_in(key, jnp.uint32(2**32 - 1))}
    params, real = _own_particles(params, num_particles, axes.particles)

    def of_particle(params: PyTree, local: PyTree) -> tuple[jax.Array, Terms]:
        particle = Shared(params, frozen)
        terms = jax.vmap(learner.task_terms, (0, None, 0, 0))(keys, particle, local, batch.task)
        # The objective need not be a mean over tasks, so every device sees all of the terms.
        terms = _from_all(terms, axes.tasks)
        return learner.objective(particle, terms, weights, summary), terms

    def total(params: PyTree, local: PyTree) -> tuple[jax.Array, tuple[jax.Array, Terms]]:
        values, terms = map_leading(lambda one: of_particle(one, local), params)
        return values.sum(where=real), (values, terms)

    (gradient, local_gradient), (values, terms) = jax.grad(total, (0, 1), has_aux=True)(
        params, local
    )
    scalars = {name: task_mean(term, weights) for name, term in terms.items() if term.ndim == 2}
    result = gradient, Info(values, scalars)
    copies = num_particles
    if axes.tasks is not None:
        # Every device differentiates the whole objective, so each task is counted once for each.
        result = jax.lax.pmean(result, axes.tasks)
        copies *= jax.lax.axis_size(axes.tasks)
    if axes.particles is not None:
        # As one array, since the devices wait for each other at every exchange.
        unravel = ravel_pytree(jax.tree.map(lambda a: a[0], result))[1]
        rows = _from_all(jax.vmap(lambda one: ravel_pytree(one)[0])(result), axes.particles)
        result = jax.vmap(unravel)(rows[:num_particles])
        local_gradient = jax.lax.psum(local_gradient, axes.particles)
    local_gradient = jax.tree.map(lambda leaf: leaf / copies, local_gradient)
    return result[0], local_gradient, jax.tree.map(jnp.mean, result[1])


def _from_all(tree: PyTree, axis_name: Hashable | None) -> PyTree:
    return tree if axis_name is None else jax.lax.all_gather(tree, axis_name, tiled=True)


def _varying(tree: PyTree, axis_name: Hashable | None) -> PyTree:
    # Under shard_map, any gradient with respect to a replicated value, an inner loop's too, is
    # silently summed over devices. Depending on the device's index makes the copies distinct.
    if axis_name is None:
        return tree
    always = jax.lax.axis_index(axis_name) >= 0
    return jax.tree.map(lambda leaf: jnp.where(always, leaf, jnp.zeros_like(leaf)), tree)


def _own_particles(
    params: PyTree, count: int, axis_name: Hashable | None
) -> tuple[PyTree, jax.Array | None]:
    """This device's particles, and which of them are more than copies that fill its share."""
    if axis_name is None:
        return params, None
    share = -(-count // jax.lax.axis_size(axis_name))
    index = share * jax.lax.axis_index(axis_name) + jnp.arange(share)
    return jax.tree.map(lambda a: a[jnp.minimum(index, count - 1)], params), index < count
