"""A new task's own certificate, from the very rows that it adapts on."""

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.bounds import kl_xi
from pacjax.certificates import checks
from pacjax.certificates.certificate import Certificate
from pacjax.certificates.hypotheses import drawn_losses, drawn_row_losses, exact_kls
from pacjax.certificates.mean_bounds import SAMPLING_SHARE, sampled_mean_bound
from pacjax.certificates.precision import host_float64
from pacjax.certificates.scoring import fresh_keys
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.data import Data, stack_tasks
from pacjax.data.checks import require_count
from pacjax.data.inputs import take_rows
from pacjax.losses import LossFunction, as_loss

_HYPOTHESES, _ROW_DRAWS = 2000, 100_000


def certify_task(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    data: Data,
    *,
    loss: LossFunction,
    delta: float = 0.05,
    num_draws: int | None = None,
    posterior: PyTree = None,
    assume_unseen: bool = False,
) -> Certificate:
    """Bound one task's risk on new rows, with none of its rows held out (`bounds.kl_xi`).

    A meta-learned prior is independent of a new task's rows, however it was learned. The guarantee
    is for the predictions of `learner.sample`, not for the averaged ones of `learner.predict`, and
    says nothing about other tasks.

    Args:
        data: The task's rows, drawn independently. None of them may be part of a training task;
            a training task is recognised and refused, but not a few rows of one.
        loss, delta, assume_unseen: See `certify`.
        num_draws: The hypotheses drawn to measure the posterior's loss on `data`. Their sampling
            error is paid for, with a tenth of `delta`. By default 2,000, each scored on all rows.
            A learner with `sample_rows` scores each on one row, which is far cheaper: by default
            100,000, and rounded up to a multiple of the rows.
        posterior: What `learner.adapt` returned for this `shared`, if you have it already. By
            default it is `learner.adapt(key, shared, data)`.

    Returns:
        A `Certificate`. Its `bound` is a float, and `print` states what it guarantees.

    >>> new, loss = new_tasks[0].data, pacjax.losses.tolerance(3.0)
    >>> pacjax.certificates.certify_task(key, learner, state.shared, new, loss=loss).shots
    5
    """
    checks.require_arguments(shared, loss, delta)
    checks.require_stochastic(learner, "pacjax.certify on held-out tasks")
    require_count(num_draws=num_draws)
    task = stack_tasks([data])
    if not assume_unseen:
        checks.require_unseen(task, shared, "The prior", "Certify a task kept out of fit")
    if posterior is None:
        posterior = learner.adapt(key, shared, Data(*data))
    else:
        _require_adapted_from(shared, posterior)
    stacked = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], posterior)
    size = len(task.data.y)
    rows = Data(take_rows(task.data.x, None), task.data.y[None], np.ones((1, size), bool))
    (draw_key,) = fresh_keys(key, 1)
    by_row = learner.sample_rows is not None
    draw, usual = (drawn_row_losses, _ROW_DRAWS) if by_row else (drawn_losses, _HYPOTHESES)
    losses = draw(draw_key, learner, stacked, np.arange(1), rows, loss, num_draws or usual)
    kl = float(exact_kls(learner, stacked)[0])
    sampling = SAMPLING_SHARE * float(delta)
    spent = {"rows": float(delta) - sampling, "sampling": sampling}
    risk = sampled_mean_bound(losses, delta=sampling)
    with host_float64():
        bound = float(jax.jit(kl_xi)(risk, kl, num_samples=size, delta=spent["rows"]))
    setting = (
        f"on new rows of this task, with a hypothesis drawn after adapting to all its {size:,} rows"
    )
    return Certificate(
        bound=bound,
        empirical_risk=float(losses.mean()),
        num_tasks=1,
        population="rows of one task",
        context="all",
        shots=size,
        weighting="rows",
        independent="rows",
        num_independent=size,
        predictor="draw",
        setting=setting,
        scope=(
            "it is an average over this one task's further rows, and says nothing of other tasks",
        ),
        delta=float(delta),
        delta_spent=spent,
        method=f"PAC-Bayes kl bound from its {size:,} rows",
        quantity=f"{as_loss(loss).description}, {setting},",
        assumptions=(
            f"these {size:,} rows and new ones are drawn independently from one distribution",
            "none of them played a part in learning or choosing the prior or the loss",
        ),
        details={"task_kl": kl, "task_size": size, "num_draws": losses.size, "risk_bound": risk},
    )


def _require_adapted_from(shared: Shared, posterior: PyTree) -> None:
    """The KL is taken from the posterior's own prior, while only `shared` says what it has seen."""
    own = jax.tree.leaves([getattr(posterior, name, None) for name in ("params", "scaling")])
    wanted = jax.tree.leaves([shared.params, shared.frozen.get("scaling")])
    if len(own) != len(wanted) or not all(map(np.array_equal, own, wanted)):
        raise ValueError(
            "`posterior` does not hold the parameters and scaling of `shared`. Adapt it from that "
            "`shared`, or omit it."
        )
