"""The named methods of `pacjax fit`. Importing this loads no JAX, so `--help` can list them."""

from collections.abc import Callable
from typing import NamedTuple

import pacjax


class Method(NamedTuple):
    """A learner, and how to train it with Adam. Validation tasks usually stop it earlier."""

    learner: Callable[[], "pacjax.MetaLearner"]
    learning_rate: float = 3e-3
    num_steps: int = 4000
    tasks_per_step: int = 8
    max_rows: int = 48


METHODS = {
    "pacoh-gp": Method(lambda: pacjax.pacoh(pacjax.base.gp(), num_particles=5)),
    "gohp-gp": Method(lambda: pacjax.gohp(pacjax.base.gp(), num_particles=5)),
    "pacmaml-gp": Method(lambda: pacjax.pacmaml(pacjax.base.gp(), num_particles=5)),
    "pacoh-nn": Method(lambda: pacjax.pacoh(pacjax.base.bnn(), num_particles=3), tasks_per_step=4),
    "gohp-nn": Method(lambda: pacjax.gohp(pacjax.base.bnn(), num_particles=3), tasks_per_step=4),
    "pacmaml-nn": Method(lambda: pacjax.pacmaml(pacjax.base.first_order(), support_size=None)),
    "first-order-pacoh": Method(lambda: pacjax.pacoh(pacjax.base.first_order())),
    "mlap": Method(lambda: pacjax.mlap(pacjax.base.mean_field())),
    "maml": Method(lambda: pacjax.maml(pacjax.base.point())),
    "first-order-maml": Method(lambda: pacjax.maml(pacjax.base.point(), first_order=True)),
    "anil": Method(lambda: pacjax.maml(pacjax.base.point(adapted="head"))),
    "implicit-maml": Method(lambda: pacjax.implicit_maml(pacjax.base.point())),
    "bmaml": Method(lambda: pacjax.bmaml(pacjax.base.point())),
    "reptile": Method(lambda: pacjax.reptile(pacjax.base.point())),
    "proximal-reptile": Method(lambda: pacjax.proximal_reptile(pacjax.base.point())),
    "pretraining": Method(lambda: pacjax.pretraining(pacjax.base.point())),
    "marginal-likelihood-gp": Method(lambda: pacjax.marginal_likelihood()),
    "plain-bnn": Method(lambda: pacjax.plain_bnn(), num_steps=0),
}
