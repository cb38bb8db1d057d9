"""The files of a pretrained model, from a folder or from the Hugging Face hub."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from pacjax.core.learner import PyTree
from pacjax.extras import import_extra

CONFIG, WEIGHTS = "config.json", "model.safetensors"


class Files(NamedTuple):
    """Where a model lies.

    Attributes:
        source: A folder, or a name on the hub.
        revision: On the hub, a commit, branch or tag. None is the newest.
        names: The files that this kind of model consists of.
    """

    source: str
    revision: str | None
    names: tuple[str, ...]

    @classmethod
    def pinned(
        cls, source: str | os.PathLike[str], revision: str | None, names: tuple[str, ...]
    ) -> "Files":
        """With a folder's full path, or else with the commit that `revision` now stands for."""
        if os.path.isdir(source):
            if revision is not None:
                raise ValueError(f"{source} is a folder, which has no revisions. Omit `revision`.")
            return cls(os.path.abspath(source), None, names)
        if isinstance(source, os.PathLike):
            raise _no_folder(source)
        # The hub's cache keeps each commit's files in a folder of that name.
        return cls(source, cls(source, revision, names).locate(CONFIG).parent.name, names)

    def locate(self, name: str) -> Path:
        """The file `name`, which is downloaded if need be."""
        if os.path.isdir(self.source):
            if not (path := Path(self.source, name)).is_file():
                raise FileNotFoundError(
                    f"There is no {name} in {self.source}. Pass the model's own folder, which "
                    f"needs {', '.join(self.names)}."
                )
            return path
        if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", self.source) or os.path.isfile(self.source):
            raise _no_folder(self.source)
        hub = import_extra("huggingface_hub", "pretrained")
        try:
            return Path(hub.hf_hub_download(self.source, name, revision=self.revision))
        except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
            at = f" at revision {self.revision}" if self.revision else ""
            raise FileNotFoundError(
                f"{self.source!r} is no folder, and the Hugging Face hub gave no {name} for it{at} "
                f"({type(error).__name__}). Check the name and the connection, or pass a folder "
                f"with {', '.join(self.names)}."
            ) from error

    def checksum(self) -> str:
        """The SHA-256 of the files' own, which tells a model wherever it lies."""
        digest = hashlib.sha256()
        for name in self.names:
            with self.locate(name).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    @contextlib.contextmanager
    def settings(self, name: str) -> Iterator[dict[str, Any]]:
        """A JSON file's object. Looking up a key that it lacks counts as damage."""
        path = self.locate(name)
        try:
            values = json.loads(path.read_bytes())
            if not isinstance(values, dict):
                raise TypeError("no JSON object")
            yield values
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is no configuration of this kind of model ({error!r}). Get it again."
            ) from None

    def require(self, config: Mapping[str, Any], usual: Mapping[str, Any], cure: str) -> None:
        """Refuse a configuration that sets one of these keys to another value."""
        for name, wanted in usual.items():
            if config.get(name, wanted) != wanted:
                raise ValueError(
                    f"{self.source} has {name}={config[name]!r}, and only {wanted!r} is "
                    f"supported. {cure}."
                )

    @contextlib.contextmanager
    def weights(self, plain: Callable[[str], str]) -> Iterator["Weights"]:
        """The open weights, by the names that `plain` makes of the stored ones."""
        path = self.locate(WEIGHTS)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                yield Weights(path, file, {plain(name): name for name in file.keys()})  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is not whole ({error}). Get it again.") from None


class Weights(NamedTuple):
    """An open safetensors file in torch's layout, read as float32 in ours."""

    path: Path
    file: Any
    stored: dict[str, str]

    def array(self, name: str, *shape: int) -> np.ndarray:
        """A finite array of this shape."""
        if name not in self.stored:
            raise ValueError(f"{self.path} has no {name}. Pass a model that fits its config.")
        array = self.file.get_tensor(self.stored[name]).astype(np.float32, copy=False)
        if array.shape != shape:
            raise ValueError(
                f"{self.path} has {name} of shape {array.shape}, not {shape}. Pass a model that "
                "fits its config."
            )
        if not np.isfinite(array).all():
            raise ValueError(f"{self.path} has NaN or infinity in {name}. Get it again.")
        return array

    def norm(self, name: str, width: int) -> PyTree:
        """A layer norm's scale and bias."""
        scale, bias = (self.array(f"{name}.{part}", width) for part in ("weight", "bias"))
        return {"scale": scale, "bias": bias}

    def dense(self, names: list[str], inputs: int, outputs: int) -> PyTree:
        """Affine layers with the same inputs, side by side."""
        kernels = [self.array(f"{name}.weight", outputs, inputs).T for name in names]
        biases = [self.array(f"{name}.bias", outputs) for name in names]
        return {"kernel": np.concatenate(kernels, axis=1), "bias": np.concatenate(biases)}


def _no_folder(source: object) -> FileNotFoundError:
    return FileNotFoundError(
        f"There is no folder {source}. Check the path, and pass the folder that holds {CONFIG}."
    )
