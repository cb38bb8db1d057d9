"""Which members a problem gets: their effects, likelihoods and links."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pacjax.auto.calendar import Calendar
from pacjax.auto.families import choosing, count, hurdle, share
from pacjax.auto.problem import Problem, is_constant_within_tasks
from pacjax.auto.roles import Roles
from pacjax.auto.stack.scored import MOST_ZEROS
from pacjax.mixed.likelihoods import binomial, ordinal, poisson, presence, probit, student
from pacjax.mixed.model import Term
from pacjax.mixed.priors import Arrays
from pacjax.mixed.standardizing import skewness
from pacjax.mixed.unknowns import Feature

# Of the largest target to the least, below which a link is nearly a line.
_LEAST_RATIO_FOR_LINKS, _LEAST_SKEWNESS = 3, 0.1
_SMALL_COUNT, _LEAST_SMALL, _FEWEST_MULTIPLES = 5, 0.02, 20
_MOST_CLASSES_FOR_LINEAR_TEAM, _MOST_TIES = 8, 0.3
# Columns with a curve of their own; columns in the kernels; levels of a category in those.
_MOST_CURVES, _MOST_KERNEL_COLUMNS, _MOST_KERNEL_LEVELS = 16, 32, 12
_MOST_PARENT_SLOPES = 12
_NUM_CENTRES, _NUM_TIME_HARMONICS = 96, 24
# Of a curve: their range, which the table's rows decide within, and the most of all curves.
_HARMONICS, _ROWS_PER_HARMONIC, _MOST_WAVES = (8, 24), 2_000, 192
_NUM_KNOTS, _MOST_KNOTS, _MOST_CYCLE_HARMONICS = 80, 140, 16
# The length scales that a series' own deviations and its own trend are expected to have.
_ROUGH_STEPS, _TREND_STEPS = 8, 50
# A label says little about its noise, so that may vary less from row to row.
_NOISE_FREEDOM_OF_LABELS = 0.2


class Formula(NamedTuple):
    """A member to be fitted.

    Attributes:
        team: Its name for users. Members that each see one class share a name.
        likelihood: That part of the model.
        flexible: Whether it has curves and kernels, besides lines and curves in time.
        logarithms: Whether skewed inputs enter as their logarithms.
        robust: Whether its likelihood may learn heavy tails.
        part: What it predicts: the "target", the "amount" above zero, or that one's "presence".
        pooled: Whether it ignores the tasks.
        is_sparse: Whether it sees counts that are too rare to show their overdispersion.
        levels: If it sees each series in a unit of its own, that for each row.
        cut: For labels, a number that members which see the classes alike share.
    """

    team: str
    likelihood: Arrays
    flexible: bool
    logarithms: bool = True
    robust: bool = False
    part: str = "target"
    pooled: bool = False
    is_sparse: bool = False
    levels: np.ndarray | None = None
    cut: int = 0

    @property
    def power(self) -> float:
        """That of the target which its effects add up on. Zero stands for a logarithm."""
        link = self.likelihood.get("student", {}).get("link")
        return {0: 1.0, 1: 0.5}.get(link, 0.0) * (self.levels is None)


class Columns(NamedTuple):
    """The places of all inputs, of the time, of those with a curve, and of those in the kernels.

    `gaps` mark the inputs that are often missing in training. `of_parent` are those in which a
    parent has slopes, if tasks have parents. For `size` and `coded`, see `Roles`.
    """

    inputs: np.ndarray
    time: np.ndarray
    curved: np.ndarray
    near: np.ndarray
    gaps: np.ndarray
    num_centres: int
    num_harmonics: int
    size: np.ndarray
    has_trials: bool
    coded: Mapping[int, int]
    of_parent: np.ndarray | None
    num_times: int

    @classmethod
    def of(
        cls,
        roles: Roles,
        features: list[Feature],
        x: np.ndarray,
        y: np.ndarray,
        has_parents: bool = False,
        num_rows: int = 0,
    ) -> "Columns":
        """Where they are too many for the flexible effects, those go in that tell most of `y`."""
        x, gaps = x[:, : len(roles.groups)], np.array([f.mark for f in features if f.has_gaps], int)
        distinct, levels = np.array([len(np.unique(column)) for column in x.T]), roles.num_levels
        by_strength, inputs = np.argsort(-_strengths(x, y), kind="stable"), np.arange(x.shape[1])

        def strongest(allowed: np.ndarray, most: int) -> np.ndarray:
            return np.sort(by_strength[allowed[by_strength]][:most])

        is_time, varies = inputs == roles.time, distinct > 1
        curved = strongest((distinct > 2) & (levels == 1) & ~is_time, _MOST_CURVES)
        # A calendar has effects of its own.
        is_free = ~is_time | (roles.calendar is None)
        near = strongest(is_free & varies & (levels <= _MOST_KERNEL_LEVELS), _MOST_KERNEL_COLUMNS)
        num_centres = min(len(np.unique(x[:, near], axis=0)), _NUM_CENTRES)
        size = np.array(roles.size[1:] if roles.size else [], int)
        others = strongest(varies & ~is_time & (levels <= _MOST_KERNEL_LEVELS), _MOST_PARENT_SLOPES)
        of_parent = np.r_[inputs[is_time], others] if has_parents else None
        affordable = min(num_rows // _ROWS_PER_HARMONIC, _MOST_WAVES // max(len(curved), 1))
        flexible = curved, near, gaps, num_centres, int(np.clip(affordable, *_HARMONICS))
        sized, num_times = (size, "trials" in roles.named), int(distinct[is_time].sum())
        return cls(inputs, inputs[is_time], *flexible, *sized, roles.coded, of_parent, num_times)


def terms(formula: Formula, columns: Columns, calendar: Calendar | None = None) -> list[Term]:
    """The effects of a member, less those without columns. The calendar is in its standard time."""
    inputs, time, curved, near, gaps, num_centres, num_harmonics, size, has_trials, *_ = columns
    curved, near = (curved, near) if formula.flexible else (curved[:0], near[:0])
    of_calendar = (
        [] if calendar is None else _of_calendar(formula, time, calendar, columns.num_times)
    )
    time = time if calendar is None else time[:0]
    in_time, time_first = {"is_time": True}, {"num_times": len(time)}
    is_cut = {"probit", "presence", "ordinal"} & formula.likelihood.keys()
    freedom = {"freedom": _NOISE_FREEDOM_OF_LABELS} if is_cut else {}
    freedom = {"freedom": _NOISE_FREEDOM_OF_LABELS, "std": 0.7} if formula.is_sparse else freedom
    shared = [
        Term("linear", inputs),
        Term("cosine", time, _NUM_TIME_HARMONICS, in_time),
        Term("cosine", curved, num_harmonics),
        Term("radial", near, num_centres),
        Term("gap_noise", gaps),
        *(Term("crossed", np.array([column]), count) for column, count in columns.coded.items()),
        # Those who succeed may get more trials.
        Term("cosine", size if has_trials else size[:0], _HARMONICS[0]),
        # The other likelihoods have it built in.
        Term("sampling_noise", size if "student" in formula.likelihood else size[:0]),
    ]
    of_tasks = [
        Term("random_slopes", time, options=in_time),
        Term("random_slopes", inputs),
        # With a short length scale, it would stand in for the noise.
        Term("smooth", near[:0] if formula.is_sparse else near),
        Term("smooth", time, options=in_time),
        Term("rough", time),
    ]
    both = np.r_[time, near]
    levels = [Term("random_intercept"), Term("gain"), Term("correlated", both, options=time_first)]
    parent = [] if columns.of_parent is None else [Term("parent", columns.of_parent)]
    return [
        Term("intercept"),
        *(term for term in shared + ([] if formula.pooled else of_tasks) if len(term.columns)),
        *([] if formula.pooled else levels + of_calendar + parent),
        Term("noise", both, options=time_first | freedom),
    ]


def _of_calendar(
    formula: Formula, time: np.ndarray, calendar: Calendar, num_times: int
) -> list[Term]:
    # A knot at each of a few times, or a cycle would be fitted to the shocks between two.
    step, size = calendar.step, max(5 * (num_times + 2) // 4 + 1, _NUM_KNOTS)
    found = [
        Term("level", time, size if size <= _MOST_KNOTS else _NUM_KNOTS, {"step": step}),
        *[Term("amplitude")] * ("student" in formula.likelihood),
        Term("rough", time, options={"length": _ROUGH_STEPS * step}),
        Term("trend", time, options={"length": _TREND_STEPS * step}),
    ]
    for period in calendar.cycles.values():
        # A year has a little under 12 of the median month.
        count = int(min(period / step / 2 + 0.25, _MOST_CYCLE_HARMONICS))
        found.append(Term("cycle", time, count, {"period": period}))
        found.append(Term("periodic", time, options={"period": period}))
    return found


def of(problem: Problem, places: np.ndarray) -> list[Formula]:
    """The members. `places` are those of a sample of the rows."""
    rows = problem.rows
    if not problem.num_classes:
        return _for_numbers(problem)
    x, y = rows.x[places, : len(problem.roles.groups)].astype(float), rows.y[places]
    found = _for_labels(x, y, rows.owners[places], problem.num_classes)
    if is_constant_within_tasks(rows):
        # A task's own level would explain every label, and leave nothing for the inputs.
        linear = (one for one in found if not one.flexible)
        found += [one._replace(team=f"pooled {one.team}", pooled=True) for one in linear]
    return found


def _for_numbers(problem: Problem) -> list[Formula]:
    """A linear and a flexible member for each likelihood and link that the values allow.

    Heavy tails resist outliers, but move the mean of a skewed target towards its median. So only
    some members have them.
    """
    y, size, family = problem.rows.y.astype(float), problem.sizes, problem.family
    links, rates, has_trials = ["identity"], y / size, problem.size_role == "trials"
    is_rate = has_trials or problem.size_role == "exposure"
    is_scale = np.ptp(y) < ordinal.MOST_STEPS and (family == "ordinal" or choosing.is_scale(y))
    is_scale &= not is_rate
    has_range = rates.max() > _LEAST_RATIO_FOR_LINKS * rates.min() >= 0
    is_skewed = has_range and (share.looks_like(y) or skewness(rates) > _LEAST_SKEWNESS)
    if is_skewed and not (is_scale or has_trials):
        links += ["square root", "logit" if share.looks_like(y) and not is_rate else "logarithm"]
    has_hurdle = hurdle.has_both_parts(y) if family == "hurdle" else hurdle.looks_like(y)
    # Zeros among counts of events come from small exposures.
    are_events = is_rate and family == "auto" and count.looks_like(y) and 1 in y
    has_hurdle &= not (has_trials or are_events)
    likelihoods = {link: {"student": student.measure(link, y, size)} for link in links}
    # A logarithm serves as well for large ones.
    has_small_counts = np.ptp(y) and np.mean(y <= _SMALL_COUNT) > _LEAST_SMALL and not is_scale
    if has_trials:
        likelihoods["binomial"] = {"binomial": binomial.measure(y, size)}
    elif count.FAMILY.admits(y).all() and (is_rate or family == "count" or has_small_counts):
        # A shared level may vary by orders of magnitude, as epidemics do, but it has a ceiling.
        most = {"most_variance": 1.0} if problem.roles.calendar else {}
        likelihoods["Poisson"] = {"poisson": poisson.measure(y, size, **most)}
    if is_scale and np.ptp(y):
        likelihoods["ordinal"] = {"ordinal": ordinal.measure(y)}
    # Heavy tails would take all but the commonest value for outliers.
    is_tied = np.unique(rates, return_counts=True)[1].max() > _MOST_TIES * len(y)
    found = [
        Formula(
            _named(name, flexible), part, flexible, name != "identity", not (flexible or is_tied)
        )
        for name, part in likelihoods.items()
        for flexible in (False, True)
    ]
    if np.sum(y > 1) < min(_FEWEST_MULTIPLES, _LEAST_SMALL * len(y)):
        found = [
            one._replace(is_sparse="student" not in one.likelihood and not is_scale)
            for one in found
        ]
    robust = {"team": "robust flexible raw", "logarithms": len(likelihoods) == 1, "robust": True}
    if not is_tied:
        found.insert(2, found[1]._replace(**robust))  # type: ignore[arg-type]
    if problem.roles.calendar and "logarithm" in links and np.mean(y == 0) < MOST_ZEROS:
        levels, name = problem.levels, "relative"
        relative = {"student": student.measure("identity", y, size * levels)}
        found = [one for one in found if one.team != "flexible raw"]
        found += [
            Formula(_named(name, flexible), relative, flexible, robust=not flexible, levels=levels)
            for flexible in (False, True)
        ]
    if is_rate and likelihoods.keys() & {"Poisson", "binomial"} and not has_hurdle:
        # A rate of a few events is far from normal under any link.
        others = (
            [] if has_small_counts else [one for one in found if one.team == "flexible logarithm"]
        )
        found = [one for one in found if "student" not in one.likelihood] + others
    if has_hurdle:
        parts = {
            "amount": {"student": student.measure("logarithm", y, size, skips_zeros=True)},
            "presence": {"presence": presence.measure(y)},
        }
        found = [one for one in found if "logarithm" not in one.team] + [
            Formula(_named("hurdle", flexible), likelihood, flexible, part=part)
            for part, likelihood in parts.items()
            for flexible in (False, True)
        ]
    return found


def _for_labels(x: np.ndarray, y: np.ndarray, tasks: np.ndarray, count: int) -> list[Formula]:
    """Members that see the classes in an order, and teams that see each against the rest."""
    given = np.arange(count)
    orders = [("ordinal" if count > 2 else "probit", given)]
    if count > 2:
        found = _likely_order(x, y, tasks, count)
        orders += [("reordered ordinal", found)] if abs(np.diff(found)).max() > 1 else []
        orders += [("one against the rest", (given == k).astype(int)) for k in given]
    return [
        Formula(_named(name, flexible), {"probit": probit.measure(steps, y)}, flexible, cut=cut)
        for cut, (name, steps) in enumerate(orders)
        for flexible in (False, True)
        if flexible or "ordinal" in name or count <= _MOST_CLASSES_FOR_LINEAR_TEAM
    ]


def _named(name: str, flexible: bool) -> str:
    return f"{'flexible' if flexible else 'linear'} {name.replace('identity', 'raw')}"


def _strengths(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """How much of the variance of the targets' ranks a parabola in each column explains."""
    ranks = np.searchsorted(np.sort(y), y).astype(float)
    line = x - x.mean(axis=0)
    curves = line, line**2 - np.mean(line**2, axis=0)
    return np.sum([(ranks @ c) ** 2 / np.maximum(np.sum(c**2, axis=0), 1e-300) for c in curves], 0)


def _likely_order(x: np.ndarray, y: np.ndarray, tasks: np.ndarray, num_classes: int) -> np.ndarray:
    """Each class's place along the axis on which their rows differ most.

    Words come in the alphabet's order, such as high, low, mid. This is correspondence analysis of
    the classes against the tasks, the columns and their squares.
    """
    members = (y[:, None] == np.arange(num_classes)).astype(float)
    totals = np.zeros((tasks.max() + 1, num_classes))
    np.add.at(totals, tasks, members - members.mean(axis=0))
    profiles = [totals / np.sqrt(np.maximum(np.bincount(tasks), 1))[:, None]]
    for columns in (x, (x - x.mean(axis=0)) ** 2):
        columns = columns - columns.mean(axis=0)
        profiles.append((columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)).T @ members)
    sizes = np.sqrt(members.sum(axis=0) + 1)
    axis = np.linalg.svd(np.concatenate(profiles) / sizes, full_matrices=False).Vh[0]
    return np.argsort(np.argsort(axis / sizes))
