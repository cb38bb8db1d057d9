"""Networks whose Gibbs posterior is approximated by particles, under a Gaussian prior.

Particles have infinite KL from the prior, so these learners offer no `kl`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from pacjax.base.interface import GibbsLearner, conditioned
from pacjax.base.likelihoods import Likelihood, gaussian
from pacjax.base.point_estimate import point, require_shared_head
from pacjax.core.config import recorded
from pacjax.core.learner import PyTree, Terms
from pacjax.core.predictions import Prediction
from pacjax.data import Data, Summary, Task, split_task
from pacjax.data.checks import require_count, require_positive
from pacjax.data.naming import stored_as
from pacjax.inference import effective_sample_size, log_partition_estimate, transport
from pacjax.inference.inner_loop import OptimizerOfRate, require_optimizer_of_rate
from pacjax.inference.proposal import laplace_proposal
from pacjax.inference.surrogates import gradient_only, only
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork
from pacjax.networks.masks import Mask
from pacjax.networks.noise import mirrored, normal_like

Predict = Callable[[PyTree, PyTree, jax.Array], Prediction]


@stored_as("bnn")
@recorded
def bnn(
    network: AnyNetwork = MLP((32, 32, 32, 32), activation="relu"),
    likelihood: Likelihood = gaussian(),
    *,
    standardize: bool = True,
    prior_std: float = 0.05,
    num_prior_draws: int = 10,
    num_draws: int = 5,
    inner_steps: int = 100,
    inner_rate: float = 0.03,
    inner_optimizer: OptimizerOfRate = optax.adam,
    proposal_rank: int = 0,
) -> GibbsLearner:
    """A Bayesian network with a learned diagonal Gaussian prior, for PACOH-NN and GOHP-NN.

    The prior covers the weights and the likelihood's noise. ln Z is estimated from draws of the
    prior, and is too low on average. A new task moves networks drawn from the prior by SVGD, and
    predicts with their mixture (Guan & Lu, 2022, Algorithms 2 and 3).

    Args:
        network, likelihood, standardize: See `point`.
        prior_std: Where the prior's deviations start, and where the hyper-prior pulls them.
        num_prior_draws: The draws behind ln Z, in mirrored pairs. The history's
            `effective_samples` says how many of them count.
        num_draws: The networks of a new task, for each prior.
        inner_steps, inner_rate, inner_optimizer: A new task's SVGD. It runs on one vector for
            each network, in units of the prior's deviations, and its rate decays to zero.
        proposal_rank: If above zero, the draws behind ln Z come from a proposal fitted to each
            task, and are reweighted. It is the posterior of the linearised network in this many
            directions, and the prior in the others. Z stays unbiased, and more draws count.

    Returns:
        A `GibbsLearner`, for `pacoh` or `gohp`. Its posterior stacks `num_draws` sets of weights.

    >>> learner = pacjax.pacoh(pacjax.base.bnn(pacjax.networks.MLP((32, 32)), prior_std=0.1))
    """
    require_count(0, proposal_rank=proposal_rank)
    require_count(num_prior_draws=num_prior_draws, num_draws=num_draws)
    require_count(inner_steps=inner_steps)
    require_positive(prior_std=prior_std, inner_rate=inner_rate)
    require_optimizer_of_rate(inner_optimizer)
    require_shared_head(likelihood, "bnn")
    model = as_network(network)
    single = point(model, likelihood, standardize=standardize)

    def init(key: jax.Array, summary: Summary) -> PyTree:
        mean = single.init(key, summary)
        return {"mean": mean, "log_std_factor": optax.tree.zeros_like(mean)}

    def hypothesis(params: PyTree, noise: jax.Array) -> PyTree:
        # As one vector, since each operation on each array is compiled and called on its own.
        mean, unflatten = ravel_pytree(params["mean"])
        std = prior_std * jnp.exp(ravel_pytree(params["log_std_factor"])[0])
        return unflatten(mean + std * noise)

    def loss(params: PyTree, noise: jax.Array, data: Data) -> jax.Array:
        drawn = hypothesis(params, noise)
        return single.loss(drawn, drawn["weights"], data)

    def prior_losses(key: jax.Array, params: PyTree, data: Data) -> jax.Array:
        noise = mirrored(key, params["mean"], num_prior_draws)
        return jax.vmap(loss, (None, 0, None))(params, noise, data)

    def proposed_losses(key: jax.Array, params: PyTree, data: Data, beta: jax.Array) -> jax.Array:
        """The losses of draws from the proposal, less ln(prior / proposal) / beta."""
        fixed, weight = jax.lax.stop_gradient((params, beta))
        noise = mirrored(key, params["mean"], num_prior_draws)

        def outputs(noise: jax.Array) -> jax.Array:
            return model.apply(hypothesis(fixed, noise)["weights"], data.x)

        centre, shift = jax.linearize(outputs, jnp.zeros_like(noise[0]))

        def misfit(noise: jax.Array) -> jax.Array:
            losses = likelihood.loss(fixed["mean"]["likelihood"], centre + shift(noise), data.y)
            return weight * data.average(losses)

        noise, log_ratio = laplace_proposal(misfit, noise, proposal_rank)
        return jax.vmap(loss, (None, 0, None))(params, noise, data) - log_ratio / beta

    def log_partition(
        key: jax.Array, params: PyTree, data: Data, temperature: jax.Array
    ) -> tuple[jax.Array, Terms]:
        beta = temperature * data.size
        if proposal_rank:
            losses = proposed_losses(key, params, data, beta)
        else:
            losses = prior_losses(key, params, data)
        diagnostics = {"effective_samples": effective_sample_size(losses, beta)}
        return log_partition_estimate(losses, beta), diagnostics

    def support_objective(
        key: jax.Array,
        params: PyTree,
        support: Data,
        data: Data,
        support_temperature: jax.Array,
        temperature: jax.Array,
    ) -> jax.Array:
        # Q is the draws of the prior, reweighted by their loss on the support set.
        alpha, beta = support_temperature * support.size, temperature * data.size
        log_q = jax.nn.log_softmax(-alpha * prior_losses(key, params, support))
        log_ratio = log_q + jnp.log(num_prior_draws)
        return jnp.sum(jnp.exp(log_q) * (prior_losses(key, params, data) + log_ratio / beta))

    def adapt(key: jax.Array, params: PyTree, data: Data, temperature: jax.Array) -> PyTree:
        def energy(noise: jax.Array) -> jax.Array:
            misfit = temperature * data.size * loss(params, noise, data)
            return misfit + jnp.sum(noise**2) / 2

        start = mirrored(key, params["mean"], num_draws)
        optimizer = inner_optimizer(optax.cosine_decay_schedule(inner_rate, inner_steps))
        # With no rows the draws are already right, and in high dimension SVGD would shrink them.
        moved = jax.lax.cond(
            data.size > 0, lambda: transport(energy, start, optimizer, inner_steps), lambda: start
        )
        return jax.vmap(hypothesis, (None, 0))(params, moved)

    predict, sample = mixture(lambda params, one, x: single.predict(one, one["weights"], x))
    return GibbsLearner(
        init,
        single.scaling,
        predict,
        adapt,
        log_partition,
        support_objective,
        sample,
        minibatches=True,
        needs=single.needs,
    )


@stored_as("first_order")
@recorded
def first_order(
    network: AnyNetwork = MLP(),
    likelihood: Likelihood = gaussian(),
    *,
    adapted: Mask = None,
    standardize: bool = True,
    prior_std: float = 0.1,
    num_draws: int = 1,
    inner_steps: int = 10,
    inner_rate: float = 0.03,
    inner_optimizer: OptimizerOfRate = optax.adagrad,
    new_task_steps: int | None = None,
) -> GibbsLearner:
    """A network with the prior N(p, prior_std^2 I), for Ding et al.'s (2021) PACOH and PACMAML.

    Offsets u and v from p approximate the Gibbs posteriors of the support set S' (at alpha) and of
    the whole task S (at beta). Nothing is differentiated through their inner loops, so memory
    does not grow with `inner_steps`. Holding them constant, the gradient in p is that of

        PACOH     L(p + v, S)
        PACMAML   L(p + u, S) + (alpha / beta) (L(p + v, S') - L(p + u, S'))

    averaged over samples. These surrogates, not ln Z and W2, are what the history shows. The first
    has the gradient of W1 if the samples are exact; the second is biased even then.

    A few samples cannot tell what a task's rows leave uncertain. So the likelihood's noise is
    fitted apart, on rows that were not adapted on: those outside S', or else a random half.

    With `class_means`, the head of p comes from S' for PACMAML, and from S for PACOH.

    Args:
        network, likelihood, adapted, standardize: See `point`.
        num_draws: One gives the posterior's mode. More start from the prior and move by SVGD.
        inner_steps, inner_rate, inner_optimizer: The descent on
            beta L + |v|^2 / (2 prior_std^2). With `optax.sgd` the rate must be below
            2 / (1 / prior_std^2 + beta * curvature), which falls with the task's size.
        new_task_steps: The steps on a new task, by default `inner_steps`.

    Returns:
        A `GibbsLearner`, for `pacoh`, `gohp` or `pacmaml`. Its posterior stacks `num_draws` sets of
        weights.

    >>> learner = pacjax.pacmaml(pacjax.base.first_order(adapted="head", inner_steps=5))
    """
    require_count(num_draws=num_draws, inner_steps=inner_steps, new_task_steps=new_task_steps)
    require_positive(prior_std=prior_std, inner_rate=inner_rate)
    require_optimizer_of_rate(inner_optimizer)
    single = point(network, likelihood, adapted=adapted, standardize=standardize)

    def draw(key: jax.Array, params: PyTree, data: Data, beta: jax.Array, steps: int) -> PyTree:
        centre, loss = single.start(params), single.loss_on(params, data)

        def energy(weights: PyTree) -> jax.Array:
            distance = optax.tree.norm(optax.tree.sub(weights, centre), squared=True)
            return beta * loss(weights) + distance / (2 * prior_std**2)

        start = jax.tree.map(lambda p: p[None], centre)
        if num_draws > 1:
            start = optax.tree.add_scale(start, prior_std, normal_like(key, centre, (num_draws,)))
        return transport(energy, start, inner_optimizer(inner_rate), steps)

    def samples(key: jax.Array, params: PyTree, data: Data, temperature: jax.Array) -> PyTree:
        fixed, temperature = jax.lax.stop_gradient((params, temperature))
        return draw(key, fixed, data, temperature * data.size, inner_steps)

    def risk(params: PyTree, weights: PyTree, data: Data) -> jax.Array:
        """The mean loss of samples that move with p."""
        params = only(params, "weights")
        moving = optax.tree.add(weights, gradient_only(single.start(params)))
        return jax.vmap(single.loss_on(params, data))(moving).mean()

    def misfit(params: PyTree, weights: PyTree, data: Data) -> jax.Array:
        """The same, with a gradient for the likelihood's noise alone."""
        return jax.vmap(single.loss_on(only(params, "likelihood"), data))(weights).mean()

    def unseen_misfit(key: jax.Array, params: PyTree, data: Data, heat: jax.Array) -> jax.Array:
        """`misfit` on half of the rows, after adapting to the others."""
        key, split_key = jax.random.split(key)
        half, rest = split_task(split_key, Task(data))
        return misfit(params, samples(key, params, half, heat), rest)

    def log_partition(
        key: jax.Array, params: PyTree, data: Data, temperature: jax.Array
    ) -> tuple[jax.Array, Terms]:
        params = conditioned(single, params, data)
        value = risk(params, samples(jax.random.split(key)[0], params, data, temperature), data)
        if jax.tree.leaves(params["likelihood"]):
            value += gradient_only(unseen_misfit(key, params, data, temperature))
        return -temperature * data.size * value, {}

    def support_objective(
        key: jax.Array,
        params: PyTree,
        support: Data,
        data: Data,
        support_temperature: jax.Array,
        temperature: jax.Array,
    ) -> jax.Array:
        params = conditioned(single, params, support)
        # One key for both, so that the noise of the samples cancels in the difference.
        u = samples(key, params, support, support_temperature)
        v = samples(key, params, data, temperature)
        ratio = support_temperature * support.size / (temperature * data.size)
        correction = risk(params, v, support) - risk(params, u, support)
        value = risk(params, u, data) + ratio * correction
        if jax.tree.leaves(params["likelihood"]):
            share = support.size / data.size
            outside = misfit(params, u, data) - share * misfit(params, u, support)
            halved = unseen_misfit(key, params, support, support_temperature)
            value += gradient_only(jnp.where(share < 1, outside, halved))
        return value

    def adapt(key: jax.Array, params: PyTree, data: Data, temperature: jax.Array) -> PyTree:
        return draw(key, params, data, temperature * data.size, new_task_steps or inner_steps)

    predict, sample = mixture(single.predict)
    return GibbsLearner(
        single.init,
        single.scaling,
        predict,
        adapt,
        log_partition,
        support_objective,
        sample,
        minibatches=True,
        condition=single.condition,
        needs=single.needs,
    )


def mixture(predict_one: Predict) -> tuple[Predict, Callable[..., Prediction]]:
    """`predict` and `sample` for a posterior that is equally likely hypotheses, stacked."""

    def predict(params: PyTree, stacked: PyTree, x: jax.Array) -> Prediction:
        return jax.vmap(predict_one, (None, 0, None))(params, stacked, x).pooled()

    def sample(key: jax.Array, params: PyTree, stacked: PyTree, x: jax.Array) -> Prediction:
        chosen = jax.random.randint(key, (), 0, len(jax.tree.leaves(stacked)[0]))
        return predict_one(params, jax.tree.map(lambda leaf: leaf[chosen], stacked), x)

    return predict, sample
