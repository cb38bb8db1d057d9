"""The learners, as the docs call them, and the steps that each gets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pacjax
from pacjax.base import bnn, first_order, gp, linear_head, mean_field, point


class Method(NamedTuple):
    """`recipe(base())`. Dear steps are fewer, so that every learner trains for a similar time."""

    recipe: Callable[..., pacjax.MetaLearner]
    base: Callable[..., Any] | None
    steps: int

    @property
    def classifies(self) -> bool:
        """Whether it takes a likelihood."""
        return self.base not in (gp, linear_head) and self.recipe not in _FOR_NUMBERS

    def learner(self, labels: bool) -> pacjax.MetaLearner:
        """With nothing stated but the kind of target."""
        kind: Any = {"likelihood": pacjax.base.cross_entropy()} if labels else {}
        return self.recipe(**kind) if self.base is None else self.recipe(self.base(**kind))


_FOR_NUMBERS = pacjax.marginal_likelihood, pacjax.plain_bnn

# In the order in which they run: the dearest last.
METHODS = {
    "pacoh-linear-head": Method(pacjax.pacoh, linear_head, 2000),
    "pacoh-gp": Method(pacjax.pacoh, gp, 2000),
    "maml": Method(pacjax.maml, point, 1000),
    "pacmaml-gp": Method(pacjax.pacmaml, gp, 2000),
    "neural-process": Method(pacjax.neural_process, None, 2000),
    "gohp-gp": Method(pacjax.gohp, gp, 2000),
    "pacmaml-linear-head": Method(pacjax.pacmaml, linear_head, 2000),
    "marginal-likelihood-gp": Method(pacjax.marginal_likelihood, None, 2000),
    "reptile": Method(pacjax.reptile, point, 500),
    "pacmaml-nn": Method(pacjax.pacmaml, first_order, 500),
    "anil": Method(pacjax.maml, lambda **kind: point(adapted="head", **kind), 1000),
    "first-order-maml": Method(lambda base: pacjax.maml(base, first_order=True), point, 1000),
    "pretraining": Method(pacjax.pretraining, point, 500),
    "first-order-pacoh": Method(pacjax.pacoh, first_order, 500),
    "bmaml": Method(pacjax.bmaml, point, 300),
    "implicit-maml": Method(pacjax.implicit_maml, point, 300),
    "proximal-reptile": Method(pacjax.proximal_reptile, point, 300),
    "mlap": Method(pacjax.mlap, mean_field, 500),
    "plain-bnn": Method(pacjax.plain_bnn, None, 0),
    "pacoh-nn": Method(pacjax.pacoh, bnn, 300),
    "gohp-nn": Method(pacjax.gohp, bnn, 300),
}
