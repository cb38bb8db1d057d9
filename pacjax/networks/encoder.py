"""What pretrained encoders share: frozen layers that run once, and trained ones above them."""

import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from pacjax.core.learner import PyTree
from pacjax.data.pool import require_room
from pacjax.data.task import AnyArray
from pacjax.networks.mlp import dense
from pacjax.networks.pretrained import Files

# The states after some layers, and the sum of the pooled states so far.
Progress = tuple[AnyArray, AnyArray]


class _Fields:
    """That every encoder has. Each declares them again, in the order of its own call."""

    source: str
    revision: str | None
    checksum: str | None
    frozen_layers: int
    pooling: str
    pooled_layers: tuple[int, ...]
    num_layers: int
    width: int
    outputs: int | None


class Encoder(_Fields, nn.Module):
    """The parts are "embeddings", "layer_0" and so on, any of `_TOP`, and the "head"."""

    _FILES: ClassVar[tuple[str, ...]]
    _POOLINGS: ClassVar[tuple[str, ...]]
    _TOP: ClassVar[tuple[str, ...]] = ()

    @nn.nowrap
    def above(self, layers: int) -> tuple[str, ...]:
        """The names of the head and of all but the lowest `layers` layers, for `adapted`."""
        if layers not in range(self.frozen_layers, self.num_layers + 1):
            raise ValueError(
                f"Pass from {self.frozen_layers}, the frozen layers, to {self.num_layers}, not "
                f"{layers!r}. To adapt lower layers, lower frozen_layers."
            )
        return *(n for n in self._names(layers, self.num_layers) if n != "embeddings"), "head"

    @nn.nowrap
    def moved_to(self, source: str | os.PathLike[str]) -> Self:
        """This encoder with its files in another folder, or under another name on the hub."""
        revision = None if os.path.isdir(source) else self.revision
        files = Files.pinned(source, revision, self._FILES)
        moved = self.clone(source=files.source, revision=files.revision)
        moved._require_checksum(files)
        return moved

    @property
    def is_frozen(self) -> bool:
        """Whether the head is all that can be trained."""
        return self.frozen_layers == self.num_layers

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        if self.outputs is None:
            raise ValueError(
                f"A {type(self).__name__} used outside a learner needs a width: "
                ".clone(outputs=...)."
            )
        names = self._names(self.frozen_layers, self.num_layers)
        initial = self._pretrained(names) if self.is_initializing() else {}
        initial["head"] = {
            "kernel": jnp.zeros((self._num_features, self.outputs)),
            "bias": jnp.zeros(self.outputs),
        }
        params = {
            name: self.variable("params", name, lambda name=name: initial[name]).value
            for name in [*names, "head"]
        }
        return dense(params["head"], self.body(params, x))

    @nn.nowrap
    def body(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The features that enter the head."""
        return self.staged(params, params, x)(params)

    @nn.nowrap
    def staged(self, params: PyTree, part: PyTree, x: jax.Array) -> Callable[[PyTree], jax.Array]:
        """`body` as a function of the parameters, with the layers below `part` run only once."""
        if not (x.shape[1:] == (self._num_features,) if self.is_frozen else self._is_row(x)):
            raise ValueError(
                f"{type(self).__name__} got rows of shape {x.shape[1:]}. Make them with this "
                "network's encode."
            )
        if self.is_frozen:
            return lambda params: x
        names, (states, mask) = self._names(self.frozen_layers, self.num_layers), self._unpack(x)
        total = self._pool(states, mask) if self.frozen_layers in self.pooled_layers else 0.0
        fixed = [*(bool(jax.tree.leaves(part[name])) for name in names), True].index(True)
        progress = self._run(params, names[:fixed], (states, total), mask)

        def features(params: PyTree) -> jax.Array:
            return self._run(params, names[fixed:], progress, mask)[1] / len(self.pooled_layers)

        return features

    @classmethod
    def _built(
        cls,
        source: str | os.PathLike[str],
        revision: str | None,
        frozen_layers: int | None,
        pooling: str,
        pooled_layers: Sequence[int] | None,
        read_fields: Callable[[Files], dict[str, Any]],
    ) -> Self:
        """The checked encoder, with the fields that `read_fields` finds in its configuration."""
        if pooling not in cls._POOLINGS:
            raise ValueError(f"pooling={pooling!r}; choose from {list(cls._POOLINGS)}.")
        files = Files.pinned(source, revision, cls._FILES)
        fields = read_fields(files)
        top = fields["num_layers"]
        frozen = top if frozen_layers is None else frozen_layers
        pooled = (top,) if pooled_layers is None else tuple(sorted(set(pooled_layers)))
        if frozen not in range(top + 1):
            raise ValueError(f"frozen_layers={frozen!r}, but it must be from 0 to {top}.")
        lowest = 1 if frozen == top else max(frozen, 1)
        if top not in pooled or not set(pooled) <= set(range(lowest, top + 1)):
            raise ValueError(
                f"pooled_layers={pooled_layers!r}, but with {frozen} frozen layers they must be "
                f"from {lowest} to {top}, and include {top}."
            )
        fields |= {"source": files.source, "revision": files.revision, "checksum": files.checksum()}
        fields |= {"frozen_layers": int(frozen), "pooled_layers": tuple(map(int, pooled))}
        fields["pooling"] = pooling
        encoder = cls(**fields)
        # So that a wrong file is refused here, and not inside a compiled `init`.
        for name in encoder._names(0, top):
            encoder._read(files, [name])
        return encoder

    @nn.nowrap
    def _files(self) -> Files:
        """A commit on the hub never changes, but a folder can."""
        if os.path.isabs(self.source) and not os.path.isdir(self.source):
            raise FileNotFoundError(
                f"There is no folder {self.source}, on which this {type(self).__name__} was built. "
                "Put it back, or pass its new place as `source=` to pacjax.classifiers.load."
            )
        files = Files(self.source, self.revision, self._FILES)
        if self.revision is None or os.path.isdir(self.source):
            self._require_checksum(files)
        return files

    @nn.nowrap
    def _require_checksum(self, files: Files) -> None:
        if self.checksum is not None and files.checksum() != self.checksum:
            raise ValueError(
                f"The files of {files.source} are not those that this {type(self).__name__} was "
                "built on, so its features would differ. Restore them, or build and fit it again."
            )

    @nn.nowrap
    def _empty_rows(self, count: int, states: tuple[int, ...], what: str) -> np.ndarray:
        """Room for the rows of an encoder with frozen layers, whose `states` have this shape."""
        row = (self._num_features,) if self.is_frozen else states
        cure = f"Encode fewer {what} at a time, or freeze all layers or none"
        require_room(4 * count * int(np.prod(row)), cure)
        return np.zeros((count, *row), np.float32)

    @nn.nowrap
    def _frozen(self, files: Files) -> Callable[[AnyArray, AnyArray], np.ndarray]:
        """From a batch and its mask to the features, or else to the last frozen layer's states."""
        names = self._names(0, self.frozen_layers)
        weights = jax.device_put(self._read(files, names))

        def run(inputs: AnyArray, mask: AnyArray) -> np.ndarray:
            states, total = self._run(weights, names, (inputs, 0.0), mask)
            return np.asarray(total) / len(self.pooled_layers) if self.is_frozen else states

        return run

    @nn.nowrap
    def _names(self, start: int, stop: int) -> list[str]:
        top = self._TOP if start < stop == self.num_layers else ()
        return ["embeddings"] * (start == 0) + [f"layer_{i}" for i in range(start, stop)] + [*top]

    @nn.nowrap
    def _run(
        self, params: PyTree, names: list[str], progress: Progress, mask: AnyArray
    ) -> Progress:
        for name in names:
            states, total = progress = self._apply(name, params[name], progress, mask)
            if name in (f"layer_{count - 1}" for count in self.pooled_layers):
                progress = states, total + self._pool(states, mask)
        return progress

    @nn.nowrap
    def _pretrained(self, names: list[str]) -> PyTree:
        """By a callback, so that compiled code holds no weights, and shapes need no file."""
        if not names:
            return {}
        shapes = {name: self._shapes(name) for name in names}
        weights = jax.pure_callback(lambda: self._read(self._files(), names), shapes)
        return jax.tree.map(lambda leaf: leaf.astype(float), weights)

    @property
    def _num_features(self) -> int:
        return self.width

    def _is_row(self, x: jax.Array) -> bool:
        """Whether `x` has the shape that `encode` gives while layers are trained."""
        raise NotImplementedError

    def _unpack(self, x: jax.Array) -> tuple[jax.Array, AnyArray]:
        """From such rows, what enters the lowest trained part, and the tokens' mask."""
        raise NotImplementedError

    def _apply(self, name: str, params: PyTree, progress: Progress, mask: AnyArray) -> Progress:
        raise NotImplementedError

    def _pool(self, states: jax.Array, mask: AnyArray) -> jax.Array:
        raise NotImplementedError

    def _shapes(self, name: str) -> PyTree:
        raise NotImplementedError

    def _read(self, files: Files, names: list[str]) -> PyTree:
        raise NotImplementedError
