"""A classifier's head that each task builds from the means of its own classes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from pacjax.base.likelihoods import Likelihood, cross_entropy
from pacjax.core.config import recorded
from pacjax.core.learner import PyTree
from pacjax.data import Data
from pacjax.data.checks import require_count, require_positive
from pacjax.data.naming import stored_as
from pacjax.networks.mlp import dense

# How far an absent class's logit lies below the best: its probability is 0, yet its log is finite.
_ABSENT = 1e4


class Classes(NamedTuple):
    """What a head takes from a support set and does not adapt.

    Attributes:
        present: `[classes]`, whether the support has an example of each.
        centre, gain: The head sees `gain * (features - centre)`. The centre is the mean of the
            class means. It changes no prediction, and keeps gradient steps well conditioned.
    """

    present: jax.Array
    centre: jax.Array
    gain: jax.Array

    def known(self, data: Data) -> Data:
        """`data`, with the rows of absent classes counted as padding."""
        is_label = data.y[:, None] == jnp.arange(len(self.present))
        return data._replace(mask=data.real & (is_label & self.present).any(axis=1))

    def logits(self, head: PyTree, features: jax.Array) -> jax.Array:
        """`[rows, classes]`; all equal if no class is present."""
        logits = jnp.where(self.present, dense(head, self.gain * (features - self.centre)), -1e30)
        return jnp.maximum(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)), -_ABSENT)


class MeanHead(NamedTuple):
    """The settings of `class_means`, and the head that they give a support set."""

    num_classes: int
    scale: float
    normalize: bool

    def embed(self, features: jax.Array) -> jax.Array:
        """A network's outputs as the vectors between which distances are taken."""
        features = jax.lax.collapse(features, 1)
        if not self.normalize:
            return features
        return features * jax.lax.rsqrt((features**2).sum(axis=-1, keepdims=True) + 1e-12)

    def start(
        self, log_scale: jax.Array, features: jax.Array, support: Data
    ) -> tuple[PyTree, Classes]:
        """The affine layer whose softmax is that of -scale * |features - class mean|^2."""
        members = (support.y[:, None] == jnp.arange(self.num_classes)) & support.real[:, None]
        present = members.any(axis=0)
        means = (members / jnp.maximum(members.sum(axis=0), 1)).T @ features
        centre = means.sum(axis=0) / jnp.maximum(present.sum(), 1)
        gain = jnp.sqrt(self.scale) * jnp.exp(log_scale / 2)
        means = jnp.where(present[:, None], gain * (means - centre), 0)
        head = {"kernel": 2 * means.T, "bias": -(means**2).sum(axis=-1)}
        return head, Classes(present, centre, gain)


@stored_as("class_means")
@recorded
def class_means(num_classes: int, *, scale: float = 1.0, normalize: bool = False) -> Likelihood:
    """Softmax classification by a head that starts from the class means of a task's support set.

    With features f and c_k the mean of f over the support's rows of class k, the head starts at

        logit_k(x) = -scale * |f(x) - c_k|^2,

    which is affine in f but for a term that all classes share. From there it adapts like any
    other layer, under the name "head". Gradients reach the network through the means too, so
    `maml(..., inner_steps=0)` is a prototypical network (Snell et al., 2017).

    The features are what enters the last layer of a network from `pacjax.networks`, so `MLP(())`
    passes on the inputs themselves. For a network of your own they are its outputs.

    A class with no example in the support has probability zero, and its rows are left out of the
    training loss. No trained parameter belongs to a class, so a trained `shared` also serves the
    same learner built with another `num_classes`.

    Args:
        num_classes: The most classes that a task has. Tasks may have fewer.
        scale: Where the factor on the squared distance starts. It is meta-learned.
        normalize: Give features unit length. Distances are then at most 2, which suits a `scale`
            of about 10.

    Returns:
        A `Likelihood` for labels `[rows]`, for `point` or `first_order`.

    >>> base = pacjax.base.point(likelihood=pacjax.base.class_means(5))
    """
    require_count(2, num_classes=num_classes or 0)
    require_positive(scale=scale)
    return cross_entropy(num_classes)._replace(head=MeanHead(num_classes, scale, normalize))
