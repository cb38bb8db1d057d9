"""The default's arrays as a `Shared`, and the plain description from which their shapes follow."""

from typing import Any, NamedTuple

import jax
import numpy as np

from pacjax.auto.families import UNLIMITED, student
from pacjax.auto.stack import numbers, terms
from pacjax.core.arrays import namespace
from pacjax.core.learner import Shared
from pacjax.data import Scaling, Summary
from pacjax.data.task import AnyArray
from pacjax.mixed import model as mixed
from pacjax.mixed import standardizing
from pacjax.mixed.effects import EFFECTS
from pacjax.mixed.effects.interface import Sample, SharedEffect
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.priors import Arrays, Coordinates

# An effect's name, its number of columns, and the size of its basis in each.
Effect = tuple[str, int, int]
# The names of a member's likelihood and departures, and its effects.
Member = tuple[str, str, tuple[Effect, ...]]
_MADE_UP_ROWS = 256


class Layout(NamedTuple):
    """The arguments of `stacked_model`."""

    members: tuple[Member, ...]
    stack: tuple[tuple[str, tuple[str, ...]], ...]
    distribution: str
    num_components: int
    ordered: bool


def pack(
    members: list[tuple[list[mixed.Term], Arrays]], stack: Arrays, ordered: bool, summary: Summary
) -> tuple[Layout, Shared]:
    """Of fitted members and their stack, without what only training needed."""
    ((name, arrays),) = stack.get("distribution", {"labels": {"widths": [1]}}).items()
    regressions = tuple((key, tuple(stack[key])) for key in numbers.TERMS if key in stack)
    described = tuple(_described(*member) for member in members)
    layout = Layout(described, regressions, name, len(arrays["widths"]), ordered)
    template = _blank(layout, summary, np.zeros(summary.x_shape), np.ones(summary.x_shape))
    model = {"members": [arrays for _, arrays in members], "stack": stack}
    return layout, _shared(layout, summary, *(_picked(model, part) for part in template))


def unpack(particle: Shared) -> Arrays:
    """The `members` and the `stack`."""
    frozen = particle.frozen
    return {
        "members": _merged(particle.params["members"], frozen["members"]),
        "stack": frozen["stack"],
    }


def unit_scaling(layout: Layout, summary: Summary) -> Scaling:
    """It only checks shapes. Each member has its own scale, which needs the user's zero."""
    ones = np.ones(summary.x_mean.shape, summary.x_mean.dtype)
    scaling = Scaling(0 * ones, ones)
    one = np.ones(summary.y_mean.shape, summary.y_mean.dtype)
    is_label = layout.distribution == "labels"
    return scaling if is_label else scaling._replace(y_mean=0 * one, y_std=one)


def initial(layout: Layout, summary: Summary) -> Shared:
    """A model that has seen nothing but the summary."""
    scaling = Scaling.from_summary(summary, inputs=True, targets=False)
    return _shared(layout, summary, *_blank(layout, summary, scaling.x_mean, scaling.x_factor))


def _shared(layout: Layout, summary: Summary, params: Arrays, frozen: Arrays) -> Shared:
    """With one particle. NumPy's arrays stay so, which spares tracing hundreds of them."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    frozen = frozen | {"scaling": unit_scaling(layout, summary)}
    params, frozen = jax.tree.map(lambda a: namespace(a).asarray(a, dtype), (params, frozen))
    return Shared(jax.tree.map(lambda leaf: leaf[None], params), frozen)


def _blank(layout: Layout, summary: Summary, *scale: AnyArray) -> tuple[Arrays, Arrays]:
    """What `pacjax.fit` trains, and what it leaves. `scale` is the inputs' mean and factor."""
    count = len(layout.members)
    if layout.distribution == "labels":
        stack: Arrays = {"powers": np.full(count, 1 / count), "sharpening": 0.0}
    else:
        limits = {"normal": (-UNLIMITED, UNLIMITED), "share": (0.0, 1.0)}
        low, high = limits.get(layout.distribution, (0.0, UNLIMITED))
        widths = student.widths(student.DEGREES[0], layout.num_components)
        arrays = {"low": low, "high": high, "shift": 0.0, "widths": widths}
        stack = {key: terms.blank(numbers.TERMS[key], names, count) for key, names in layout.stack}
        stack["reference"] = {"centre": 0.0, "unit": 1.0, "log_std": 0.0}
        stack["distribution"] = {layout.distribution: arrays}
    inputs = {"inputs": standardizing.linear(*scale)}
    params, frozen = zip(*(_blank_member(one, summary) for one in layout.members), strict=True)
    return {"members": [*params]}, {"members": [inputs | one for one in frozen], "stack": stack}


def _blank_member(member: Member, summary: Summary) -> tuple[Arrays, Arrays]:
    (likelihood, departures, effects), (width,) = member, summary.x_shape
    generator = np.random.default_rng(0)
    sample = Sample(generator.normal(size=(_MADE_UP_ROWS, width)), np.arange(width), generator)
    trained, fixed, whole = [], [], []
    for name, num_columns, size in effects:
        arrays, priors = mixed.Term(name, np.arange(num_columns) % width, size).build(sample)
        coordinates, effect = Coordinates.of([priors]), EFFECTS[name]
        (values,) = coordinates.parameters(np.zeros(coordinates.size))
        whole.append({name: arrays | values})
        if isinstance(effect, SharedEffect):
            values = {key: values[key] for key in effect.basis_parameters}
        trained.append({name: values})
        fixed.append({name: arrays})
    size = mixed.shared_basis(whole, sample.x[:1]).shape[-1]
    return {"effects": trained, "weights": np.zeros(size)}, {
        "effects": fixed,
        "likelihood": {likelihood: LIKELIHOODS[likelihood].blank(summary)},
        "departures": {departures: {}},
        "root": 0.01 * np.eye(size),
    }


def _described(terms: list[mixed.Term], model: Arrays) -> Member:
    effects = tuple((term.name, len(term.columns), term.size) for term in terms)
    return *model["likelihood"], *model["departures"], effects


def _picked(tree: Any, template: Any) -> Any:
    """Those leaves of a tree that a template has."""
    if isinstance(template, dict):
        return {name: _picked(tree[name], part) for name, part in template.items()}
    return [*map(_picked, tree, template)] if isinstance(template, list) else tree


def _merged(a: Any, b: Any) -> Any:
    if isinstance(a, list):
        return [*map(_merged, a, b)]
    return a | b | {name: _merged(a[name], b[name]) for name in a.keys() & b.keys()}
