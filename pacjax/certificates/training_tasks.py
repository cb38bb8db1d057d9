"""PAC-Bayes certificates from the tasks that a Gaussian hyper-posterior was trained on."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from pacjax import bounds
from pacjax.bounds.hyper_gaussian import HyperPrior
from pacjax.certificates import checks
from pacjax.certificates.certificate import Certificate
from pacjax.certificates.covers import Cover
from pacjax.certificates.hypotheses import ROWS_PER_CALL, score_hypotheses
from pacjax.certificates.mean_bounds import SAMPLING_SHARE, sampled_mean_bound
from pacjax.certificates.precision import host_float64, to_float64
from pacjax.certificates.scoring import episode_losses, fresh_keys
from pacjax.certificates.trial import trial_of
from pacjax.core.learner import MetaLearner, Shared
from pacjax.data import TaskSet, split_tasks
from pacjax.data.checks import require_count
from pacjax.data.inputs import row_size
from pacjax.data.task_set import require_task_set
from pacjax.losses import LossFunction, as_loss

NESTED: dict[str, tuple[Callable[..., bounds.MetaBound], str]] = {
    "kl": (bounds.nested_kl, "nested kl bound"),
    "catoni": (bounds.nested_catoni, "nested Catoni bound"),
    "theorem_3": (bounds.guan_lu_kl, "Guan & Lu's Theorem 3"),
    "theorem_4": (bounds.guan_lu_catoni, "Guan & Lu's Theorem 4"),
}
_FIXED = (
    "these tasks played no part in choosing the hyper-prior, the learner's settings, the loss or "
    "the shots"
)
_NO_REDRAW = "the parameters were drawn once, not again until the figure pleased"
_ROWS = "given the tasks, all rows are drawn independently from their task's distribution"
_COVERED_ROWS = (
    "given the tasks, each row has its task's distribution, and those in one set of the row cover "
    "are mutually independent"
)


def certify_queries(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    tasks: TaskSet,
    shots: int | None = None,
    *,
    loss: LossFunction,
    delta: float = 0.05,
    one_draw: bool = False,
    num_draws: int = 5000,
    ordered: bool = False,
    cover: Cover | None = None,
    assume_unseen: bool = False,
    mesh: Mesh | None = None,
) -> Certificate:
    """Bound the expected loss on a new task, from training tasks' query rows (`bounds.query_kl`).

    `learner` is a `gaussian_hyper_posterior`, around any base learner. It may have trained on all
    rows of `tasks`, but its centre on none. The other arguments are those of `certify`.

    Args:
        one_draw: If false, the guarantee is for parameters drawn afresh for each new task, as
            `learner.adapt` does. If true, it is for one draw, returned as the certificate's
            `shared`, and nothing else has to be sampled.
        num_draws: Without `one_draw`, the adaptations that measure the hyper-posterior's loss,
            rounded up to a multiple of the tasks. Their sampling error is paid for, with a tenth
            of `delta`.

    Returns:
        A `Certificate`. Its `bound` is a float, and `print` states what it guarantees.

    Raises:
        ValueError: If `shared` has no hyper-posterior, or its hyper-prior saw one of the tasks.
    """
    checks.require_arguments(shared, loss, delta)
    require_count(num_draws=num_draws)
    split_key, draw_key, key = fresh_keys(key, 3)
    episodes = split_tasks(split_key, tasks, shots, ordered=ordered)
    n, delta = len(episodes), float(delta)
    chi = checks.cover_weight(cover, len(tasks), "tasks", len(tasks) - n)
    hyper_prior = checks.hyper_prior_of(shared, tasks, cover, assume_unseen)
    if one_draw:
        drawn, hyper_kl = _draw_once(draw_key, shared, hyper_prior)
        losses = episode_losses(key, learner, drawn, episodes, loss, mesh)
        risk, spent = float(losses.mean()), {"tasks": delta}
    else:
        with host_float64():
            drawn, hyper_kl = None, _finite(to_float64(shared.params).kl())
        losses = _repeated_losses(key, learner, shared, episodes, loss, num_draws, mesh)
        sampling = SAMPLING_SHARE * delta
        risk = sampled_mean_bound(losses, delta=sampling)
        spent = {"tasks": delta - sampling, "sampling": sampling}
    with host_float64():
        formula = jax.jit(bounds.query_kl)(
            risk, hyper_kl=hyper_kl, num_tasks=n, delta=spent["tasks"], chi_tasks=chi
        )
        bound = min(float(formula.value), 1.0)
    parameters = "the drawn parameters" if one_draw else "parameters drawn afresh for it"
    trial = trial_of(tasks, episodes, shots, ordered=ordered, chi=chi).stating(
        _FIXED, *([_NO_REDRAW] if one_draw else []), predictor=as_loss(loss).predictor
    )
    return Certificate(
        **vars(trial.facts),
        bound=bound,
        empirical_risk=float(losses.mean()),
        delta=delta,
        delta_spent=spent,
        method="query-set PAC-Bayes bound",
        quantity=f"{as_loss(loss).description}, {trial.facts.setting} from {parameters},",
        details=_given(hyper_kl=hyper_kl, num_draws=len(losses), risk_bound=risk, chi_tasks=chi),
        shared=drawn,
    )


def certify_nested(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    tasks: TaskSet,
    shots: int | None = None,
    *,
    loss: LossFunction,
    delta: float = 0.05,
    method: str = "kl",
    num_draws: int = 5000,
    cover: Cover | None = None,
    row_cover: Cover | None = None,
    assume_unseen: bool = False,
) -> Certificate:
    """Bound the expected loss on a new task, from training tasks with no rows to spare.

    `learner` is a `gaussian_hyper_posterior` around a learner with a `kl`. Each task is scored on
    all its rows, those that it adapted on included, and its KL pays for that. Those KLs have no
    closed form under the hyper-posterior, so the guarantee is for one draw from it, returned as
    the certificate's `shared`, and for the predictions of `learner.sample`.

    Args:
        shots: The rows to adapt on. By default all of them, or its context if a task has a query.
        method: "kl" or "catoni" (`bounds.nested_kl` and `nested_catoni`), or their relaxations in
            Guan & Lu, "theorem_3" and "theorem_4".
        num_draws: The hypotheses that measure the posteriors' loss, rounded up to a multiple of
            the tasks. Their sampling error is paid for, with a tenth of `delta`.
        cover, row_cover: Of the tasks, and of all their rows given the tasks, if those depend on
            each other. Tasks that share rows need both. They go with method "kl".
        loss, delta, assume_unseen: See `certify`.

    Returns:
        A `Certificate`. Its `bound` is a float, and `print` states what it guarantees.
    """
    checks.require_arguments(shared, loss, delta)
    checks.require_method(method, NESTED)
    checks.require_stochastic(learner, "pacjax.certificates.certify_queries")
    require_count(num_draws=num_draws)
    require_task_set(tasks)
    split_key, draw_key, key = fresh_keys(key, 3)
    episodes = split_tasks(split_key, TaskSet(tasks.data, tasks.all_rows()), shots)
    assert episodes.query is not None
    n, delta = len(episodes), float(delta)
    chis = _given(
        chi_tasks=checks.cover_weight(cover, len(tasks), "tasks", len(tasks) - n),
        chi_samples=checks.cover_weight(row_cover, int(np.sum(tasks.sizes)), "rows"),
    )
    if chis and method != "kl":
        raise ValueError(f'method={method!r} needs independent data. Use method="kl".')
    hyper_prior = checks.hyper_prior_of(shared, tasks, cover, assume_unseen)
    drawn, hyper_kl = _draw_once(draw_key, shared, hyper_prior)
    losses, kls = score_hypotheses(key, learner, drawn, episodes, loss, math.ceil(num_draws / n))
    sampling = SAMPLING_SHARE * delta
    risk = sampled_mean_bound(losses, delta=sampling)
    # Only the pooled risk has been bounded, so the formula gets pooled values.
    inputs = {"hyper_kl": hyper_kl, "task_kl": float(kls.mean())}
    inputs["task_size"] = int(episodes.query.sizes.min())
    formula, name = NESTED[method]
    with host_float64():
        observed = bounds.Observed(empirical_risk=risk, num_tasks=n, **inputs)
        terms = jax.jit(formula)(observed, delta=delta - sampling, **chis)
        bound, within = min(float(terms.value), 1.0), float(terms.empirical + terms.task)
    measured = {"num_draws": losses.size, "risk_bound": risk, "within_tasks": within}
    per_level = (delta - sampling) / 2
    trial = trial_of(tasks, episodes, shots, chi=chis.get("chi_tasks")).stating(
        _ROWS if row_cover is None else _COVERED_ROWS, _FIXED, _NO_REDRAW, predictor="draw"
    )
    return Certificate(
        **vars(trial.facts),
        bound=bound,
        empirical_risk=float(losses.mean()),
        delta=delta,
        delta_spent={"tasks": per_level, "rows": per_level, "sampling": sampling},
        method=name,
        quantity=f"{as_loss(loss).description}, {trial.facts.setting} from the drawn parameters, "
        "with a hypothesis drawn from the posterior,",
        details={**inputs, **measured, **chis},
        shared=drawn,
    )


def _draw_once(key: jax.Array, shared: Shared, hyper_prior: HyperPrior) -> tuple[Shared, float]:
    """Parameters from the hyper-posterior, and the log density ratio that stands in for K_H."""
    # Drawn in float64, so that rounding z cannot change the ratio of a narrow hyper-posterior.
    with host_float64():
        hyper_posterior = to_float64(shared.params)
        z = hyper_posterior.draw(to_float64(key))
        z, log_ratio = np.asarray(z), _finite(hyper_posterior.log_ratio(z))
    drawn = hyper_prior.at(jnp.asarray(z))._replace(seen=jnp.asarray(checks.seen_by(shared)))
    return drawn, max(log_ratio, 0.0)


def _repeated_losses(
    key: jax.Array,
    learner: MetaLearner,
    shared: Shared,
    episodes: TaskSet,
    loss: LossFunction,
    num_draws: int,
    mesh: Mesh | None,
) -> np.ndarray:
    """At least `num_draws` independent episode losses, equally many of each task."""
    passes = math.ceil(num_draws / len(episodes))
    entries = sum(len(part.y) * row_size(part.x) for part in episodes.parts)
    num_calls = math.ceil(passes / max(4 * ROWS_PER_CALL // entries, 1))
    repeated = episodes[np.tile(np.arange(len(episodes)), math.ceil(passes / num_calls))]
    keys = jax.random.split(key, num_calls)
    return np.concatenate([episode_losses(k, learner, shared, repeated, loss, mesh) for k in keys])


def _finite(hyper_kl: jax.Array) -> float:
    if not np.isfinite(hyper_kl):
        raise FloatingPointError(
            f"The hyper-posterior's KL is {hyper_kl}. Train it again with a lower learning rate."
        )
    return float(hyper_kl)


def _given(**values: float | None) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}
