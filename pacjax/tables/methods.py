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
    "pacmaml-gp": Method(lambda: pacjax.pacmaml(pacjax.base.gp(), num_particles=5)),
    "maml": Method(lambda: pacjax.maml(pacjax.base.point())),
    "mlap": Method(lambda: pacjax.mlap(pacjax.base.mean_field())),
}
