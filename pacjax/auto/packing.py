"""The default's arrays as a `Shared`, and the plain description from which their shapes follow."""

from typing import Any, NamedTuple

import numpy as np

from pacjax import trees
from pacjax.auto.families import UNLIMITED
from pacjax.auto.stack import numbers, terms
from pacjax.core.arrays import as_float64, namespace
from pacjax.core.learner import Shared
from pacjax.data import Scaling, Summary
from pacjax.data.task import AnyArray
from pacjax.deferred import canonical
from pacjax.mixed import model as mixed
from pacjax.mixed import standardizing
from pacjax.mixed.departures import DEPARTURES
from pacjax.mixed.effects import EFFECTS
from pacjax.mixed.effects.interface import Sample, SharedEffect
from pacjax.mixed.likelihoods import LIKELIHOODS
from pacjax.mixed.priors import Arrays, Coordinates

# An effect's name, its number of columns, and the size of its basis in each.
Effect = tuple[str, int | None, int]
# The names of a member's likelihood and departures, and its effects.
Member = tuple[str, str, tuple[Effect, ...]]
_MADE_UP_ROWS = 256


class Layout(NamedTuple):
    """The arguments of `stacked_model`."""

    members: tuple[Member, ...]
    stack: tuple[tuple[str, tuple[str, ...]], ...]
    distribution: str
    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    roles: tuple[str, ...]
    ordered: bool


def pack(
    members: list[tuple[list[mixed.Term], Arrays]],
    stack: Arrays,
    roles: dict[str, int],
    ordered: bool,
    summary: Summary,
) -> tuple[Layout, Shared]:
    """Of fitted members and their stack, without what only training needed."""
    ((name, arrays),) = stack.get("distribution", {"labels": {}}).items()
    layout = Layout(
        tuple(_described(*member) for member in members),
        tuple((key, tuple(stack[key])) for key in numbers.TERMS if key in stack),
        name,
        tuple((key, np.shape(array)) for key, array in arrays.items()),
        tuple(roles),
        ordered,
    )
    template = _blank(layout, summary, np.zeros(summary.x_shape), np.ones(summary.x_shape))
    model = {"members": [arrays for _, arrays in members], "stack": stack, "roles": roles}
    return layout, _shared(layout, summary, *(_picked(model, part) for part in template))


def unpack(particle: Shared) -> Arrays:
    """The `members`, the `stack`, and the columns that have `roles`."""
    frozen = particle.frozen
    members = _merged(particle.params["members"], frozen["members"])
    return {"members": members, "stack": frozen["stack"], "roles": frozen["roles"]}


def on_host(shared: Shared, ids: AnyArray = None) -> Arrays:
    """`unpack` in float64, with what the tasks in these places have `heard`; see `siblings`."""
    model = ready(shared).params()
    if ids is not None and "heard" in shared.frozen:
        return model | {"heard": [one.take(ids) for one in shared.frozen["heard"]]}
    return model


def ready(shared: Shared) -> Shared:
    """For the host path alone, with `on_host` worked out once. It hides behind a function."""
    if callable(shared.params):
        return shared
    params, frozen = as_float64((shared.params, shared.frozen))
    model = unpack(Shared(trees.map(lambda leaf: leaf[0], params), frozen))
    return Shared(model.copy, {"scaling": shared.frozen["scaling"]})


def unit_scaling(layout: Layout, summary: Summary) -> Scaling:
    """It only checks shapes. Each member has its own scale, which needs the user's zero."""
    ones = np.ones(summary.x_mean.shape, summary.x_mean.dtype)
    scaling = Scaling(0 * ones, ones)
    one = np.ones(summary.y_mean.shape, summary.y_mean.dtype)
    is_label = layout.distribution == "labels"
    return scaling if is_label else scaling._replace(y_mean=0 * one, y_std=one)


def initial(layout: Layout, summary: Summary) -> Shared:
    """A model that has seen nothing but the summary."""
    std = summary.x_std
    factor = (std > 0) / namespace(std).where(std > 0, std, 1)
    return _shared(layout, summary, *_blank(layout, summary, summary.x_mean, factor))


def _shared(layout: Layout, summary: Summary, params: Arrays, frozen: Arrays) -> Shared:
    """With one particle. NumPy's arrays stay so, which spares tracing hundreds of them."""
    dtype = canonical(float)
    frozen = frozen | {"scaling": unit_scaling(layout, summary)}
    params, frozen = trees.map(lambda a: namespace(a).asarray(a, dtype), (params, frozen))
    return Shared(trees.map(lambda leaf: leaf[None], params), frozen)


def _blank(layout: Layout, summary: Summary, *scale: AnyArray) -> tuple[Arrays, Arrays]:
    """What `pacjax.fit` trains, and what it leaves. `scale` is the inputs' mean and factor."""
    inputs = {"inputs": standardizing.linear(*scale)}
    params, frozen = zip(*(_blank_member(one, summary) for one in layout.members), strict=True)
    others = {"stack": _blank_stack(layout), "roles": dict.fromkeys(layout.roles, 0.0)}
    return {"members": [*params]}, {"members": [inputs | one for one in frozen], **others}


def _blank_stack(layout: Layout) -> Arrays:
    count = sum(likelihood != "presence" for likelihood, *_ in layout.members)
    if layout.distribution == "labels":
        return {
            "powers": np.full(count, 1 / count),
            "sharpening": 0.0,
            "without_context": np.zeros(count),
        }
    stack = {key: terms.blank(numbers.TERMS[key], names, count) for key, names in layout.stack}
    stack["reference"] = numbers.reference_of(np.array([-1.0, 1.0]))
    if "presence" in stack:
        stack["reference"]["is_conditional"] = np.arange(count) == count - 1
    limits = {"normal": (-UNLIMITED, UNLIMITED), "share": (0.0, 1.0)}
    low, high = limits.get(layout.distribution, (0.0, UNLIMITED))
    known = {"low": low, "high": high, "shift": 0.0}
    arrays = {name: np.full(shape, known.get(name, 1.0)) for name, shape in layout.shapes}
    return stack | {"distribution": {layout.distribution: arrays}}


def _blank_member(member: Member, summary: Summary) -> tuple[Arrays, Arrays]:
    (likelihood, departures, effects), (width,) = member, summary.x_shape
    generator = np.random.default_rng(0)
    sample = Sample(generator.normal(size=(_MADE_UP_ROWS, width)), np.arange(width), generator)
    trained, fixed, whole = [], [], []
    for name, num_columns, size in effects:
        columns = np.arange(width if num_columns is None else num_columns) % width
        arrays, priors = mixed.Term(name, columns, size).build(sample)
        coordinates, effect = Coordinates.of([priors]), EFFECTS[name]
        (values,) = coordinates.parameters(np.zeros(coordinates.size))
        whole.append({name: arrays | values})
        if isinstance(effect, SharedEffect):
            values = {key: values[key] for key in effect.basis_parameters}
        trained.append({name: values})
        fixed.append({name: arrays})
    size = mixed.shared_basis(whole, sample.x[:1]).shape[-1]
    slopes = [count or 0 for name, count, _ in effects if name == "parent"]
    return {"effects": trained, "weights": np.zeros(size)}, {
        "effects": fixed,
        "likelihood": {likelihood: LIKELIHOODS[likelihood].blank(summary)},
        "departures": {departures: DEPARTURES[departures].blank},
        "root": 0.01 * np.eye(size),
        **({"overlap": np.zeros((1 + slopes[0], size))} if slopes else {}),
    }


def _described(terms: list[mixed.Term], model: Arrays) -> Member:
    effects = tuple((term.name, len(term.columns), term.size) for term in terms)
    (likelihood,), (departures,) = model["likelihood"], model["departures"]
    return likelihood, departures, effects


def _picked(tree: Any, template: Any) -> Any:
    """Those leaves of a tree that a template has."""
    if isinstance(template, dict):
        return {name: _picked(tree[name], part) for name, part in template.items()}
    return [*map(_picked, tree, template)] if isinstance(template, list) else tree


def _merged(a: Any, b: Any) -> Any:
    if isinstance(a, list):
        return [*map(_merged, a, b)]
    return a | b | {name: _merged(a[name], b[name]) for name in a.keys() & b.keys()}
