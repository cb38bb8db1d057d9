"""Every meta-learner, at a tiny size. The shared suites hold each entry to the same things."""

import functools
from typing import NamedTuple

import flax.linen as nn
import optax

import pacjax
from pacjax import base
from pacjax.auto import stacked_model
from pacjax.networks import MLP
from tests.support import KEY, toy_tasks

NETWORK = MLP((8,))
GP = base.gp(NETWORK, base.kernels.deep(NETWORK))
ADAM = optax.adam(2e-2)


class Case(NamedTuple):
    learner: pacjax.MetaLearner
    kind: str = "regression"

    @property
    def tasks(self):
        return toy_tasks(self.kind)


class Normalized(nn.Module):
    """A user's own network, with a normalisation layer."""

    @nn.compact
    def __call__(self, x):
        return nn.Dense(1, name="head")(nn.tanh(nn.LayerNorm()(nn.Dense(8)(x))))


POINT = base.point(NETWORK)
LABELS = base.cross_entropy()
MEAN_FIELD_LABELS = base.mean_field(NETWORK, base.bounded_cross_entropy(), num_draws=2)

LINEAR_EFFECTS = ("intercept", 0, 0), ("linear", 2, 0), ("random_intercept", 0, 0), ("noise", 0, 0)

CASES = {
    "pacoh-gp-map": Case(pacjax.pacoh(GP)),
    "gohp-gp-svgd": Case(pacjax.gohp(GP, num_particles=2)),
    "pacmaml-gp": Case(pacjax.pacmaml(GP, support_size=3)),
    "marginal-likelihood": Case(
        pacjax.marginal_likelihood(base.gp(NETWORK, base.kernels.squared_exponential()))
    ),
    "maml": Case(pacjax.maml(POINT, inner_steps=2)),
    "maml-classifier": Case(
        pacjax.maml(base.point(NETWORK, LABELS), inner_steps=2), "classification"
    ),
    "first-order-anil": Case(
        pacjax.maml(base.point(Normalized(), adapted="head"), first_order=True, score_support=True)
    ),
    "implicit-maml": Case(pacjax.implicit_maml(POINT, inner_rate=0.03, inner_optimizer=optax.sgd)),
    "reptile": Case(pacjax.reptile(POINT, inner_steps=2)),
    "proximal-reptile": Case(
        pacjax.proximal_reptile(base.point(NETWORK, LABELS), inner_steps=3), "classification"
    ),
    "pretraining": Case(pacjax.pretraining(POINT, inner_steps=2)),
    "bmaml": Case(pacjax.bmaml(POINT, num_particles=2, inner_steps=2)),
    "gohp-nn": Case(pacjax.gohp(base.bnn(NETWORK, num_prior_draws=4, num_draws=2, inner_steps=5))),
    "first-order-pacoh": Case(pacjax.pacoh(base.first_order(NETWORK, inner_steps=2))),
    "pacmaml-nn": Case(
        pacjax.pacmaml(base.first_order(NETWORK, LABELS, inner_steps=2), support_size=3),
        "classification",
    ),
    "mlap": Case(pacjax.mlap(base.mean_field(NETWORK, num_draws=4), inner_steps=10)),
    "mlap-classifier": Case(
        pacjax.mlap(MEAN_FIELD_LABELS, pacjax.bounds.amit_meir_seeger, inner_steps=5),
        "classification",
    ),
    "linear-head": Case(pacjax.pacoh(base.linear_head(NETWORK, num_features=2))),
    "neural-process": Case(pacjax.neural_process(NETWORK, width=8, num_layers=1, num_heads=2)),
    "default": Case(stacked_model()),
    "default-classifier": Case(
        stacked_model(distribution="labels", members=(("probit", "gated", LINEAR_EFFECTS),)),
        "classification",
    ),
}


def _around_maml():
    loss = pacjax.losses.clipped_squared_error(3.0)
    centre = trained("maml").shared
    return pacjax.gaussian_hyper_posterior(CASES["maml"].learner, centre, loss=loss, support_size=2)


# Meta-training is not what makes these predict well, so they skip it and the checks of it.
UNTRAINED = {
    "plain-bnn": lambda: pacjax.plain_bnn(base.bnn(NETWORK, num_draws=2, inner_steps=5)),
    "gaussian-hyper-posterior": _around_maml,
}


@functools.cache
def case_of(name):
    return CASES[name] if name in CASES else Case(UNTRAINED[name]())


def train(name, key=KEY, num_steps=300, **keywords):
    """All calls for one learner share one compilation."""
    case = case_of(name)
    keywords = {"tasks_per_step": 6, "tune": False} | keywords
    return pacjax.fit(key, case.learner, case.tasks, ADAM, num_steps, **keywords)


@functools.cache
def trained(name):
    return train(name, num_steps=0)[0] if name in UNTRAINED else train(name)[0]
