"""The stored names of every stock learner. `python -m tests.manifest` records those of new ones."""

import inspect
import json

import jax
import numpy as np
import optax

import pacjax
from pacjax import base, bounds, legacy
from pacjax.auto import stacked_model
from pacjax.auto.stack import numbers
from pacjax.base import kernels
from pacjax.core.widths import Widths, with_widths
from pacjax.data import summarize
from pacjax.data.naming import named_leaves, stored_name
from pacjax.mixed.effects import EFFECTS
from pacjax.networks import MLP, Bert, Conv4, Vit
from pacjax.storage.model_file import exported_parts
from pacjax.tables.model import searching
from pacjax.training.record import Copies, Record
from pacjax.training.step import begin
from tests.support import DATA, KEY

PATH = DATA / "stored_names.json"


def rows(x_shape, num_classes=None, dtype=np.float32):
    y = np.zeros((2, 4), np.int32 if num_classes else np.float32)
    return pacjax.TaskSet.from_arrays(np.zeros((2, 4, *x_shape), dtype), y, num_classes)


NUMBERS, LABELS = rows([2]), rows([2], 3)
NETWORK = MLP((4,))
POINT = base.point(NETWORK)
KERNELS = kernels.squared_exponential(), kernels.exponential(), kernels.linear(), kernels.constant()
FACTORS = kernels.matern32(), kernels.matern52(), kernels.periodic()
BERT = Bert("absent", 0, "mean", (1,), 1, 8, 12, 2, 11, 16, 1e-12)
VIT = Vit(
    "absent",
    None,
    None,
    0,
    "cls",
    (1,),
    "dinov2",
    1,
    8,
    12,
    2,
    4,
    9,
    1e-6,
    8,
    (8, 8),
    3,
    (0,),
    (1,),
)
OWN_LOSS = base.custom_loss(bounds.bounded_cross_entropy, base.cross_entropy())


def _around_maml():
    learner = pacjax.maml(POINT)
    centre = learner.init(KEY, summarize(NUMBERS))[0]._replace(seen=np.zeros((2, 2), np.uint32))
    return pacjax.gaussian_hyper_posterior(learner, centre, loss=pacjax.losses.tolerance(1.0))


# Between them, these use every factory and network.
EVERY_EFFECT = tuple((name, 1, 3) for name in EFFECTS)
STOCK = {
    "pacoh-gp": (pacjax.pacoh(base.gp(kernel=kernels.deep())), NUMBERS),
    "pacoh-gp-affine": (pacjax.pacoh(base.gp()), NUMBERS),
    "product-kernel": (pacjax.pacoh(base.gp(None, kernels.multiply(*FACTORS))), NUMBERS),
    "linear-head": (pacjax.pacoh(base.linear_head(NETWORK)), NUMBERS),
    "neural-process": (pacjax.neural_process(), NUMBERS),
    "gohp-nn": (pacjax.gohp(base.bnn(NETWORK)), NUMBERS),
    "pacmaml-nn": (pacjax.pacmaml(base.first_order(NETWORK)), NUMBERS),
    "marginal-likelihood": (
        pacjax.marginal_likelihood(base.gp(NETWORK, kernels.add(*KERNELS))),
        NUMBERS,
    ),
    "plain-bnn": (pacjax.plain_bnn(base.bnn(NETWORK, base.cross_entropy())), LABELS),
    "mlap": (pacjax.mlap(base.mean_field(NETWORK)), NUMBERS),
    "mlap-labels": (pacjax.mlap(base.mean_field(NETWORK, base.bounded_cross_entropy())), LABELS),
    "maml": (pacjax.maml(POINT), NUMBERS),
    "maml-conv": (pacjax.maml(base.point(Conv4(4), OWN_LOSS)), rows([16, 16, 1], 3)),
    "maml-bert": (pacjax.maml(base.point(BERT, base.cross_entropy())), rows([6, 2], 3, np.int32)),
    "maml-vit": (pacjax.maml(base.point(VIT, base.class_means(3))), rows([8, 8, 3], 3, np.uint8)),
    "prototypes": (pacjax.maml(base.point(NETWORK, base.class_means(3))), LABELS),
    "implicit-maml": (pacjax.implicit_maml(POINT), NUMBERS),
    "reptile": (pacjax.reptile(POINT), NUMBERS),
    "proximal-reptile": (pacjax.proximal_reptile(POINT), NUMBERS),
    "pretraining": (pacjax.pretraining(POINT), NUMBERS),
    "bmaml": (pacjax.bmaml(POINT), NUMBERS),
    "bmaml-anil": (pacjax.bmaml(base.point(NETWORK, adapted="head")), NUMBERS),
    "rescaled": (pacjax.rescaled(pacjax.maml(POINT), factor=2.0), NUMBERS),
    "gaussian-hyper-posterior": (_around_maml(), NUMBERS),
    "default-stack": (
        stacked_model(
            members=tuple(
                (name, "heavy_tailed", EVERY_EFFECT)
                for name in ("student", "poisson", "binomial", "presence")
            ),
            stack=tuple((name, tuple(terms)) for name, terms in numbers.TERMS.items()),
            distribution="negative_binomial",
            roles=("time",),
            ordered=True,
        ),
        NUMBERS,
    ),
    "default-stack-of-labels": (
        stacked_model(members=(("probit", "gated", EVERY_EFFECT[:1]),), distribution="labels"),
        LABELS,
    ),
    "legacy-regressor": (legacy.mixed_model(), NUMBERS),
    "legacy-forecaster": (legacy.mixed_forecaster(), NUMBERS),
    "legacy-classifier": (legacy.mixed_classifier(), LABELS),
}


def arrays_of(name):
    """The names and shapes of what a learner saves, and of what only its checkpoints hold."""
    learner, tasks = STOCK[name]
    shared, local = jax.eval_shape(learner.init, KEY, summarize(tasks))
    leaves = named_leaves(shared) | named_leaves({"local": local})
    return [f"{name} {list(leaf.shape)}" for name, leaf in leaves.items()]


def checkpoint_arrays():
    state = begin(pacjax.maml(base.point(MLP(()))), optax.adam(0.1), KEY, summarize(NUMBERS))
    return list(Record(state).to_arrays(lambda state: state))


def tuning_arrays():
    """What `fit` adds to a model, and to a checkpoint."""
    shared = with_widths(pacjax.Shared({}, {}), Widths(0, 0))
    return [*named_leaves(shared), *named_leaves({"copies": Copies([0], [0], 0)})]


def search_arrays():
    return list(named_leaves({"search": searching.BLANK}))


def calls():
    """Each part that a file may name, with the names of its arguments."""
    found = set()
    for part in filter(stored_name, exported_parts()):
        # Flax adds these two to every module, and no file holds them.
        names = [n for n in inspect.signature(part).parameters if n not in ("parent", "name")]
        found.add(f"{stored_name(part)}({', '.join(names)})")
    return sorted(found)


if __name__ == "__main__":
    # Nothing recorded is replaced, so that running this cannot hide a change.
    known = json.loads(PATH.read_text())
    known["calls"] = sorted({*known["calls"], *calls()})
    known.setdefault("search", search_arrays())
    known.setdefault("tuning", tuning_arrays())
    known["learners"] |= {name: arrays_of(name) for name in STOCK if name not in known["learners"]}
    PATH.write_text(json.dumps(known, indent=1) + "\n")
