"""From labelled examples to a `Classifier`."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacjax.base import class_means, point
from pacjax.classifiers.classifier import Classifier
from pacjax.classifiers.examples import AnyEncoder, Examples, Pixels, pool_of
from pacjax.core.config import describe
from pacjax.core.learner import MetaLearner, Shared
from pacjax.core.predictions import Classification
from pacjax.core.widths import Widths, with_widths
from pacjax.data import Data, TaskSet, summarize
from pacjax.data.naming import stored_name
from pacjax.data.wording import listed
from pacjax.meta import maml
from pacjax.networks import Bert, Vit, tokens
from pacjax.training.trials import fit_divisor

_FOLDS = 5
_SPLIT = re.compile(r"train(ing)?|test(ing)?|val(id|idation)?|dev", re.IGNORECASE)


def fit(
    key: jax.Array,
    encoder: AnyEncoder,
    examples: Examples,
    labels: Iterable[object] | None = None,
    *,
    learner: MetaLearner | None = None,
    shared: Shared | None = None,
    length: int | None = None,
) -> Classifier:
    """Encode labelled images or texts, and adapt to them. One example of each class is enough.

    By default a head starts from the class means of features of unit length, and takes 100
    gradient steps; see `pacjax.base.class_means`. The probabilities are calibrated on examples
    left out in turn. With one of each class that cannot be done, and they are cautious.

    Args:
        encoder: A `Vit` or a `Bert`; or `Pixels`, for a learner that takes those.
        examples: A folder or archive with a folder of images for each class, as for `read_images`.
            Or, with `labels`, whatever the encoder's `encode` takes.
        labels: One for each example. As text, they become the classes' names.
        learner, shared: A learner for as many classes, meta-trained on this encoder's rows.
        length: The most tokens of a text, by default 128.

    Returns:
        A `Classifier`.
    """
    if not isinstance(encoder, Vit | Bert | Pixels):
        raise TypeError(
            f"`encoder` is a {type(encoder).__name__}. Pass one such as "
            'pacjax.networks.Vit.from_pretrained("facebook/dinov2-small").'
        )
    if (learner is None) != (shared is None) or (learner is None and isinstance(encoder, Pixels)):
        raise ValueError("Pass both `learner` and `shared`, or with a Vit or a Bert neither.")
    pairs = None
    if isinstance(encoder, Bert):
        length = min(128, encoder.max_length) if length is None else length
        examples = tokens.in_order(examples)  # type: ignore[arg-type]
        pairs = kinds.pop() if len(kinds := tokens.are_pairs(examples)) == 1 else None
    elif length is not None:
        raise ValueError("`length` is for texts. Omit it.")
    if learner is not None:
        _require_same_encoder(learner, encoder)
    pool = pool_of(encoder, examples, labels, length, lambda n: _require_classes(n, examples))
    support, count = Data(pool.x, pool.y), len(pool.names)
    usual = 0.0
    if learner is None or shared is None:
        # The fewer the examples, the surer this head is of their accidents.
        usual = 1.4 * (count / len(pool.y)) ** 0.5
        head = class_means(count, normalize=True, scale=10.0)
        # The loss's curvature is at most (scale + 1) / 2 for centred features, so 0.3 is stable.
        learner = maml(
            point(encoder, head, adapted="head", standardize=False), inner_steps=100, inner_rate=0.3
        )
        tasks = TaskSet.from_arrays(pool.x[None, :1], pool.y[None, :1], count)
        shared = jax.jit(learner.init)(key, summarize(tasks))[0]
    posterior = jax.eval_shape(functools.partial(learner.adapt, key, shared, support))
    prediction = jax.eval_shape(learner.predict, posterior, pool.x[:1])
    if not isinstance(prediction, Classification) or prediction.log_probs.shape[-1] != count:
        raise ValueError(
            f"The examples have {count} classes, and the learner has not. Build it with "
            f"pacjax.base.class_means({count}, ...), which the same `shared` serves."
        )
    shared = _calibrated(key, learner, shared, support, usual)
    posterior = learner.adapt(key, shared, support)
    fields = encoder, pool.names, support, learner, shared, posterior, length, pairs
    return Classifier(*fields, _inputs=pool.hashes[:, 1])


def _calibrated(
    key: jax.Array, learner: MetaLearner, shared: Shared, support: Data, usual: float
) -> Shared:
    """With the divisor of the logits that suits each example when it is left out."""
    order = np.argsort(support.y, kind="stable")
    turns, y = np.empty(len(order), int), support.y[order]
    turns[order] = (np.arange(len(y)) - np.searchsorted(y, y)) % _FOLDS
    turns[np.bincount(y)[support.y] < 2] = -1
    if not learner.tunable or (turns.max() < 0 and not usual):
        return shared
    plain, log_probs = with_widths(shared, None), np.zeros((len(y), y[-1] + 1))
    for turn in range(turns.max() + 1):
        posterior = learner.adapt(key, plain, support._replace(mask=turns != turn))
        log_probs[turns == turn] = learner.predict(posterior, support.x).log_probs[turns == turn]
    found = fit_divisor(log_probs[turns >= 0], support.y[turns >= 0], usual)[0]
    return with_widths(shared, Widths(jnp.zeros(1), jnp.full((1, 1), found)))


def _require_classes(names: tuple[str, ...], examples: Examples) -> None:
    if len(names) < 2:
        raise ValueError(f"There is just the class {listed(names)}. Add examples of another.")
    splits = {word for name in names for word in _words(name) if _SPLIT.fullmatch(word)}
    if isinstance(examples, str | os.PathLike) and len(splits) > 1:
        raise ValueError(
            f"{examples} holds the splits {listed(sorted(splits))}, which would count as different "
            "classes. Pass the folder of one split, or if these are classes, files with `labels`."
        )


def _words(name: str) -> list[str]:
    """A split may lie in "seg_train/cat", but "bullet_train" is a class."""
    above, _, own = name.rpartition("/")
    return [*re.findall("[A-Za-z]+", above), own]


def _require_same_encoder(learner: MetaLearner, encoder: AnyEncoder) -> None:
    """Another encoder's rows may well have the same shape."""
    given = describe(encoder)["arguments"]
    for own in _encoders_in(learner.config):
        for name, value in own.items():
            is_place = name in ("source", "revision", "outputs")
            if not is_place and value is not None and given.get(name) != value:
                raise ValueError(
                    f"The learner's encoder has {name}={value!r}, and `encoder` has "
                    f"{given.get(name)!r}. Pass the one that the learner was built on."
                )


def _encoders_in(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        if config.get("call") in (stored_name(Vit), stored_name(Bert)):
            yield config["arguments"]
        for value in config.values():
            yield from _encoders_in(value)
