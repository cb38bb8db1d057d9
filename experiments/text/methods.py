"""The four meta-learners, on BERT's own layers or on a small top over its frozen features."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import optax

import pacjax
from pacjax import base
from pacjax.networks import Bert

TASK_ROWS = 256
SUPPORT_SIZES = {"MAML": 32, "BMAML": 64, "PACOH": TASK_ROWS, "PACMAML": 64}
METHODS = tuple(SUPPORT_SIZES)
# Wide enough to have no say: a prior around zero would pull pretrained weights away.
FLAT = 1e4


class Stretch(nn.Module):
    """Stretches the features along a few learned directions, and so starts near the identity."""

    rank: int = 8

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = x.shape[-1], self.rank
        directions = self.param("directions", nn.initializers.normal(0.01), shape)
        return x + (x @ directions) @ directions.T


class Descent(NamedTuple):
    """An inner loop."""

    optimizer: Any
    steps: int
    rate: float


class Settings(NamedTuple):
    """Of one method.

    Attributes:
        training, new_task: The inner loops of meta-training and of a new task.
        temperature: The weight of each row against the prior, so that alpha / beta = m' / m.
        fixed_layers: The lowest layers of BERT, which do not adapt. None adapts the head alone.
    """

    training: Descent
    new_task: Descent
    temperature: float = 1.0
    prior_std: float = 1.0
    fixed_layers: int | None = None


def build(
    name: str, settings: Settings, bert: Bert, num_classes: int, descent: Descent
) -> pacjax.MetaLearner:
    """A method's learner. Its parameters depend on neither `num_classes` nor `descent`."""
    network = Stretch() if bert.is_frozen else bert
    adapted = "head" if settings.fixed_layers is None else bert.above(settings.fixed_layers)
    head = base.class_means(num_classes, scale=10.0, normalize=True)
    inner: dict[str, Any] = {
        "inner_optimizer": descent.optimizer,
        "inner_steps": descent.steps,
        "inner_rate": descent.rate,
    }
    support_size, temperature = SUPPORT_SIZES[name], settings.temperature
    if name in ("MAML", "BMAML"):
        point = base.point(network, head, adapted=adapted)
        inner |= {"support_size": support_size}
        if name == "MAML":
            return pacjax.maml(point, score_support=True, **inner)
        # A lone particle has no others to differ from, so it starts at the pretrained weights.
        lone: dict[str, Any] = {"num_particles": 1, "spread": 1e-9}
        return pacjax.bmaml(point, temperature=temperature, prior_std=FLAT, **lone, **inner)
    gibbs = base.first_order(network, head, adapted=adapted, prior_std=settings.prior_std, **inner)
    outer: dict[str, Any] = {"task_weight": math.inf, "hyper_prior_std": FLAT}
    if name == "PACOH":
        return pacjax.pacoh(gibbs, temperature=temperature, **outer)
    outer |= {"temperature": temperature, "support_temperature": temperature}
    return pacjax.pacmaml(gibbs, support_size=support_size, **outer)


def _published(name: str, alpha: float = 1.0, fixed_layers: int = 12) -> Settings:
    training, new_task = Descent(optax.adagrad, 50, 1e-3), Descent(optax.adam, 200, 1e-5)
    return Settings(training, new_task, alpha / SUPPORT_SIZES[name], 0.02, fixed_layers)


# Ding et al.'s Table 6.
PAPER = {
    "MAML": _published("MAML"),
    "BMAML": _published("BMAML", alpha=1e3),
    "PACOH": _published("PACOH", alpha=1e4),
    "PACMAML": _published("PACMAML", alpha=1e4, fixed_layers=11),
}

_SGD, _ADAGRAD = Descent(optax.sgd, 10, 1.0), Descent(optax.adagrad, 20, 0.03)
CPU = {
    "MAML": Settings(_SGD, _SGD._replace(steps=30)),
    "BMAML": Settings(_SGD, _SGD._replace(steps=30)),
    "PACOH": Settings(_ADAGRAD, _ADAGRAD),
    "PACMAML": Settings(_ADAGRAD, _ADAGRAD),
}
