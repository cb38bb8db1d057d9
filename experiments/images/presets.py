"""The three budgets, and the settings from which each cell of the grid starts."""

from collections.abc import Mapping
from typing import NamedTuple

from experiments.images.grid import METHODS, Budget, Setting
from experiments.images.prototypes import Training

SIZES = (10, 20, 40, 80)
GIBBS = ("pacoh", "pacmaml")
# Ding et al.'s Table 5: the outer rate, then the inner rate and alpha at each of SIZES.
_PUBLISHED = {
    "fomaml": (1e-3, (0.1, 0.03, 0.03, 0.03), (1, 1, 1, 1)),
    "maml": (1e-3, (0.1, 0.1, 0.03, 0.03), (1, 1, 1, 1)),
    "bmaml": (1e-4, (0.003, 0.003, 0.003, 0.0003), (1, 0.1, 0.1, 0.1)),
    "pacoh": (1e-4, (0.01, 0.003, 0.003, 0.003), (10, 1, 1, 1)),
    "pacmaml": (1e-3, (0.03, 0.01, 0.01, 0.01), (1, 1, 10, 1)),
}


class Grid(NamedTuple):
    """Methods against observed sizes.

    Attributes:
        frozen: Whether to meta-train a dense layer and the head on the certified classifier's
            first three blocks. If not, a whole Conv4 is meta-trained from scratch.
        width: Of that layer, or of all blocks.
        searches_once: Whether larger tasks take the setting that the smallest chose.
        outer_rate: Where the search for Adam's rate starts.
        side: The pixels to which a side of the images is shrunk, if any.
    """

    data_sets: tuple[str, ...]
    frozen: bool
    budget: Budget
    width: int = 64
    outer_rate: float = 1e-3
    sizes: tuple[int, ...] = SIZES
    methods: tuple[str, ...] = METHODS
    searches_once: bool = False
    side: int | None = None

    def plan(self, data_set: str, method: str, size: int) -> tuple[Setting, Budget]:
        """Where a cell's search starts. On mini-ImageNet it stays at the published setting."""
        if data_set == "mini_imagenet":
            outer_rate, inner_rates, alphas = _PUBLISHED[method]
            place = SIZES.index(size)
            setting = Setting(outer_rate, inner_rates[place], float(alphas[place]))
            return setting, self.budget._replace(trials=1)
        # PACOH and PACMAML multiply the loss by a temperature, so they start at a lower rate.
        return Setting(self.outer_rate, 0.03 if method in GIBBS else 0.1), self.budget


class Preset(NamedTuple):
    """What to run.

    Attributes:
        classifiers: For each data set, how to train the certified classifier.
        certified_tasks: The test episodes behind its accuracy and first certificate.
        most_classes: Keep just the first classes of each split.
    """

    classifiers: Mapping[str, Training]
    certified_tasks: int
    grids: tuple[Grid, ...]
    most_classes: int | None = None


PRESETS = {
    "quick": Preset(
        {"omniglot": Training(steps=100, ways=10, shots=1, queries=1, filters=16)},
        certified_tasks=25,
        most_classes=100,
        grids=(
            Grid(
                ("omniglot",),
                frozen=True,
                budget=Budget(steps=100, trials=2, seeds=1, validation_tasks=20, test_tasks=40),
                sizes=(10,),
                methods=GIBBS,
            ),
        ),
    ),
    "cpu": Preset(
        {
            "omniglot": Training(steps=5000, ways=32, shots=1, queries=1),
            "cifar_fs": Training(steps=2400, ways=16, shots=2, queries=2, mirror=True),
        },
        certified_tasks=1000,
        grids=(
            Grid(
                ("omniglot", "cifar_fs"),
                frozen=True,
                budget=Budget(steps=800, trials=6, seeds=3, validation_tasks=200, test_tasks=1000),
            ),
            Grid(
                ("omniglot",),
                frozen=False,
                budget=Budget(3000, 5, seeds=2, validation_tasks=200, test_tasks=1000, queries=5),
                width=16,
                outer_rate=3e-3,
                searches_once=True,
                side=16,
            ),
        ),
    ),
    "paper": Preset(
        {
            "mini_imagenet": Training(steps=60_000, ways=30, shots=1, queries=3, mirror=True),
            "omniglot": Training(steps=60_000, ways=60, shots=1, queries=3),
            "cifar_fs": Training(steps=20_000, ways=30, shots=1, queries=3, mirror=True),
        },
        certified_tasks=5000,
        grids=(
            Grid(
                ("mini_imagenet", "omniglot", "cifar_fs"),
                frozen=False,
                budget=Budget(60_000, trials=6, seeds=1, validation_tasks=600, test_tasks=2000),
            ),
        ),
    ),
}
