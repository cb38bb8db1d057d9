"""What each preset runs, and with which settings. Those of `cpu` come from validation tasks."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import optax

from experiments.mnist.published import PUBLISHED
from experiments.mnist.tasks import NUM_TASKS, TASK_SIZE
from pacjax.base import natural_gradient

SWAPS = 100, 200, 300
NOT_ADAPTED, WARM_ONLY, SCRATCH = "Catoni, not adapted", "warm start only", "from scratch"
# The lines of Guan & Lu's Figure 1, then those of their Figures 2 and 3.
FIRST_FIGURE = [(method, 200) for method in ("Catoni", "kl", "Amit & Meir", "Pentina & Lampert")]
OTHER_FIGURES = [(method, swaps) for swaps in SWAPS for method in ("Catoni", "kl")]


class Rates(NamedTuple):
    """Adam's rates in meta-training.

    Attributes:
        mean, variance: Those of the prior's means and log-variances. With a `variance` of None,
            everything has the constant rate `mean`.
        weight_decay: Of the prior's means.
        of_task: A training task's posterior multiplies the rates by these: the first layer's
            means by the one, and all else by the other.
        first_layer: Multiplies the rates of the first layer's means. With it, the weights into a
            unit share Adam's second moment, and the prior's deviation there is not trained.
    """

    mean: float = 3e-4
    variance: float | None = 2e-2
    weight_decay: float = 0.0
    of_task: tuple[float, float] = (1.0, 1.0)
    first_layer: float | None = None


@dataclasses.dataclass(frozen=True)
class Study:
    """A network and how it is trained.

    Attributes:
        warm_steps, warm_rate: Of the warm start, if there is one.
        first_layer_std: Where the prior's deviation starts in the first layer, if not as elsewhere.
        log_var: Where all other log-variances start.
        meta_steps, meta_rates: Of the method itself.
        meta_tasks, meta_rows: The tasks in one of its steps, and the rows of each.
        init_scale: Multiplies the prior's means at a random start: the first layer's, and the rest.
        catoni_constant: C2, which weighs a task's KL by 1 / ln C2.
        inner_optimizer, inner_steps, inner_rows, inner_rate: A new task's descent.
        maml_steps, maml_rate: MAML's inner steps in training and on a new task, and their rate.
        scratch_steps: The full-batch steps of a network that is trained on a new task alone.
        num_draws: For the sampling error of each certificate.
    """

    hidden: tuple[int, ...] = (400, 400, 400)
    warm_steps: int = 0
    warm_rate: float = 2e-3
    first_layer_std: float | None = None
    log_var: float = -10.0
    meta_steps: int = 150
    meta_tasks: int = NUM_TASKS
    meta_rows: int = 128
    meta_rates: Rates = dataclasses.field(default_factory=Rates)
    init_scale: tuple[float, float] = (1.0, 1.0)
    catoni_constant: float = 3.0
    inner_optimizer: Callable[..., optax.GradientTransformation] = natural_gradient
    inner_steps: int = 96
    inner_rows: int = 250
    inner_rate: float = 1.8
    maml_steps: tuple[int, int] = (1, 50)
    maml_rate: float = 0.1
    scratch_steps: int = 60
    num_draws: int = 40_000

    @property
    def of_training(self) -> "Study":
        """The study without the settings that only new tasks use, so that they share a prior."""
        return dataclasses.replace(self, inner_steps=0, inner_rows=0, num_draws=0)


class Cell(NamedTuple):
    """One method, trained on `num_tasks` of `size` rows each and scored on `new_tasks`."""

    group: str
    study: Study
    method: str
    swaps: int
    new_tasks: int
    num_tasks: int = NUM_TASKS
    size: int = TASK_SIZE

    @property
    def setting(self) -> str:
        """Such as `swaps_100`, or `small_200_n2` for a point of a figure."""
        count = "" if self.num_tasks == NUM_TASKS else f"_n{self.num_tasks}"
        size = "" if self.size == TASK_SIZE else f"_m{self.size}"
        return f"{self.group}_{self.swaps}{count}{size}"


def _table(group: str, study: Study, new_tasks: int) -> list[Cell]:
    return [Cell(group, study, method, swaps, new_tasks) for swaps in SWAPS for method in PUBLISHED]


def _curves(
    group: str, study: Study, new_tasks: int, counts: list[int], sizes: list[int]
) -> list[Cell]:
    points = [(count, TASK_SIZE) for count in counts] + [(NUM_TASKS, size) for size in sizes]
    lines = sorted(dict.fromkeys(FIRST_FIGURE + OTHER_FIGURES), key=lambda line: line[1])
    return [
        Cell(group, study, method, swaps, new_tasks, *point)
        for method, swaps in lines
        for point in points
    ]


def _random_start() -> list[Cell]:
    study = Study(
        first_layer_std=0.3,
        log_var=-9.0,
        meta_steps=8000,
        meta_tasks=1,
        meta_rows=256,
        meta_rates=Rates(7e-4, 2e-3, weight_decay=0.05, of_task=(0.15, 0.02), first_layer=43.0),
        init_scale=(0.1, 0.5),
        catoni_constant=12.0,
    )
    cells = [
        Cell("random_start", study, method, swaps, 10)
        for swaps in SWAPS
        for method in ("Catoni", "kl", "Amit & Meir")
    ]
    longer = dataclasses.replace(study, meta_steps=24_000)
    return [*cells, Cell("random_start_longer", longer, "Catoni", 200, 10)]


def _cpu() -> list[Cell]:
    large = {
        swaps: Study(warm_steps=steps, first_layer_std=std, catoni_constant=12.0)
        for swaps, steps, std in [(100, 7000, 0.05), (200, 12_000, 0.055), (300, 18_000, 0.07)]
    }
    small = Study(
        hidden=(64, 64),
        warm_steps=2000,
        warm_rate=4e-3,
        first_layer_std=0.05,
        meta_rows=64,
        meta_rates=Rates(1e-3, 3e-2),
        inner_steps=48,
        inner_rate=2.0,
        maml_rate=0.3,
        num_draws=20_000,
    )
    counts = {"Catoni": 20, NOT_ADAPTED: 5, WARM_ONLY: 5, SCRATCH: 2}
    return [
        *_random_start(),
        *(
            Cell("swaps", large[swaps], method, swaps, count)
            for method, count in counts.items()
            for swaps in SWAPS
        ),
        *_table("small", small, 10),
        *_curves("small", small, 5, [1, 2, 5], [2000, 10_000]),
    ]


def _paper() -> list[Cell]:
    # 150 epochs of the training tasks, and 200 of a new one, in batches of 128.
    study = Study(
        meta_steps=150 * TASK_SIZE // 128,
        meta_rates=Rates(1e-3, None),
        inner_optimizer=optax.adam,
        inner_steps=200 * 2000 // 128,
        inner_rows=128,
        inner_rate=1e-3,
        maml_steps=(2, 200),
        scratch_steps=200,
        num_draws=1_000_000,
    )
    naive = [Cell("swaps", study, m, swaps, 20) for swaps in SWAPS for m in (NOT_ADAPTED, SCRATCH)]
    sizes = list(range(5000, TASK_SIZE, 5000))
    curves = _curves("swaps", study, 20, list(range(1, NUM_TASKS)), sizes)
    return [*_table("swaps", study, 20), *naive, *curves]


def _quick() -> list[Cell]:
    study = Study(
        hidden=(16,),
        warm_steps=150,
        warm_rate=1e-2,
        first_layer_std=0.03,
        meta_steps=5,
        meta_rows=16,
        inner_steps=10,
        inner_rate=2.0,
        maml_steps=(1, 5),
        num_draws=4000,
    )
    return [Cell("small", study, method, 100, 2, 2, 2000) for method in ("Catoni", "MAML")]


PRESETS = {"quick": _quick(), "cpu": _cpu(), "paper": _paper()}
