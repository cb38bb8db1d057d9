"""Meta-learners that learn where gradient descent should start, or what it should stay near."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.lax import stop_gradient

from pacjax.base.interface import conditioned, require_base
from pacjax.base.point_estimate import PointLearner
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.data import Data, Task, split_task
from pacjax.data.checks import require_count
from pacjax.data.naming import stored_as
from pacjax.inference import as_minimizer, minimize
from pacjax.inference import lbfgs as lbfgs
from pacjax.inference.inner_loop import OptimizerOfRate, require_optimizer_of_rate
from pacjax.inference.surrogates import gradient_only, only
from pacjax.meta.recipes import mean_of, positive, recipe

# (key, particle, data) -> the task's own weights
Adapt = Callable[[jax.Array, Shared, Data], PyTree]


@stored_as("maml")
@recorded
def maml(
    base: PointLearner,
    *,
    support_size: int | None = None,
    score_support: bool = False,
    first_order: bool = False,
    inner_steps: int = 3,
    inner_rate: float = 0.03,
    inner_optimizer: OptimizerOfRate = optax.sgd,
    new_task_steps: int | None = None,
    remat: bool = False,
) -> MetaLearner:
    """MAML (Finn et al., 2017): the query loss after a few gradient steps on the support set.

    Args:
        base: A network, from `pacjax.base.point`. With `adapted="head"` this is ANIL.
        support_size: The rows of a task to adapt on in training, by default half. The rest, at
            least one, are its query. Tasks that come with a query use their own split.
        score_support: Score all of a task's rows, support included, as Ding et al. (2021) do.
        first_order: Treat the steps as constant, so that memory does not grow with them.
        inner_steps, inner_rate: The steps of the inner loop, and their learning rate. No steps
            make sense with `class_means` alone, and give a prototypical network.
        inner_optimizer: A function from that rate to an optax optimiser.
        new_task_steps: The steps on a new task, by default `inner_steps`.
        remat: Recompute each step's activations in the backward pass, to save memory.

    Returns:
        A `MetaLearner`, whose posterior is one network's weights for the task.

    >>> learner = pacjax.maml(pacjax.base.point(adapted="head"), inner_steps=5)
    """
    require_base(base, PointLearner, "MAML", "point")
    require_count(support_size=support_size)
    fewest = 1 if base.condition is None else 0
    require_count(fewest, inner_steps=inner_steps, new_task_steps=new_task_steps)
    new_task_steps = inner_steps if new_task_steps is None else new_task_steps
    descend = _descent(base, inner_optimizer, inner_steps, remat=remat, unroll=not remat)

    def descend_first_order(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        found = descend(key, stop_gradient(particle), data)
        return optax.tree.add(found, gradient_only(base.start(particle.params)))

    inner = descend_first_order if first_order else descend
    return recipe(
        base,
        task_terms=_query_terms(base, inner, support_size, score_support),
        objective=mean_of("query_loss"),
        adapt=_descent(base, inner_optimizer, new_task_steps, remat=remat),
        hyper=positive(inner_rate=inner_rate),
    )


@stored_as("implicit_maml")
@recorded
def implicit_maml(
    base: PointLearner,
    *,
    support_size: int | None = None,
    score_support: bool = False,
    strength: float = 10.0,
    inner_steps: int = 10,
    inner_rate: float = 1.0,
    inner_optimizer: OptimizerOfRate = lbfgs,
    solver_steps: int = 5,
) -> MetaLearner:
    """Implicit MAML (Rajeswaran et al., 2019), whose memory does not grow with `inner_steps`.

    A task's weights q minimise L(q, support) + strength |q - p|^2 / 2, and the gradient in p is
    (I + Hessian of L / strength)^-1 times that of the query loss at q. It is exact as far as the
    inner loop converges. The other arguments are those of `maml`.

    Args:
        strength: The pull towards p, which is 1 / (alpha sigma^2) in Ding et al.'s terms.
        solver_steps: The steps of conjugate gradients that apply the inverse.

    Returns:
        A `MetaLearner`, whose posterior is one network's weights for the task.

    >>> learner = pacjax.implicit_maml(pacjax.base.point(), strength=2.0)
    """
    require_base(base, PointLearner, "Implicit MAML", "point")
    require_count(support_size=support_size)
    adapt = _proximal(base, inner_optimizer, inner_steps, solver_steps)
    return recipe(
        base,
        task_terms=_query_terms(base, adapt, support_size, score_support),
        objective=mean_of("query_loss"),
        adapt=adapt,
        hyper=positive(inner_rate=inner_rate, strength=strength),
    )


@stored_as("reptile")
@recorded
def reptile(
    base: PointLearner,
    *,
    inner_steps: int = 10,
    inner_rate: float = 0.03,
    inner_optimizer: OptimizerOfRate = optax.sgd,
) -> MetaLearner:
    """Reptile (Nichol et al., 2018): move the start p towards each task's weights q.

    q comes from all of the task's rows, and the gradient is p - q. See `maml` for the arguments.

    Returns:
        A `MetaLearner`, whose posterior is one network's weights for the task.

    >>> learner = pacjax.reptile(pacjax.base.point(), inner_steps=5)
    """
    require_base(base, PointLearner, "Reptile", "point")
    require_count(inner_steps=inner_steps)
    adapt = _descent(base, inner_optimizer, inner_steps)
    return _pulled_towards_tasks(base, adapt, positive(inner_rate=inner_rate))


@stored_as("proximal_reptile")
@recorded
def proximal_reptile(
    base: PointLearner,
    *,
    strength: float = 10.0,
    inner_steps: int = 10,
    inner_rate: float = 1.0,
    inner_optimizer: OptimizerOfRate = lbfgs,
) -> MetaLearner:
    """Reptile as Ding et al. (2021) derive it: PACOH with point masses for posteriors.

    A task's weights q minimise L(q, task) + strength |q - p|^2 / 2, and the gradient of that
    minimum is strength (p - q). See `implicit_maml` for the arguments.

    Returns:
        A `MetaLearner`, whose posterior is one network's weights for the task.

    >>> learner = pacjax.proximal_reptile(pacjax.base.point(), strength=2.0)
    """
    require_base(base, PointLearner, "Proximal Reptile", "point")
    adapt = _proximal(base, inner_optimizer, inner_steps, solver_steps=inner_steps)
    return _pulled_towards_tasks(base, adapt, positive(inner_rate=inner_rate, strength=strength))


@stored_as("pretraining")
@recorded
def pretraining(
    base: PointLearner,
    *,
    inner_steps: int = 10,
    inner_rate: float = 0.03,
    inner_optimizer: OptimizerOfRate = optax.sgd,
) -> MetaLearner:
    """Multi-task pretraining: fit one network to all tasks, and fine-tune it on a new one.

    See `maml` for the arguments, which set the fine-tuning.

    Returns:
        A `MetaLearner`, whose posterior is one network's weights for the task.

    >>> learner = pacjax.pretraining(pacjax.base.point(), inner_steps=20)
    """
    require_base(base, PointLearner, "Pretraining", "point")
    require_count(inner_steps=inner_steps)
    adapt = _descent(base, inner_optimizer, inner_steps)

    def loss(key: jax.Array, particle: Shared, rows: Data) -> jax.Array:
        return base.loss(only(particle.params, "weights"), base.start(particle.params), rows)

    return _on_whole_tasks(base, loss, adapt, positive(inner_rate=inner_rate))


def _descent(base: PointLearner, optimizer: OptimizerOfRate, num_steps: int, **how: bool) -> Adapt:
    require_optimizer_of_rate(optimizer)
    if num_steps == 0:
        return lambda key, particle, data: base.start(particle.params)

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        start, loss = base.start(particle.params), base.loss_on(particle.params, data)
        inner = optimizer(particle.frozen["inner_rate"])
        return minimize(key, lambda key, w: loss(w), start, inner, num_steps, **how)

    return adapt


def _proximal(
    base: PointLearner, optimizer: OptimizerOfRate, num_steps: int, solver_steps: int
) -> Adapt:
    require_count(inner_steps=num_steps, solver_steps=solver_steps)
    require_optimizer_of_rate(optimizer)

    def problem(particle: Shared, data: Data) -> tuple[PyTree, jax.Array, PyTree]:
        # As one vector, since L-BFGS and conjugate gradients make many small passes over it.
        start, unflatten = ravel_pytree(base.start(particle.params))
        loss, strength = base.loss_on(particle.params, data), particle.frozen["strength"]

        def objective(flat: jax.Array) -> jax.Array:
            return loss(unflatten(flat)) + strength * _half_squared_distance(flat, start)

        return objective, start, unflatten

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        fixed, rows = stop_gradient((particle, data))
        objective, start, unflatten = problem(fixed, rows)
        inner = optimizer(fixed.frozen["inner_rate"])
        found = minimize(key, lambda key, flat: objective(flat), start, inner, num_steps)
        return unflatten(as_minimizer(problem(particle, data)[0], found, solver_steps))

    return adapt


def _query_terms(
    base: PointLearner, adapt: Adapt, support_size: int | None, score_support: bool
) -> Callable[[jax.Array, Shared, None, Task], Terms]:
    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        split_key, key = jax.random.split(key)
        support, query = split_task(split_key, task, support_size, min_query=int(not score_support))
        particle = particle._replace(params=conditioned(base, particle.params, support))
        scored = task.rows if score_support else query
        return {"query_loss": base.loss(particle.params, adapt(key, particle, support), scored)}

    return task_terms


def _pulled_towards_tasks(base: PointLearner, adapt: Adapt, hyper: dict[str, float]) -> MetaLearner:
    def loss(key: jax.Array, particle: Shared, rows: Data) -> jax.Array:
        found = adapt(key, stop_gradient(particle), rows)
        pull = _half_squared_distance(base.start(particle.params), found)
        # The loss at `found` has a gradient only for weights that do not adapt.
        fit = base.loss(only(particle.params, "weights"), found, rows)
        return fit + particle.frozen.get("strength", 1) * pull

    return _on_whole_tasks(base, loss, adapt, hyper)


def _on_whole_tasks(
    base: PointLearner,
    loss: Callable[[jax.Array, Shared, Data], jax.Array],
    adapt: Adapt,
    hyper: dict[str, float],
) -> MetaLearner:
    """A learner with no query set.

    Its own residuals would make intervals too narrow. So the likelihood's noise, if it has one, is
    fitted on half of each task after adapting to the other half, by a term of value zero.
    """

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        particle = particle._replace(params=conditioned(base, particle.params, task.rows))
        value = loss(key, particle, task.rows)
        if jax.tree.leaves(particle.params["likelihood"]):
            support, query = split_task(key, task)
            found = adapt(key, stop_gradient(particle), support)
            misfit = base.loss(only(particle.params, "likelihood"), found, query)
            value += gradient_only(misfit)
        return {"loss": value}

    return recipe(base, task_terms=task_terms, objective=mean_of("loss"), adapt=adapt, hyper=hyper)


def _half_squared_distance(a: PyTree, b: PyTree) -> jax.Array:
    return jnp.asarray(optax.tree.norm(optax.tree.sub(a, b), squared=True)) / 2
