"""The three budgets, and the settings from which each cell of the grid starts."""

from collections.abc import Mapping
from typing import NamedTuple

from experiments.images.grid import METHODS, Budget, Setting
from experiments.images.prototypes import Training

SIZES = (10, 20, 40, 80)
# Ding et al.'s Table 5: the outer rate, then the inner rate and alpha at each of SIZES.
_PUBLISHED = {
    "fomaml": (1e-3, (0.1, 0.03, 0.03, 0.03), (1, 1, 1, 1)),
    "maml": (1e-3, (0.1, 0.1, 0.03, 0.03), (1, 1, 1, 1)),
    "bmaml": (1e-4, (0.003, 0.003, 0.003, 0.0003), (1, 0.1, 0.1, 0.1)),
    "pacoh": (1e-4, (0.01, 0.003, 0.003, 0.003), (10, 1, 1, 1)),
    "pacmaml": (1e-3, (0.03, 0.01, 0.01, 0.01), (1, 1, 10, 1)),
}


class Preset(NamedTuple):
    """What to run.

    Attributes:
        classifiers: For each data set, how to train the certified classifier.
        certified_tasks: The test episodes behind its accuracy and first certificate.
        frozen_blocks: With 3, the grid meta-trains a dense layer and the head on that classifier's
            first three blocks. With 0 it meta-trains a whole Conv4.
    """

    classifiers: Mapping[str, Training]
    certified_tasks: int
    frozen_blocks: int
    budget: Budget
    sizes: tuple[int, ...] = SIZES
    methods: tuple[str, ...] = METHODS


def plan(data_set: str, method: str, size: int, budget: Budget) -> tuple[Setting, Budget]:
    """Where a cell's search starts. On mini-ImageNet that is the published setting, which stays."""
    if data_set != "mini_imagenet":
        # PACOH and PACMAML multiply the loss by a temperature, so they start at a lower rate.
        return Setting(1e-3, 0.03 if method in ("pacoh", "pacmaml") else 0.1), budget
    outer_rate, inner_rates, alphas = _PUBLISHED[method]
    place = SIZES.index(size)
    return Setting(outer_rate, inner_rates[place], float(alphas[place])), budget._replace(trials=1)


PRESETS = {
    "quick": Preset(
        {"omniglot": Training(steps=60, ways=5, shots=1, queries=1, filters=8)},
        certified_tasks=84,
        frozen_blocks=3,
        budget=Budget(steps=100, trials=2, seeds=1, validation_tasks=20, test_tasks=100),
        sizes=(10,),
        methods=("pacoh", "pacmaml"),
    ),
    "cpu": Preset(
        {
            "omniglot": Training(steps=5000, ways=32, shots=1, queries=1),
            "cifar_fs": Training(steps=2400, ways=16, shots=2, queries=2, mirror=True),
        },
        certified_tasks=1000,
        frozen_blocks=3,
        budget=Budget(steps=800, trials=6, seeds=3, validation_tasks=200, test_tasks=1000),
    ),
    "paper": Preset(
        {
            "mini_imagenet": Training(steps=60_000, ways=30, shots=1, queries=3, mirror=True),
            "omniglot": Training(steps=60_000, ways=60, shots=1, queries=3),
            "cifar_fs": Training(steps=20_000, ways=30, shots=1, queries=3, mirror=True),
        },
        certified_tasks=5000,
        frozen_blocks=0,
        budget=Budget(steps=60_000, trials=7, seeds=1, validation_tasks=600, test_tasks=2000),
    ),
}
