"""The transformer neural process."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.base.interface import example_row
from pacjax.base.likelihoods import Likelihood, gaussian
from pacjax.base.point_estimate import require_shared_head
from pacjax.core.config import recorded
from pacjax.core.learner import MetaLearner, PyTree, Shared, Terms
from pacjax.core.predictions import Prediction, Regression
from pacjax.data import Data, Scaling, Summary, Task
from pacjax.data.checks import require_count
from pacjax.data.naming import stored_as
from pacjax.meta.recipes import mean_of, recipe
from pacjax.networks import MLP, as_network
from pacjax.networks.adapter import AnyNetwork
from pacjax.networks.mlp import dense
from pacjax.networks.set_attention import attend_to, init_layers, remember


class _Base(NamedTuple):
    init: PyTree
    scaling: PyTree
    predict: PyTree
    needs: PyTree


@stored_as("neural_process")
@recorded
def neural_process(
    network: AnyNetwork = MLP((32,), activation="gelu"),
    likelihood: Likelihood = gaussian(),
    *,
    width: int = 32,
    num_layers: int = 2,
    num_heads: int = 4,
    standardize: bool = True,
) -> MetaLearner:
    """A transformer that reads a context and predicts each new row (TNP-D; Nguyen & Grover, 2022).

    Context rows attend to each other, and a new row to them alone. Training scores the rest of
    each task after a context of random size, so it needs many tasks: thousands, or a stream.

    Args:
        network: Embeds a row's inputs. If it leaves its width open, that is `width`.
        likelihood: `gaussian()` for numbers, with a predicted noise, or `cross_entropy()`.
        width, num_layers, num_heads: Of the transformer.
        standardize: See `pacjax.base.point`.

    Returns:
        A `MetaLearner`, whose posterior is every layer's keys and values of the context.

    >>> learner = pacjax.neural_process(likelihood=pacjax.base.cross_entropy())
    """
    require_count(width=width, num_layers=num_layers, num_heads=num_heads)
    require_shared_head(likelihood, "neural_process")
    if width % num_heads:
        raise ValueError(f"width={width} is not a multiple of num_heads={num_heads}. Change one.")
    model, numeric = as_network(network), likelihood.numeric
    inputs = standardize and not model.raw_inputs

    def init(key: jax.Array, summary: Summary) -> PyTree:
        x, outputs = example_row(summary, inputs), likelihood.num_outputs(summary)
        embedding_key, key = jax.random.split(key)
        weights = model.init(embedding_key, x, width)
        features = jax.eval_shape(model.apply, weights, x).shape[-1]
        sizes = features, outputs, width, outputs * (1 + numeric)
        return {"embedding": weights, **init_layers(key, *sizes, num_layers)}

    def adapt(key: jax.Array, particle: Shared, data: Data) -> PyTree:
        params = particle.params
        y = data.y if numeric else jax.nn.one_hot(data.y, len(params["head"]["bias"]))
        return remember(params, model.apply(params["embedding"], data.x), y, data.real, num_heads)

    def predict(params: PyTree, memory: PyTree, x: jax.Array) -> Prediction:
        states = attend_to(params, memory, model.apply(params["embedding"], x), num_heads)
        outputs = dense(params["head"], states)
        if not numeric:
            return likelihood.predict({}, outputs)
        means, spreads = jnp.split(outputs[..., None], 2, axis=1)
        return Regression(means, 1e-3 + jax.nn.softplus(spreads))

    def task_terms(key: jax.Array, particle: Shared, local: None, task: Task) -> Terms:
        size_key, order_key = jax.random.split(key)
        data = task.data
        # Small contexts are drawn more often, as they differ more. Padding does not alter a draw.
        size = (data.size + (task.query is not None)) * jax.random.uniform(size_key) ** 1.5 // 1
        scores = jax.random.uniform(order_key, data.real.shape)[jnp.cumsum(data.real) - 1]
        ranks = jnp.sum(data.real & (scores < scores[:, None]), axis=1)
        context = data._replace(mask=data.real & (ranks < size))
        query = task.query or data._replace(mask=data.real & ~context.mask)
        prediction = predict(particle.params, adapt(key, particle, context), query.x)
        log_probs = prediction.log_prob(query.y).reshape(len(query.y), -1)
        return {"query_loss": -query.average(log_probs.sum(axis=1))}

    scaling = functools.partial(Scaling.from_summary, inputs=inputs, targets=numeric)
    base = _Base(init, scaling, predict, model.needs)
    return recipe(base, task_terms=task_terms, objective=mean_of("query_loss"), adapt=adapt)
