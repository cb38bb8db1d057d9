"""The sampler, which sends each parameter to the search or to a fallback."""

import threading
import warnings
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pacjax.data.checks import require_count
from pacjax.extras import import_extra

import_extra("optuna", "optuna")

from optuna.distributions import BaseDistribution  # noqa: E402
from optuna.samplers import BaseSampler, PartialFixedSampler, TPESampler  # noqa: E402
from optuna.search_space import intersection_search_space  # noqa: E402
from optuna.study import Study  # noqa: E402
from optuna.trial import FrozenTrial, TrialState  # noqa: E402

from pacjax.optuna.parameters import losses_of  # noqa: E402
from pacjax.optuna.proposing import Experience, Row  # noqa: E402
from pacjax.search.fitting import MAX_COLUMNS  # noqa: E402

Space = dict[str, BaseDistribution]
# A trial's attribute for all the values chosen for it. Optuna stores only those that the objective
# has asked for, which says too little of a trial that is running, or that stopped early.
_PLAN = "pacjax:plan"


class MetaSampler(BaseSampler):
    """Chooses a study's trials with what earlier studies of similar tasks have shown.

    Parameters are matched by name. Their ranges and choices may differ between studies, as may the
    direction and the unit of the objective. A pruned trial ranks behind the complete ones, and a
    failed one last. Running trials are not repeated. It keeps to where the study's constraints
    are likely to hold.

    Args:
        earlier_studies: Finished studies with one objective each. They are read once, here.
        seed: Decides every random draw. None draws one.
        fallback: By default TPE. With one warning, it gets the parameters that are new or were
            conditional in every earlier study, the widest categories if there are over 200 inputs,
            and all parameters of a study with several objectives. It also takes over once every
            combination of values has been tried.
    """

    def __init__(
        self,
        earlier_studies: Iterable[Study],
        *,
        seed: int | None = 0,
        fallback: BaseSampler | None = None,
    ) -> None:
        require_count(0, seed=seed)
        studies = list(earlier_studies) if isinstance(earlier_studies, Iterable) else [None]
        if not all(isinstance(study, Study) for study in studies):
            raise TypeError(
                "`earlier_studies` must be a list of optuna.Study. Open stored ones with "
                "optuna.load_study."
            )
        if not isinstance(fallback, BaseSampler | None):
            raise TypeError(
                f"fallback={fallback!r} is no sampler. Pass one such as optuna's TPESampler()."
            )
        if several := [study.study_name for study in studies if len(study.directions) > 1]:
            message = f"MetaSampler cannot learn from {several}, which have several objectives."
            warnings.warn(message, stacklevel=2)
        self._seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
        self._is_own_fallback = fallback is None
        self._fallback = fallback or TPESampler(seed=self._seed, multivariate=False)
        single = [study for study in studies if len(study.directions) == 1]
        self._experience, self._has_warned = Experience.of(single, self._seed), False
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> Space:
        """The known parameters that all complete trials share, and those of the fallback."""
        space = intersection_search_space(_trials_of(study))
        known = {name: d for name, d in space.items() if self._knows(study, name, d)}
        return self._fallback.infer_relative_search_space(study, trial) | known

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: Space) -> Row:
        """A value for each parameter of the space."""
        known = {name: d for name, d in search_space.items() if self._knows(study, name, d)}
        found = self._propose(study, trial, known) if known else {}
        if rest := {name: d for name, d in search_space.items() if name not in found}:
            self._warn(study, rest)
            # Some samplers, such as GPSampler, choose well only in their whole space.
            space = self._fallback.infer_relative_search_space(study, trial)
            found = self._fallback.sample_relative(study, trial, space) | found
        return {
            name: found[name] if name in found else self._fall_back(study, trial, name, d)
            for name, d in search_space.items()
        }

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """The best value, given the trial's values so far and the best for those still to come."""
        if self._knows(study, param_name, param_distribution):
            found = self._propose(study, trial, {param_name: param_distribution})
            if param_name in found:
                return found[param_name]
        return self._fall_back(study, trial, param_name, param_distribution)

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        """Passed on to the fallback."""
        self._fallback.before_trial(study, trial)

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Passed on to the fallback."""
        self._fallback.after_trial(study, trial, state, values)

    def reseed_rng(self) -> None:
        """Passed on to the fallback. The search's own draws differ by the trial's number."""
        self._fallback.reseed_rng()

    def _knows(self, study: Study, name: str, distribution: BaseDistribution) -> bool:
        if self._experience is None or len(study.directions) > 1:
            return False
        return self._experience.knows(name, distribution)

    def _fall_back(self, study: Study, trial: FrozenTrial, name: str, d: BaseDistribution) -> Any:
        self._warn(study, {name: d})
        fallback = self._fallback
        if self._is_own_fallback:
            # Workers have the same seed, and their trials' numbers tell them apart.
            seed = zlib.crc32(f"{self._seed} {trial.number} {name}".encode())
            fallback = TPESampler(seed=seed, multivariate=False)
        return fallback.sample_independent(study, trial, name, d)

    def _warn(self, study: Study, space: Space) -> None:
        name = next((name for name, d in space.items() if not self._knows(study, name, d)), None)
        with self._lock:
            is_news = not (self._has_warned or name is None)
            self._has_warned |= is_news
        if is_news:
            cause = f"no earlier study has results for {name!r}, of this kind, in all its trials"
            if len(study.directions) > 1:
                cause = "this study has several objectives"
            elif self._experience is not None and name in self._experience.left_out:
                cause = f"it would take the search over {MAX_COLUMNS} inputs, one for each choice"
            warnings.warn(
                f"MetaSampler leaves {name!r} to its fallback, {type(self._fallback).__name__}: "
                f"{cause}. It does the same with other such parameters, without further warning.",
                stacklevel=2,
            )

    def _propose(self, study: Study, trial: FrozenTrial, asked: Space) -> Row:
        """Values for at least the `asked` parameters, or none if all combinations were tried."""
        assert self._experience is not None
        with self._lock:
            others = [t for t in _trials_of(study) if t.number != trial.number]
            complete = [t for t in others if t.state == TrialState.COMPLETE]
            # Until a trial is complete, the study is expected to ask for what the earlier ones did.
            expected = complete[-1].distributions if complete else self._experience.distributions
            fixed = _fixed_by(study.sampler) | trial.system_attrs.get("fixed_params", {})
            fixed |= trial.params
            free = {
                n: d for n, d in expected.items() if n not in fixed and self._knows(study, n, d)
            }
            rows = [_values(t, free | asked) for t in others]
            started = [i for i, row in enumerate(rows) if row]
            tried = [rows[i] for i in started], losses_of(others, study.direction)[started]
            generator = np.random.default_rng([self._seed, trial.number])
            found = self._experience.propose(generator, free | asked, fixed, others, tried) or {}
            study._storage.set_trial_system_attr(trial._trial_id, _PLAN, found)
        return found


def _trials_of(study: Study) -> list[FrozenTrial]:
    """All of them. Under HyperbandPruner, `get_trials` gives only those of one bracket."""
    return study._storage.get_all_trials(study._study_id, deepcopy=False)


def _fixed_by(sampler: BaseSampler) -> Row:
    """The values that samplers around this one put in place of its own."""
    if not isinstance(sampler, PartialFixedSampler):
        return {}
    return _fixed_by(sampler._base_sampler) | sampler._fixed_params


def _values(trial: FrozenTrial, space: Space) -> Row:
    """Those that it has, and unless it is complete, those of the space that it was to get."""
    plan = {} if trial.state == TrialState.COMPLETE else trial.system_attrs.get(_PLAN, {})
    return {name: value for name, value in plan.items() if name in space} | trial.params
