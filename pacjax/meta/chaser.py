"""Bayesian MAML."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from pacjax.base.interface import conditioned, require_base
from pacjax.base.particles import mixture
from pacjax.base.point_estimate import PointLearner
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.data import Data, Summary, Task, split_task
from pacjax.data.checks import require_count, require_positive
from pacjax.data.naming import stored_as
from pacjax.inference import transport
from pacjax.inference.inner_loop import OptimizerOfRate, require_optimizer_of_rate
from pacjax.inference.surrogates import gradient_only, only
from pacjax.meta.recipes import mean_of, positive, recipe
from pacjax.networks.masks import merge
from pacjax.networks.noise import normal_like


class _Ensemble(NamedTuple):
    """A base learner whose `params["starts"]` stacks several starting points."""

    init: PyTree
    scaling: PyTree
    predict: PyTree
    sample: PyTree
    condition: PyTree
    needs: PyTree


@stored_as("bmaml")
@recorded
def bmaml(
    base: PointLearner,
    *,
    num_particles: int = 5,
    spread: float = 0.05,
    support_size: int | None = None,
    temperature: float = 100.0,
    prior_std: float = 3.0,
    inner_steps: int = 3,
    leader_steps: int = 1,
    inner_rate: float = 0.1,
    inner_optimizer: OptimizerOfRate = optax.sgd,
    new_task_steps: int | None = None,
    remat: bool = False,
) -> MetaLearner:
    """BMAML (Yoon et al., 2018): learn where an ensemble's SVGD should start.

    The chaser takes `inner_steps` steps of SVGD on the support set's posterior, and the leader
    goes on for `leader_steps` on the whole task's. The loss is their squared distance, with the
    leader held constant. The other arguments are those of `maml`.

    Args:
        num_particles: The networks of the ensemble, whose predictions are mixed equally.
        spread: The deviation of the noise by which they differ at the start.
        temperature, prior_std: The posterior of m rows is N(0, prior_std^2 I) exp(-beta L), with
            beta = temperature * m. Directions are divided by beta, so one rate suits any size.

    Returns:
        A `MetaLearner`, whose posterior is `num_particles` networks for the task.

    >>> learner = pacjax.bmaml(pacjax.base.point(), num_particles=5)
    """
    require_base(base, PointLearner, "BMAML", "point")
    require_count(num_particles=num_particles, support_size=support_size)
    require_count(inner_steps=inner_steps, leader_steps=leader_steps, new_task_steps=new_task_steps)
    require_positive(spread=spread)
    require_optimizer_of_rate(inner_optimizer)

    def init(key: jax.Array, summary: Summary) -> PyTree:
        key, noise_key = jax.random.split(key)
        params = base.init(key, summary)
        # SVGD shares gradients between networks, which helps only if their units correspond.
        start = base.start(params)
        starts = optax.tree.add_scale(
            start, spread, normal_like(noise_key, start, (num_particles,))
        )
        # All networks share the weights that do not adapt. For the others, `starts` takes over.
        return {**params, "starts": starts}

    def condition(params: PyTree, support: Data) -> PyTree:
        """Every network's head starts near the class means of the ensemble's average."""
        average = jax.tree.map(lambda leaf: leaf.mean(axis=0), params["starts"])
        weights = merge(average, params["weights"])
        params = conditioned(base, {**params, "weights": weights}, support)
        head = base.start(params)["head"]
        if jax.tree.leaves(head):
            noise = normal_like(jax.random.key(0), head, (num_particles,))
            head = jax.tree.map(lambda h, e: h + spread * (e - e.mean(axis=0)), head, noise)
        return {**params, "starts": {**params["starts"], "head": head}}

    ensemble = _Ensemble(
        init, base.scaling, *mixture(base.predict), base.condition and condition, base.needs
    )

    def move(particle: Shared, start: PyTree, data: Data, num_steps: int) -> PyTree:
        hyper, loss = particle.frozen, base.loss_on(particle.params, data)
        beta = hyper["temperature"] * jnp.maximum(data.size, 1)

        def energy(weights: PyTree) -> jax.Array:
            norm = optax.tree.norm(weights, squared=True)
            return beta * loss(weights) + norm / (2 * hyper["prior_std"] ** 2)

        optimizer = optax.chain(optax.scale(1 / beta), inner_optimizer(hyper["inner_rate"]))
        return transport(energy, start, optimizer, num_steps, remat=remat)

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        support, query = split_task(key, task, support_size)
        particle = particle._replace(params=conditioned(ensemble, particle.params, support))
        network = particle._replace(params=only(particle.params, "weights", "starts"))
        chaser = move(network, network.params["starts"], support, inner_steps)
        leader = move(stop_gradient(particle), stop_gradient(chaser), task.rows, leader_steps)
        distance = optax.tree.norm(optax.tree.sub(chaser, leader), squared=True)
        # Of value zero: it fits the likelihood's noise, if there is one, on the query set.
        query_loss = base.loss_on(only(particle.params, "likelihood"), query)
        misfit = jax.vmap(query_loss)(stop_gradient(chaser)).mean()
        return {"distance": distance + gradient_only(misfit), "query_loss": misfit}

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        return move(particle, particle.params["starts"], data, new_task_steps or inner_steps)

    return recipe(
        ensemble,
        task_terms=task_terms,
        objective=mean_of("distance"),
        adapt=adapt,
        hyper=positive(temperature=temperature, prior_std=prior_std, inner_rate=inner_rate),
    )
