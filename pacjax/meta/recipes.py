"""From the mathematics of one task and one particle to a whole `MetaLearner`."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from pacjax.base.interface import BaseLearner, conditioned
from pacjax.core.learner import NETWORK_STATE, MetaLearner, PyTree, Shared, Terms, task_mean
from pacjax.core.needs import Needs, supply, supply_task
from pacjax.core.predictions import Classification, Prediction
from pacjax.core.widths import WIDTHS, widened
from pacjax.data import Data, Scaling, Summary, Task
from pacjax.data.checks import require_count, require_finite, require_positive
from pacjax.data.inputs import AnyInputs, map_inputs
from pacjax.data.task import AnyArray
from pacjax.inference import svgd
from pacjax.inference.functions import Joint
from pacjax.xla import map_leading

Objective = Callable[[Shared, Terms, jax.Array, Summary], jax.Array]


class Posterior(NamedTuple):
    """Every particle's prior and base posterior, with the scaling: all that `predict` needs."""

    params: PyTree
    adapted: PyTree
    scaling: Scaling
    network: PyTree = None
    widths: jax.Array | None = None

    def inputs(self, x: AnyInputs) -> AnyInputs:
        """New rows, as the base learner takes them."""
        return supply(self.scaling.inputs(x), self.network)


def mean_of(name: str) -> Objective:
    """The objective that averages one term over tasks.

    Returns:
        An `objective` for `recipe`: the scalar mean of `terms[name]`, `[tasks]`, over real tasks.

    >>> terms, weights = {"loss": np.array([1.0, 3.0, 9.0])}, np.array([1.0, 1.0, 0.0])
    >>> float(pacjax.mean_of("loss")(None, terms, weights, None))
    2.0
    """
    return lambda particle, terms, weights, summary: task_mean(terms[name], weights)


def recipe(
    base: BaseLearner,
    *,
    task_terms: Callable[[jax.Array, Shared, PyTree, Task], Terms],
    objective: Objective,
    adapt: Callable[[jax.Array, Shared, Data], PyTree],
    hyper: Mapping[str, AnyArray] | None = None,
    init_local: Callable[[PyTree], PyTree] | None = None,
    num_particles: int = 1,
) -> MetaLearner:
    """Assemble a meta-learner, adding particles, standardisation and checks on new rows.

    The functions passed in see one particle and standard rows (see `Scaling.rows`).

    Args:
        base: Initialises the parameters and predicts. Any `sample`, `kl` and `joint` carry over,
            as does `sample_rows` for one particle. If it has a `condition`, `adapt` gets the
            conditioned particle, and `task_terms` must apply it to the support set that it chooses.
        task_terms, objective: See `MetaLearner`.
        adapt: `(key, particle, data) ->` the posterior that `base.predict` takes.
        hyper: Continuous hyper-parameters. Read them as `particle.frozen[name]`, so that changing
            one needs no new compilation.
        init_local: `(params) ->` the state that each training task starts with.
        num_particles: Several particles are moved by SVGD, for which `objective` must be minus a
            log density. Their predictions are mixed equally.

    Returns:
        A `MetaLearner`, whose `shared.params` have a leading axis of `num_particles`.

    >>> point = pacjax.base.point()
    >>> def adapt(key, particle, data):  # Every task keeps the shared weights.
    ...     return point.start(particle.params)
    >>> def terms(key, particle, local, task):
    ...     return {"loss": point.loss(particle.params, adapt(key, particle, task.data), task.data)}
    >>> mean = pacjax.mean_of("loss")
    >>> pooled = pacjax.recipe(point, task_terms=terms, objective=mean, adapt=adapt)
    """
    require_count(num_particles=num_particles)
    needs: Needs | None = getattr(base, "needs", None)

    def init(key: jax.Array, summary: Summary) -> tuple[Shared, PyTree]:
        params = jax.vmap(lambda key: base.init(key, summary))(jax.random.split(key, num_particles))
        frozen: PyTree = {name: jnp.array(value, float) for name, value in (hyper or {}).items()}
        if needs is not None:
            frozen[NETWORK_STATE] = jax.tree.map(jnp.asarray, needs.state)
        shared = Shared(params, {**frozen, "scaling": base.scaling(summary)})
        if init_local is None:
            return shared, None
        start = init_local(jax.tree.map(lambda leaf: leaf[0], params))
        return shared, jax.tree.map(lambda a: jax.lax.broadcast(a, [summary.num_tasks]), start)

    def scaled_terms(key: jax.Array, particle: Shared, local: PyTree, task: Task) -> Terms:
        task = particle.frozen["scaling"].task(task)
        if needs is not None:
            task = supply_task(task, particle.frozen[NETWORK_STATE], key if needs.dropout else None)
        return task_terms(key, particle, local, task)

    @jax.jit
    def adapt_particles(key: jax.Array, params: PyTree, frozen: PyTree, data: Data) -> Posterior:
        rows, state = frozen["scaling"].rows(data), frozen[NETWORK_STATE] if needs else None
        rows = rows._replace(x=supply(rows.x, state))
        keys = jax.random.split(key, num_particles)
        params = map_leading(lambda one: conditioned(base, one, rows), params)
        adapted = map_leading(lambda key, one: adapt(key, Shared(one, frozen), rows), keys, params)
        widths = frozen[WIDTHS].at(rows.size) if WIDTHS in frozen else None
        return Posterior(params, adapted, frozen["scaling"], state, widths)

    def checked_adapt(key: jax.Array, shared: Shared, data: Data) -> Posterior:
        if not isinstance(shared, Shared) or not isinstance(data, Data):
            raise TypeError(
                f"adapt got a {type(shared).__name__} and a {type(data).__name__}. "
                "Call it as adapt(key, state.shared, pacjax.Data(x, y))."
            )
        mask = None if data.mask is None else jnp.asarray(data.mask)
        rows = Data(_checked(data.x, "x", data.mask), _checked(data.y, "y", data.mask), mask)
        shared.frozen["scaling"].require_same_scale(rows.x)
        posterior = adapt_particles(key, shared.params, shared.frozen, rows)
        if posterior.scaling.y_mean is None:
            _require_labels(data, predict.eval_shape(posterior, rows.x))
        return posterior

    @jax.jit
    def predict(posterior: Posterior, x: jax.Array) -> Prediction:
        params, adapted, scaling, _, widths = posterior
        x = posterior.inputs(x)
        stacked = map_leading(lambda one, fitted: base.predict(one, fitted, x), params, adapted)
        pooled = stacked.pooled()
        return (pooled if widths is None else widened(pooled, widths)).unscaled(scaling)

    base_sample: PyTree = getattr(base, "sample", None)
    base_kl: PyTree = getattr(base, "kl", None)
    base_joint: PyTree = getattr(base, "joint", None)
    # Rows that shared the choice of a particle would not be independent draws.
    base_sample_rows: PyTree = getattr(base, "sample_rows", None) if num_particles == 1 else None

    def sample(draw: PyTree, key: jax.Array, posterior: Posterior, x: AnyArray) -> Prediction:
        choice_key, key = jax.random.split(key)
        chosen = jax.random.randint(choice_key, (), 0, num_particles)
        params, adapted = jax.tree.map(lambda a: a[chosen], (posterior.params, posterior.adapted))
        x = posterior.inputs(_new_rows(posterior, x))
        return draw(key, params, adapted, x).unscaled(posterior.scaling)

    def kl(posterior: Posterior) -> jax.Array:
        return jax.vmap(base_kl)(posterior.params, posterior.adapted).mean()

    @jax.jit
    def joint(posterior: Posterior, x: jax.Array) -> Joint:
        params, adapted, scaling, _, widths = posterior
        x = posterior.inputs(x)
        moments = map_leading(lambda one, fitted: base_joint(one, fitted, x), params, adapted)
        means, covariances = moments
        if widths is not None:
            means += (widths[:, None] - 1) * (means - means.mean(axis=0))
            covariances *= widths[:, None, None] ** 2
        return Joint.of(means, covariances, scaling)

    return MetaLearner(
        init,
        scaled_terms,
        objective,
        precondition=svgd() if num_particles > 1 else optax.identity(),
        adapt=checked_adapt,
        predict=lambda posterior, x: predict(posterior, _new_rows(posterior, x)),
        sample=functools.partial(sample, base_sample) if base_sample else None,
        kl=kl if base_kl else None,
        sample_rows=functools.partial(sample, base_sample_rows) if base_sample_rows else None,
        joint=(lambda posterior, x: joint(posterior, _checked(x, "x"))) if base_joint else None,
        tunable=True,
    )


def positive(**settings: float) -> dict[str, float]:
    """The settings, for `hyper`, if all of them are above zero."""
    require_positive(**settings)
    return settings


def _checked(values: AnyArray, name: str, mask: AnyArray = None) -> AnyInputs:
    require_finite(values, name, mask)
    try:
        return map_inputs(jnp.asarray, values)
    except TypeError as error:
        cure = "Read images, or encode texts, first" if name == "x" else "Number classes from 0"
        raise TypeError(f"{name} is not an array of numbers. {cure}.") from error


def _new_rows(posterior: Posterior, x: AnyInputs) -> AnyInputs:
    x = _checked(x, "x")
    posterior.scaling.require_same_scale(x)
    return x


def _require_labels(data: Data, prediction: Prediction) -> None:
    """A label that is no class would teach nothing, silently. Traced values cannot be checked."""
    is_traced = any(isinstance(values, jax.core.Tracer) for values in (data.y, data.mask))
    if is_traced or not isinstance(prediction, Classification):
        return
    y, count = np.asarray(data.y), prediction.log_probs.shape[-1]
    real = True if data.mask is None else np.asarray(data.mask, bool)
    rows = np.flatnonzero(~np.isin(y, np.arange(count)) & real)
    if len(rows):
        raise ValueError(
            f"y is {y[rows[0]]} in row {rows[0]}, but the classes are 0 to {count - 1}. Recode "
            "the labels, or build the learner with a larger num_classes."
        )
