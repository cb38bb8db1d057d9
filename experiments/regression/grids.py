"""The candidates of each search. In a grid, a tuple lists values to combine with all others.

The `cpu` grids were grown in rounds, each around the best validation scores of those before it.
"""

import itertools
from typing import Any

from experiments.regression.published import METHODS
from experiments.regression.settings import SETTINGS

Grid = dict[str, Any]

_GCS, _HCT = "physionet_gcs", "physionet_hct"
_SMOOTH: Grid = {"network": "small elu"}
_PLAIN: Grid = {"steps": 1, "num_draws": 2}
_TWO_DRAWS: Grid = {"network": "small elu", "num_prior_draws": 2}
_SHORT: Grid = {"steps": 1000}


def _gibbs(prior: Any, hyper_prior: Any, rate: Any, weight: Any = None, **others: Any) -> Grid:
    """The deviations of the prior and the hyper-prior, and a new task's rate and temperature."""
    grid = {"prior_std": prior, "hyper_prior_std": hyper_prior, "inner_rate": rate, **others}
    return grid if weight is None else grid | {"new_task_temperature": weight}


# PACOH-NN differs from GOHP-NN by a tenth in one weight, so it searches only late rounds.
_GIBBS_ROUNDS = {
    _GCS: [
        _gibbs((0.1, 0.3), (0.5, 3.0), 0.3, (1.0, 10.0), **_SHORT, temperature=0.25),
        _gibbs(0.1, 30.0, (0.3, 0.8), 30.0, **_SHORT, temperature=(0.25, 1.0)),
        _gibbs(0.1, 3.0, (0.3, 0.8), 100.0, **_SHORT, temperature=0.25),
        _gibbs(0.1, 10.0, 0.2, (1.0, 10.0), **_SHORT, temperature=(0.25, 1.0), proposal_rank=3),
        _gibbs(0.1, 10.0, (0.1, 0.3), 40.0, **_SHORT, temperature=1.0, proposal_rank=3),
        _gibbs(0.15, 10.0, (0.1, 0.2), (10.0, 50.0), **_SHORT, temperature=0.25),
    ],
    _HCT: [
        _gibbs((0.05, 0.15), 10.0, 0.3, (2.0, 10.0, 50.0), **_SHORT, temperature=0.25),
        _gibbs(0.15, (1.0, 10.0), 0.15, (4.0, 10.0), **_SHORT, temperature=(0.1, 0.25)),
        _gibbs(0.15, 10.0, 0.15, (10.0, 25.0), **_SHORT, temperature=(0.05, 0.1)),
    ],
    "berkeley": [
        _gibbs((0.003, 0.02), (0.3, 3.0), (0.01, 0.06), steps=4000),
        _gibbs(0.003, (10.0, 100.0), (0.06, 0.3), steps=4000),
        _gibbs(0.0005, 10.0, (0.06, 0.3), steps=4000, learning_rate=(0.002, 0.012)),
        _gibbs(
            (0.001, 0.01),
            (3.0, 30.0),
            0.1,
            (1.0, 30.0),
            **_TWO_DRAWS,
            steps=6000,
            learning_rate=0.003,
        ),
        _gibbs(2e-4, (1.0, 5.0), 0.1, **_TWO_DRAWS, steps=12_000, learning_rate=(0.001, 0.004)),
        _gibbs(
            2e-4,
            1.0,
            (0.3, 1.0, 3.0),
            (100.0, 3000.0),
            **_TWO_DRAWS,
            steps=12_000,
            learning_rate=0.001,
        ),
        _gibbs(
            2e-4, 0.4, (0.1, 1.0), (1.0, 300.0), **_TWO_DRAWS, steps=12_000, learning_rate=0.001
        ),
        _gibbs(
            2e-4, 1.5, 0.3, (1.0, 100.0), **_TWO_DRAWS, steps=12_000, learning_rate=(5e-4, 0.001)
        ),
    ],
}
_PLAIN_BNN = [
    _PLAIN | {"inner_steps": 100, "inner_rate": (0.1, 0.2), "temperature": (1.0, 4.0, 15.0)}
]
_MARGINAL: list[Grid] = [{"steps": (30, 300, 1500), "learning_rate": (0.001, 0.01)}]
_MLAP: list[Grid] = [
    {"inner_steps": 50, "learning_rate": (0.001, 0.005), "inner_rate": (0.003, 0.01, 0.03)}
]
_OF_SMALL_TASKS: dict[str, list[Grid]] = {
    "plain-bnn": _PLAIN_BNN,
    "marginal-likelihood-gp": _MARGINAL,
    "mlap": _MLAP,
    "maml": [{"learning_rate": (0.001, 0.005), "inner_rate": (0.003, 0.01, 0.03)}],
    "bmaml": [{"steps": 1000, "inner_rate": (0.01, 0.03, 0.1)}],
    "pacoh-gp": [{"hyper_prior_std": (0.7, 1.5, 3.0, 10.0)}],
}
_OF_BERKELEY: dict[str, list[Grid]] = {
    "plain-bnn": [
        _SMOOTH
        | _PLAIN
        | {
            "inner_steps": 1000,
            "prior_std": (0.05, 0.15),
            "inner_rate": (0.03, 0.1),
            "temperature": (10.0, 300.0),
        }
    ],
    "marginal-likelihood-gp": _MARGINAL,
    "mlap": [
        _SMOOTH
        | {"initial_log_var": -18.0, "inner_steps": 50, "hyper_posterior_std": 1e-5, "steps": 8000}
        | {"learning_rate": (5e-4, 0.002), "inner_rate": (1e-5, 1e-4, 0.001)}
    ],
    "maml": [
        _SMOOTH
        | {"steps": 8000, "learning_rate": (0.001, 0.004), "inner_rate": (3e-4, 0.003, 0.02)},
        _SMOOTH | {"steps": 12_000, "learning_rate": 5e-4, "inner_rate": 0.005},
    ],
    "bmaml": [
        _SMOOTH
        | {"spread": 0.01, "steps": 2000, "learning_rate": (0.001, 0.004), "inner_rate": 0.03}
    ],
    "pacoh-gp": [{"steps": 3000, "hyper_prior_std": (1.0, 3.0, 10.0)}],
}

_CAUCHY_DRAWS: Grid = {"num_prior_draws": 10, "num_draws": 5, "inner_steps": 100}
_OF_CAUCHY: dict[str, list[Grid]] = {
    "plain-bnn": [{"steps": 1, "temperature": (3.0, 10.0, 30.0), "inner_rate": (0.1, 0.2)}],
    "marginal-likelihood-gp": [{"steps": (300, 1500), "learning_rate": (0.001, 0.005)}],
    "mlap": [{"learning_rate": (0.001, 0.005), "inner_rate": (0.003, 0.01, 0.03)}],
    "maml": [{"learning_rate": (0.001, 0.005), "inner_rate": (0.01, 0.03, 0.1)}],
    "bmaml": [{"inner_rate": (0.01, 0.03, 0.1)}],
    "pacoh-gp": [{"hyper_prior_std": (0.7, 1.5, 3.0, 10.0)}],
    **{
        method: [_gibbs((0.05, 0.1), (1.0, 3.0), (0.03, 0.1), **_CAUCHY_DRAWS)]
        for method in ("pacoh-nn", "gohp-nn")
    },
}

CPU: dict[tuple[str, str], list[Grid]] = {
    **{("cauchy", method): grids for method, grids in _OF_CAUCHY.items()},
    **{(s, m): grids for s in (_GCS, _HCT) for m, grids in _OF_SMALL_TASKS.items()},
    **{("berkeley", method): grids for method, grids in _OF_BERKELEY.items()},
    **{(setting, "gohp-nn"): rounds for setting, rounds in _GIBBS_ROUNDS.items()},
    **{(setting, "pacoh-nn"): rounds[-1:] for setting, rounds in _GIBBS_ROUNDS.items()},
}
CPU["berkeley", "pacoh-nn"] += _GIBBS_ROUNDS["berkeley"][5:6]
CPU["berkeley", "plain-bnn"] += [
    _SMOOTH
    | _PLAIN
    | {
        "inner_steps": 3000,
        "prior_std": 0.15,
        "inner_rate": (0.02, 0.05),
        "temperature": (100.0, 1000.0),
    }
]
CPU[_GCS, "marginal-likelihood-gp"] = [*_MARGINAL, _MARGINAL[0] | {"length_scale": 3.0}]

_LONG: Grid = {"steps": 20_000, "max_rows": 128, "learning_rate": (0.001, 0.003)}
_NETWORKS: Grid = _LONG | {"network": ("relu", "small elu")}
_RATES = 0.001, 0.003, 0.01, 0.03, 0.1
_GIBBS = _NETWORKS | _gibbs(
    (0.001, 0.03, 0.15),
    (1.0, 10.0),
    (0.03, 0.1),
    (1.0, 5.0, 25.0),
    temperature=(0.25, 1.0),
    proposal_rank=(0, 4),
    num_prior_draws=10,
    num_draws=5,
    inner_steps=300,
)
_AT_LENGTH = {
    "plain-bnn": {"steps": 1, "num_draws": 10, "inner_steps": 1000, "inner_rate": (0.03, 0.1)}
    | {
        "network": _NETWORKS["network"],
        "prior_std": (0.15, 0.3),
        "temperature": (1.0, 10.0, 300.0),
    },
    "marginal-likelihood-gp": _LONG | {"steps": (300, 20_000)},
    "mlap": _NETWORKS | {"initial_log_var": (-7.0, -18.0), "inner_rate": (1e-4, *_RATES)},
    "maml": _NETWORKS | {"inner_rate": _RATES},
    "bmaml": _NETWORKS | {"inner_rate": _RATES},
    "pacoh-gp": _LONG | {"hyper_prior_std": (0.3, 1.0, 3.0, 10.0)},
    "pacoh-nn": _GIBBS,
    "gohp-nn": _GIBBS,
}
PAPER = {(s, method): [_AT_LENGTH[method]] for s, method in itertools.product(SETTINGS, METHODS)}
