"""The default's arrays as a `Shared`: the members stacked by kind of view, in one set of shapes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from pacjax.auto import settings
from pacjax.auto.families import UNLIMITED, student
from pacjax.auto.member import shared
from pacjax.auto.member.frame import Arrays, Layout
from pacjax.auto.member.priors import Prior
from pacjax.auto.stack import means, widths
from pacjax.auto.views import VIEWS
from pacjax.core.learner import Shared
from pacjax.data import Scaling, Summary

# The log variance of a part that a linear member lacks.
_ABSENT = -60.0


class Sizes(NamedTuple):
    """The arguments of `stacked_model`."""

    shape: str
    num_components: int
    members: tuple[tuple[str, int], ...]
    has_time: bool
    num_curved: int
    num_near: int
    ordered: bool


def pack(
    sizes: Sizes, members: list[tuple[str, Arrays]], stack: Arrays, summary: Summary
) -> Shared:
    """From fitted members, each with its kind of view. They must be in the order of `sizes`."""
    template = jax.eval_shape(lambda: _blank_member(sizes, "poisson", jax.random.key(0), summary))

    def padded(member: Arrays) -> Arrays:
        params = {name: member["params"][name] for name in template["params"]}
        if not len(params["own_smooth"]):
            params["own_smooth"] = np.full(template["params"]["own_smooth"].shape, _ABSENT)
        parts = {name: member[name] for name in template} | {
            "params": params,
            "view": template["view"],
        }
        return jax.tree.map(_padded, parts, template) | {"view": member["view"]}

    by_kind = {
        kind: jax.tree.map(
            lambda *leaves: np.stack(leaves), *(padded(m) for k, m in members if k == kind)
        )
        for kind, _ in sizes.members
    }
    params, frozen, _ = _split(by_kind, stack)
    frozen["scaling"] = unit_scaling(sizes, summary)
    found = Shared(jax.tree.map(lambda leaf: leaf[None], params), frozen)
    return jax.tree.map(lambda leaf: np.asarray(leaf, jax.dtypes.canonicalize_dtype(float)), found)


def unpack(particle: Shared) -> tuple[dict[str, Arrays], Arrays]:
    """The members by kind of view, and the arrays that combine them."""
    fixed = particle.frozen["members"]
    return {kind: fixed[kind] | particle.params[kind] for kind in fixed}, particle.frozen["stack"]


def unit_scaling(sizes: Sizes, summary: Summary) -> Scaling:
    """It only checks shapes. Each member has its own coordinates, which need the user's zero."""
    ones = np.ones(summary.x_mean.shape, summary.x_mean.dtype)
    scaling = Scaling(0 * ones, ones)
    one = np.ones(summary.y_mean.shape, summary.y_mean.dtype)
    return scaling if sizes.shape == "labels" else scaling._replace(y_mean=0 * one, y_std=one)


def blank(sizes: Sizes, key: jax.Array, summary: Summary) -> Shared:
    """One particle of a model that has seen nothing but the summary."""
    by_kind = {
        kind: jax.vmap(lambda key, kind=kind: _blank_member(sizes, kind, key, summary))(
            jax.random.split(key, count)
        )
        for kind, count in sizes.members
    }
    count = sum(count for _, count in sizes.members)
    if sizes.shape == "labels":
        stack = {"weights": np.full(count, 1 / count), "sharpening": 0.0}
    else:
        limits = {"normal": (-UNLIMITED, UNLIMITED), "share": (0.0, 1.0)}
        low, high = limits.get(sizes.shape, (0.0, UNLIMITED))
        tails = student.widths(settings.TAIL_DEGREES[0], sizes.num_components)
        stack = {
            "mean": means.blank(count, sizes.ordered),
            "width": widths.blank(count),
            "form": {"low": low, "high": high, "shift": 0.0, "widths": tails},
        }
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), _split(by_kind, stack))


def _split(by_kind: dict[str, Arrays], stack: Arrays) -> Shared:
    def part(*names: str) -> Arrays:
        return {kind: {name: arrays[name] for name in names} for kind, arrays in by_kind.items()}

    return Shared(
        part("params", "weights"), {"members": part("view", "frame", "root"), "stack": stack}
    )


def _blank_member(sizes: Sizes, kind: str, key: jax.Array, summary: Summary) -> Arrays:
    (width,) = summary.x_shape
    time, curved, near = (
        np.arange(n) % width for n in (sizes.has_time, sizes.num_curved, sizes.num_near)
    )
    prior = Prior.of(Layout(np.arange(width), time, curved, near))
    params = prior.params(np.zeros(prior.size))
    knots = scipy.special.ndtri(np.linspace(0.01, 0.99, settings.NUM_KNOTS))
    scaling = Scaling.from_summary(summary, inputs=True, targets=False)
    frame = {
        "shift": np.zeros(width),
        "floor": np.ones(width),
        "is_logged": np.zeros(width),
        "mean": scaling.x_mean,
        "factor": scaling.x_factor,
        "time": time,
        "curved": curved,
        "near": near,
        "time_knots": np.tile(knots, (len(time), 1)),
        "knots": np.tile(knots, (len(curved), 1)),
        "centres": jax.random.normal(key, (settings.NUM_CENTRES if len(near) else 0, len(near))),
    }
    size = shared.num_weights(frame)
    return {
        "view": VIEWS[kind].blank(summary),
        "frame": frame,
        "params": {
            name: value for name, value in params.items() if name not in shared.OF_THE_PRIOR
        },
        "weights": np.zeros(size),
        "root": 0.01 * jnp.eye(size),
    }


def _padded(array: np.ndarray, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
    """With zeros, at the end of each axis."""
    whole = np.zeros(wanted.shape)
    whole[tuple(slice(size) for size in np.shape(array))] = array if np.shape(array) else 0
    return whole if np.shape(array) else array
