"""The named methods of `pacjax fit`. Importing this loads no JAX, so `--help` can list them."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import pacjax

KINDS = "regression", "classification"
FAMILIES = "auto", "normal", "student", "positive", "count", "share", "hurdle", "ordinal"
GOALS = "minimize", "maximize"


Settings = Mapping[str, Any]
_NONE: Settings = MappingProxyType({})


class Method(NamedTuple):
    """A learner, how to train it with Adam, and what validation tasks choose for it.

    Attributes:
        base, recipe: The names of the single-task learner in `pacjax.base`, and of the meta-learner
            in `pacjax`. Without a base, the meta-learner takes the likelihood itself.
        base_settings, settings: What each takes beside its defaults.
        new_task: One of the recipe's continuous settings, and the values that a trained prior is
            tried with. The first is used in training, and where there are no validation tasks.
        stops_early: Whether the rate is constant, and validation tasks pick the step. If not, the
            rate falls to zero over the second half of the steps.
        rival: Another way to train the method on numbers, which is kept if it validates better.
    """

    base: str | None
    recipe: str
    base_settings: Callable[[], Settings] = dict
    settings: Settings = _NONE
    new_task: tuple[str, tuple[float, ...]] | None = None
    learning_rate: float = 3e-3
    num_steps: int = 4000
    tasks_per_step: int = 8
    max_rows: int = 48
    stops_early: bool = True
    rival: "Method | None" = None

    @property
    def classifies(self) -> bool:
        """Whether it can predict labels. The closed forms are for numbers alone."""
        return self.base not in ("gp", "linear_head")

    @property
    def choices(self) -> list[dict[str, float]]:
        """The settings for new tasks that are tried."""
        name, values = self.new_task or ("", ())
        return [{name: value} for value in values] or [{}]

    def learner(self, kind: str, **choice: float) -> "pacjax.MetaLearner":
        """The meta-learner for one of `KINDS`, with one of the `choices`, by default the first."""
        labels = {"likelihood": pacjax.base.cross_entropy()} if kind == "classification" else {}
        if self.base is None:
            return getattr(pacjax, self.recipe)(**self.settings, **labels)
        base = getattr(pacjax.base, self.base)(**self.base_settings(), **labels)
        return getattr(pacjax, self.recipe)(base, **self.settings, **(choice or self.choices[0]))


def _gibbs_network(recipe: str) -> Method:
    """A wide prior for tasks that differ, against a narrow one for tasks that share a function."""

    def narrow() -> Settings:
        network = pacjax.networks.MLP((32,) * 4, activation="elu", init_scale=0.3)
        draws = {"num_prior_draws": 2, "num_draws": 2, "inner_steps": 50}
        return {"network": network, "prior_std": 2e-4, "inner_rate": 0.3, **draws}

    def wide() -> Settings:
        draws = {"num_prior_draws": 4, "num_draws": 2, "inner_steps": 50}
        return {"prior_std": 0.15, "inner_rate": 0.15, **draws}

    common = Method("bnn", recipe, tasks_per_step=4, max_rows=24, stops_early=False)
    return common._replace(
        base_settings=wide,
        settings={"num_particles": 3, "temperature": 0.1, "hyper_prior_std": 10.0},
        new_task=("new_task_temperature", (10.0, 3.0, 30.0)),
        learning_rate=5e-3,
        num_steps=1500,
        rival=common._replace(
            base_settings=narrow,
            settings={"num_particles": 3, "hyper_prior_std": 1.0},
            learning_rate=1e-3,
            num_steps=12_000,
        ),
    )


_FIVE = {"num_particles": 5}
_TEMPERATURES = 1.0, 0.3, 3.0
_RATE = "inner_rate", (0.03, 0.01, 0.1)
_STRENGTH = "strength", (10.0, 3.0, 30.0)

METHODS = {
    "pacoh-gp": Method("gp", "pacoh", settings=_FIVE),
    "gohp-gp": Method("gp", "gohp", settings=_FIVE),
    "pacmaml-gp": Method("gp", "pacmaml", settings=_FIVE),
    "pacoh-linear-head": Method("linear_head", "pacoh"),
    "gohp-linear-head": Method("linear_head", "gohp"),
    "pacmaml-linear-head": Method("linear_head", "pacmaml"),
    "pacoh-nn": _gibbs_network("pacoh"),
    "gohp-nn": _gibbs_network("gohp"),
    "pacmaml-nn": Method(
        "first_order",
        "pacmaml",
        settings={"support_size": None},
        new_task=("support_temperature", _TEMPERATURES),
    ),
    "first-order-pacoh": Method(
        "first_order", "pacoh", new_task=("new_task_temperature", _TEMPERATURES)
    ),
    "mlap": Method("mean_field", "mlap", new_task=("inner_rate", (0.01, 0.001, 0.03))),
    "maml": Method("point", "maml", new_task=_RATE),
    "first-order-maml": Method("point", "maml", settings={"first_order": True}, new_task=_RATE),
    "anil": Method("point", "maml", lambda: {"adapted": "head"}, new_task=_RATE),
    "implicit-maml": Method("point", "implicit_maml", new_task=_STRENGTH),
    "bmaml": Method("point", "bmaml", new_task=("inner_rate", (0.1, 0.03, 0.01))),
    "reptile": Method("point", "reptile", new_task=_RATE),
    "proximal-reptile": Method("point", "proximal_reptile", new_task=_STRENGTH),
    "pretraining": Method("point", "pretraining", new_task=_RATE),
    "neural-process": Method(None, "neural_process", num_steps=10_000, tasks_per_step=16),
    "marginal-likelihood-gp": Method(
        "gp", "marginal_likelihood", lambda: {"kernel": pacjax.base.kernels.squared_exponential()}
    ),
    "plain-bnn": Method(
        "bnn",
        "plain_bnn",
        lambda: {"prior_std": 0.3, "num_draws": 4, "inner_rate": 0.2},
        new_task=("temperature", (4.0, 1.0, 15.0)),
        num_steps=0,
    ),
}
