"""The named methods of `pacjax fit`. Importing this loads no JAX, so `--help` can list them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pacjax

KINDS = "regression", "classification"
FAMILIES = "auto", "normal", "student", "positive", "count", "share"


class Method(NamedTuple):
    """A learner, and how to train it with Adam. Validation tasks usually stop it earlier.

    Attributes:
        base: The name of the single-task learner in `pacjax.base`.
        recipe: Builds the meta-learner around it.
        base_settings: What the single-task learner takes beside its defaults.
    """

    base: str
    recipe: Callable[[Any], "pacjax.MetaLearner"]
    base_settings: Callable[[], dict[str, Any]] = dict
    learning_rate: float = 3e-3
    num_steps: int = 4000
    tasks_per_step: int = 8
    max_rows: int = 48

    @property
    def classifies(self) -> bool:
        """Whether it can predict labels. The Gaussian process is exact for numbers alone."""
        return self.base != "gp"

    def learner(self, kind: str) -> "pacjax.MetaLearner":
        """The meta-learner for one of `KINDS`."""
        labels = {"likelihood": pacjax.base.cross_entropy()} if kind == "classification" else {}
        return self.recipe(getattr(pacjax.base, self.base)(**self.base_settings(), **labels))


METHODS = {
    "pacoh-gp": Method("gp", lambda base: pacjax.pacoh(base, num_particles=5)),
    "gohp-gp": Method("gp", lambda base: pacjax.gohp(base, num_particles=5)),
    "pacmaml-gp": Method("gp", lambda base: pacjax.pacmaml(base, num_particles=5)),
    "pacoh-nn": Method("bnn", lambda base: pacjax.pacoh(base, num_particles=3), tasks_per_step=4),
    "gohp-nn": Method("bnn", lambda base: pacjax.gohp(base, num_particles=3), tasks_per_step=4),
    "pacmaml-nn": Method("first_order", lambda base: pacjax.pacmaml(base, support_size=None)),
    "first-order-pacoh": Method("first_order", lambda base: pacjax.pacoh(base)),
    "mlap": Method("mean_field", lambda base: pacjax.mlap(base)),
    "maml": Method("point", lambda base: pacjax.maml(base)),
    "first-order-maml": Method("point", lambda base: pacjax.maml(base, first_order=True)),
    "anil": Method("point", lambda base: pacjax.maml(base), lambda: {"adapted": "head"}),
    "implicit-maml": Method("point", lambda base: pacjax.implicit_maml(base)),
    "bmaml": Method("point", lambda base: pacjax.bmaml(base)),
    "reptile": Method("point", lambda base: pacjax.reptile(base)),
    "proximal-reptile": Method("point", lambda base: pacjax.proximal_reptile(base)),
    "pretraining": Method("point", lambda base: pacjax.pretraining(base)),
    "marginal-likelihood-gp": Method(
        "gp",
        lambda base: pacjax.marginal_likelihood(base),
        lambda: {"kernel": pacjax.base.kernels.squared_exponential()},
    ),
    "plain-bnn": Method(
        "bnn",
        lambda base: pacjax.plain_bnn(base),
        lambda: {"prior_std": 0.3, "num_draws": 10},
        num_steps=0,
    ),
}
