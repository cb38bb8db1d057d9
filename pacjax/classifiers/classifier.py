"""An adapted classifier, together with its classes' names and the reading of its inputs."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from pacjax.bounds.checks import require_delta
from pacjax.certificates import Certificate
from pacjax.classifiers import certifying
from pacjax.classifiers.examples import AnyEncoder, Examples, Pixels, pool_of, rows_of
from pacjax.core.config import describe, rebuild
from pacjax.core.learner import MetaLearner, PyTree, Shared
from pacjax.core.predictions import Classification
from pacjax.data import Data
from pacjax.data.wording import listed
from pacjax.networks import Bert, Vit, tokens
from pacjax.storage.atomic import Path
from pacjax.storage.contents import Contents
from pacjax.storage.model_file import read_of_arrays, unpack, write
from pacjax.storage.posteriors import posterior_in, with_posterior

_ROWS_PER_CALL = 32


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """What `fit` and `load` return. Every input gets one of the classes, even if it is of none.

    Attributes:
        encoder, length: How images or texts become rows.
        names: Of the classes, sorted.
        support: The rows that it adapted on, with each one's position in `names`.
        learner, shared, posterior: `posterior` is `learner.adapt(key, shared, support)`.
        pairs: Whether it takes pairs of texts. None for images, or if it was fitted on both kinds.
    """

    encoder: AnyEncoder
    names: tuple[str, ...]
    support: Data
    learner: MetaLearner
    shared: Shared
    posterior: PyTree
    length: int | None = None
    pairs: bool | None = None
    _inputs: np.ndarray | None = None

    def predict(self, examples: Iterable[Any]) -> Classification:
        """For a list of files, images or texts, `.probs` with a column for each of `names`.

        Each call reads the encoder's weights, so pass many examples at once.
        """
        return self._of_rows(np.asarray(rows_of(self.encoder, self._alike(examples), self.length)))

    def label(self, examples: Iterable[Any]) -> list[str]:
        """The name of each one's likeliest class."""
        return [self.names[label] for label in self.predict(examples).label]

    def certify(
        self,
        examples: Examples,
        labels: Iterable[object] | None = None,
        *,
        delta: float = 0.05,
        assume_unseen: bool = False,
    ) -> Certificate:
        """Bound the share of new examples that this very classifier labels wrongly.

        Args:
            examples, labels: As for `fit`. They must be drawn independently, as new ones will be,
                and have had no part in fitting or in any choice.
            delta: The probability that the certificate is false.
            assume_unseen: State that examples like the support's, or like each other, are a
                coincidence, as happens with short texts.
        """
        require_delta(delta)
        examples = self._alike(examples)
        pool = pool_of(self.encoder, examples, labels, self.length, self._require_known)
        if not assume_unseen:
            certifying.require_fresh(pool, self.support.x, self._inputs, self.shared)
        truth = np.array([self.names.index(name) for name in pool.names])[pool.y]
        absent = [name for name in self.names if name not in pool.names]
        is_wrong = self._of_rows(pool.x).label != truth
        return certifying.certificate(is_wrong, self.support, delta, absent)

    def save(self, path: Path) -> None:
        """Write all but the encoder's frozen weights to one file, atomically."""
        arrays, header = with_posterior(self.learner, self.shared, self.support, self.posterior)
        support = {"support/x": self.support.x, "support/y": self.support.y}
        if self._inputs is not None:
            support["support/inputs"] = self._inputs
        about = {"encoder": describe(self.encoder), "names": self.names, "length": self.length}
        about["pairs"] = self.pairs
        write(path, Contents(arrays | support, header | {"classifier": about}))

    def _alike(self, examples: Any) -> Any:
        """A table's second column would be read as part of each text, even if it is the label."""
        if self.pairs is None:
            return examples
        texts = tokens.in_order(examples)
        if tokens.are_pairs(texts) - {self.pairs}:
            kinds = "single texts", "pairs of texts, or two columns"
            raise ValueError(
                f"The classifier was fitted on {kinds[self.pairs]}, and got "
                f"{kinds[not self.pairs]}. Pass the same kind, or fit it again."
            )
        return texts

    def _require_known(self, names: tuple[str, ...]) -> None:
        if unknown := [name for name in names if name not in self.names]:
            raise ValueError(
                f"The classifier has no class {listed(unknown)}, only {listed(self.names)}. "
                "Use the names that it was fitted with."
            )

    def _of_rows(self, x: np.ndarray) -> Classification:
        # The last block repeats a row, so that all have one shape.
        blocks = np.arange(len(x) + -len(x) % _ROWS_PER_CALL).reshape(-1, _ROWS_PER_CALL)
        parts = [self.learner.predict(self.posterior, x.take(b, 0, mode="clip")) for b in blocks]
        log_probs: Any = np.concatenate([part.log_probs for part in parts])[: len(x)]
        if np.isnan(log_probs).any():
            raise FloatingPointError(
                "The prediction is not a number. Lower the learner's inner rate, and fit again."
            )
        return Classification(log_probs)

    def __repr__(self) -> str:
        source = self.encoder if isinstance(self.encoder, Pixels) else self.encoder.source
        return f"Classifier({listed(self.names)}, from {len(self.support.y):,} examples, {source})"


def load(
    path: Path,
    learner: MetaLearner | None = None,
    *,
    source: str | os.PathLike[str] | None = None,
    check: bool = True,
) -> Classifier:
    """Read a saved `Classifier`. Its encoder's files are needed from the first prediction on.

    Args:
        learner, check: See `pacjax.load`.
        source: Another folder, or name on the hub, that has the encoder's very files.

    Returns:
        The `Classifier`.
    """
    contents = read_of_arrays(path)
    if (about := contents.header.get("classifier")) is None:
        raise ValueError(f"{path} is no classifier of images or texts. Open it with pacjax.load.")
    encoder = rebuild(about["encoder"], [Vit, Bert, Pixels])
    if source is not None:
        if isinstance(encoder, Pixels):
            raise ValueError(f"{path} has no pretrained encoder. Omit `source`.")
        encoder = encoder.moved_to(source)
    learner, shared = unpack(contents, learner, check=check)
    support = Data(contents.arrays["support/x"], contents.arrays["support/y"])
    posterior = posterior_in(contents, learner, shared)
    names, length, pairs = tuple(about["names"]), about["length"], about.get("pairs")
    fields = encoder, names, support, learner, shared, posterior, length, pairs
    return Classifier(*fields, _inputs=contents.arrays.get("support/inputs"))
