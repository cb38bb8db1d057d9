"""The learners of Guan & Lu's Table 2, and the naive ones beside them."""

import functools
from collections.abc import Callable
from typing import Any

import optax

import pacjax
from experiments.mnist.presets import Study
from experiments.mnist.tasks import SHOTS
from pacjax import base, bounds
from pacjax.networks import MLP

DELTA = 0.1
_LOSS = base.cross_entropy(10)
OBJECTIVES: dict[str, Callable[..., Any]] = {
    "Catoni": bounds.guan_lu_catoni,
    "kl": bounds.guan_lu_kl,
    "Amit & Meir": bounds.amit_meir,
    "Seeger": bounds.amit_meir_seeger,
    "Pentina & Lampert": bounds.pentina_lampert,
    "Rothfuss et al.": bounds.rothfuss,
    "variational Bayes": bounds.variational_objective,
}


def bound_minimizer(study: Study, method: str, adapts: bool = True) -> pacjax.MetaLearner:
    """MLAP on one of the `OBJECTIVES`. `predict` is the mean network's."""
    optimizer, steps = (study.inner_optimizer, study.inner_steps) if adapts else (_stay, 1)
    inner = steps, study.inner_rate, optimizer, study.inner_rows
    return _mlap(study.hidden, study.log_var, method, study.catoni_constant, *inner)


def maml(study: Study) -> pacjax.MetaLearner:
    """Second-order MAML, which takes more of the same steps on a new task."""
    return _maml(study.hidden, *study.maml_steps, study.maml_rate)


def plain_network(study: Study) -> pacjax.MetaLearner:
    """One network for all tasks, which a new task trains further by full-batch Adam."""
    return _plain(study.hidden, study.scratch_steps)


def test_bound(study: Study, method: str, risk: float, kl: float) -> float:
    """The papers' "test bound": the method's single-task formula, with no sampling error."""
    inputs = {"num_samples": SHOTS, "delta": DELTA}
    if method == "Catoni":
        return float(bounds.catoni_linear(risk, kl, c=study.catoni_constant, **inputs))
    if method in ("kl", "Seeger"):
        return float(bounds.refined_pinsker(risk, kl, **inputs))
    alone = bounds.Observed(
        empirical_risk=risk, task_kl=kl, task_size=SHOTS, hyper_kl=0.0, num_tasks=1
    )
    terms = OBJECTIVES[method](alone, delta=DELTA)
    return float(terms.empirical + terms.task)


# The builders below are cached, because a learner is compiled once for each object.
@functools.cache
def _mlap(
    hidden: tuple[int, ...],
    log_var: float,
    method: str,
    constant: float,
    steps: int,
    rate: float,
    optimizer: Callable[..., optax.GradientTransformation],
    rows: int,
) -> pacjax.MetaLearner:
    objective = OBJECTIVES[method]
    return pacjax.mlap(
        base.mean_field(_network(hidden), _LOSS, initial_log_var=log_var, num_draws=None),
        functools.partial(objective, c2=constant) if method == "Catoni" else objective,
        delta=DELTA,
        hyper_kl=pacjax.norm_regularizer,
        inner_steps=steps,
        inner_rate=rate,
        inner_optimizer=optimizer,
        inner_batch_size=rows,
    )


@functools.cache
def _maml(hidden: tuple[int, ...], inner: int, new: int, rate: float) -> pacjax.MetaLearner:
    network = base.point(_network(hidden), _LOSS)
    return pacjax.maml(network, inner_steps=inner, inner_rate=rate, new_task_steps=new)


@functools.cache
def _plain(hidden: tuple[int, ...], steps: int) -> pacjax.MetaLearner:
    network = base.point(_network(hidden), _LOSS)
    return pacjax.pretraining(
        network, inner_steps=steps, inner_rate=2e-3, inner_optimizer=optax.adam
    )


def _network(hidden: tuple[int, ...]) -> MLP:
    return MLP(hidden, activation="elu")


def _stay(rate: object) -> optax.GradientTransformation:
    return optax.set_to_zero()
