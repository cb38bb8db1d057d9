"""What a prior achieves on new tasks."""

from typing import Any

import jax
import numpy as np

import pacjax
from experiments.mnist.methods import DELTA
from pacjax.certificates import certify_task


def score_task(
    key: jax.Array,
    learner: pacjax.MetaLearner,
    shared: pacjax.Shared,
    task: pacjax.Task,
    num_draws: int,
) -> dict[str, float]:
    """The mean network's error on the query and, for a stochastic network, its certificate."""
    assert task.query is not None
    x, y, _ = task.query
    adapt_key, certify_key, draw_key = jax.random.split(key, 3)
    posterior = learner.adapt(adapt_key, shared, task.data)
    error = float(np.mean(np.asarray(learner.predict(posterior, x).label) != y))
    if learner.sample_rows is None:
        return {"error": error}
    certificate = certify_task(
        certify_key,
        learner,
        shared,
        task.data,
        loss=pacjax.losses.zero_one(),
        delta=DELTA,
        num_draws=num_draws,
        posterior=posterior,
        assume_unseen=True,  # `tasks.new_tasks` takes other images than training does.
    )
    drawn = np.asarray(_drawn_labels(learner, draw_key, posterior, x))
    return {
        "certificate": certificate.bound,
        "error": error,
        "stochastic_error": float(np.mean(drawn != y)),
        "training_error": certificate.empirical_risk,
        "kl": certificate.details["task_kl"],
    }


@jax.jit(static_argnums=0)
def _drawn_labels(learner: Any, key: jax.Array, posterior: Any, x: jax.Array) -> jax.Array:
    return learner.sample_rows(key, posterior, x).label
