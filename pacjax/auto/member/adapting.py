"""One member on one task: conditioning on its rows, and predicting others.

Under JAX each function takes one task. On NumPy arrays, it also takes a leading axis of tasks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.auto.member import deviation, shared, surprise
from pacjax.auto.member.frame import Arrays, inputs
from pacjax.auto.views.interface import Fit, Sites, View
from pacjax.core.arrays import namespace, repeat
from pacjax.data.task import AnyArray
from pacjax.inference.conditioning import condition
from pacjax.inference.factoring import host_whitener, whitener


class Prior(NamedTuple):
    """A member's belief about some rows of a task that it has seen nothing of.

    Attributes:
        mean: The shared mean.
        doubt: Its inner product is the posterior covariance of the shared mean.
    """

    mean: AnyArray
    doubt: AnyArray
    own: deviation.Features


class Adapted(NamedTuple):
    """A task's context: its prior, the whitener of its sites, and their whitened residuals.

    Attributes:
        slack, swell: `[..., 1]`; see `surprise`.
        is_admitted: `[..., 1]`, whether the view could have given all of the targets.
    """

    prior: Prior
    root: AnyArray
    whitened: AnyArray
    sites: Sites
    slack: AnyArray
    swell: AnyArray
    is_admitted: AnyArray


def prior(member: Arrays, x: AnyArray) -> Prior:
    """At the rows `x`."""
    rows = inputs(member["frame"], x)
    basis = shared.basis(member["params"], member["frame"], rows)
    mean = basis @ member["weights"]
    return Prior(mean, basis @ member["root"], deviation.features(member["params"], rows, mean))


def adapt(kind: View, member: Arrays, context: Prior, y: AnyArray, mask: AnyArray) -> Adapted:
    """Condition on the rows where `mask` is true."""
    gram, size = _covariance(member, context, context), mask.sum(axis=-1, keepdims=True)

    def solve(sites: Sites, slack: AnyArray) -> tuple[AnyArray, AnyArray]:
        root = whiten(
            gram + slack[..., None], sites.scales * context.own.noise + sites.variances, mask
        )
        return root, (root * (sites.values - context.mean)[..., None, :]).sum(axis=-1)

    def fit_of(root: AnyArray, whitened: AnyArray) -> Fit:
        pull, precision = (root * whitened[..., None]).sum(axis=-2), (root**2).sum(axis=-2)
        return Fit(pull, precision + ~mask, context.own.noise, mask)

    def refine(sites: Sites) -> Sites:
        return kind.refine(member["view"], y, sites, fit_of(*solve(sites, slack)))

    sites = kind.start(member["view"], y)
    root, whitened = solve(sites, 0 * sites.level)
    slack = surprise.slack(whitened, root.sum(axis=-1), size)
    sites = repeat(kind.num_rounds, refine, sites)
    root, whitened = solve(sites, slack)
    swell = surprise.swell(sites, fit_of(root, whitened))
    is_admitted = (kind.admits(member["view"], y) | ~mask).all(axis=-1, keepdims=True)
    return Adapted(context, root, whitened, sites, slack, swell, is_admitted)


def predict(member: Arrays, adapted: Adapted, new: Prior) -> tuple[AnyArray, AnyArray]:
    """The mean and variance of each new row's latent value, noise included."""
    projected = _projected(member, adapted, new)
    variance = deviation.variance(member["params"], new.own) + (new.doubt**2).sum(axis=-1)
    variance = variance + adapted.slack
    variance = namespace(variance).maximum(variance - (projected**2).sum(axis=-2), 1e-7 * variance)
    mean = new.mean + (adapted.whitened[..., None] * projected).sum(axis=-2)
    return mean, variance + adapted.sites.level * new.own.noise


def covariance(member: Arrays, adapted: Adapted, new: Prior) -> AnyArray:
    """Of the new rows' latent values with each other, without noise."""
    projected = _projected(member, adapted, new)
    return _covariance(member, new, new) + adapted.slack[..., None] - projected.mT @ projected


def read(kind: View, member: Arrays, adapted: Adapted, new: Prior) -> AnyArray:
    """What the member's view makes of `predict`. A number's moments are followed by the swell."""
    found = kind.read(member["view"], *predict(member, adapted, new))
    if not kind.is_numeric:
        return found
    xp = namespace(found)
    return xp.concatenate([found, xp.ones_like(found[..., :1]) * adapted.swell[..., None]], axis=-1)


def read_draw(key: jax.Array, kind: View, member: Arrays, adapted: Adapted, new: Prior) -> AnyArray:
    """`read` for one function from the posterior, whose value is drawn apart at each row."""
    (mean, variance), noise = predict(member, adapted, new), adapted.sites.level * new.own.noise
    drawn = mean + jnp.sqrt(jnp.maximum(variance - noise, 0)) * jax.random.normal(key, mean.shape)
    return kind.read(member["view"], drawn, noise)


def kl(member: Arrays, adapted: Adapted) -> jax.Array:
    """Of the task's function and intercept: the KL of their posterior from the fixed prior."""
    context, root, whitened, sites, slack, *_ = adapted
    units = jax.lax.rsqrt(sites.scales * context.own.noise + sites.variances)
    gram = (_covariance(member, context, context) + slack) * units[:, None] * units
    residuals = (sites.values - context.mean) * units
    from_widened = condition(gram, residuals, jnp.diagonal(root) > 0, 1.0).kl
    # The slack depends on the context, so a certificate must pay for it.
    usual, ones = jnp.exp(member["params"]["trends"][0]), root.sum(axis=-1)
    widened = usual + slack[0]
    square = widened + widened**2 * ((ones @ whitened) ** 2 - ones @ ones)
    return from_widened + (square * slack[0] / (usual * widened) - jnp.log1p(slack[0] / usual)) / 2


def whiten(gram: AnyArray, noise: AnyArray, mask: AnyArray) -> AnyArray:
    """The whitener of `gram + diag(noise)` on the real rows, and zero on the others."""
    xp = namespace(gram, noise)
    gram = xp.where(mask[..., None] & mask[..., None, :], gram, 0)
    # Rounding moves the eigenvalues by about this much, and would break the factorisation.
    floor = 2 * xp.finfo(gram.dtype).eps * xp.trace(gram, axis1=-2, axis2=-1)[..., None]
    matrix = gram + xp.where(mask, xp.maximum(noise, floor), 1)[..., None] * xp.eye(mask.shape[-1])
    return (host_whitener if xp is np else whitener)(matrix) * mask[..., None, :]


def _projected(member: Arrays, adapted: Adapted, new: Prior) -> AnyArray:
    return adapted.root @ (_covariance(member, adapted.prior, new) + adapted.slack[..., None])


def _covariance(member: Arrays, a: Prior, b: Prior) -> AnyArray:
    return deviation.covariance(member["params"], a.own, b.own) + a.doubt @ b.doubt.mT
