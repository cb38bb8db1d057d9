"""Every meta-learner, at a tiny size. The shared suites hold each entry to the same things."""

import functools
from typing import NamedTuple

import optax

import pacjax
from pacjax import base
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


CASES = {
    "pacoh-gp-map": Case(pacjax.pacoh(GP)),
    "gohp-gp-svgd": Case(pacjax.gohp(GP, num_particles=2)),
    "pacmaml-gp": Case(pacjax.pacmaml(GP, support_size=3)),
    "maml": Case(pacjax.maml(base.point(NETWORK), inner_steps=2)),
    "maml-classifier": Case(
        pacjax.maml(base.point(NETWORK, base.cross_entropy()), inner_steps=2), "classification"
    ),
    "mlap": Case(pacjax.mlap(base.mean_field(NETWORK, num_samples=4), inner_steps=10)),
}


def train(name, key=KEY, num_steps=300, **keywords):
    """All calls for one learner share one compilation."""
    case = CASES[name]
    return pacjax.fit(key, case.learner, case.tasks, ADAM, num_steps, tasks_per_step=6, **keywords)


@functools.cache
def trained(name):
    return train(name)[0]
