"""Optuna's samplers from scratch, on a finite list of candidates."""

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from experiments.search.protocol import Policy

# With their default settings, so each starts with ten random trials. The second needs torch.
SAMPLERS = {"TPE": optuna.samplers.TPESampler, "Optuna's GP": optuna.samplers.GPSampler}


def from_scratch(name: str, settings: pd.DataFrame, seed: int) -> Policy:
    """The untried row nearest to the sampler's proposal, which is told that row's own settings."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=SAMPLERS[name](seed=seed))
    columns = {str(column): np.array(cells.tolist()) for column, cells in settings.items()}
    space: dict[str, BaseDistribution] = {
        column: FloatDistribution(float(cells.min()), float(cells.max()))
        if cells.dtype.kind in "fi"
        else CategoricalDistribution(np.unique(cells).tolist())
        for column, cells in columns.items()
    }

    def gaps(column: str, value: float | str) -> np.ndarray:
        cells = columns[column]
        return cells != value if isinstance(value, str) else ((cells - value) / np.ptp(cells)) ** 2

    def policy(tried: list[int], losses: np.ndarray) -> int:
        if tried:
            row = {column: cells[tried[-1]].item() for column, cells in columns.items()}
            study.add_trial(optuna.create_trial(params=row, distributions=space, value=losses[-1]))
        proposal = study.ask(space)
        study.tell(proposal, state=optuna.trial.TrialState.FAIL)
        distances = np.sum([gaps(*item) for item in proposal.params.items()], axis=0, dtype=float)
        distances[tried] = np.inf
        nearest = np.flatnonzero(distances == distances.min())
        return int(np.random.default_rng([seed, len(tried)]).choice(nearest))

    return policy
