"""Packages that only an optional extra installs."""

import importlib
from types import ModuleType

# As in pyproject.toml. The advice names these rather than "pacjax[extra]", so that it holds
# wherever pacjax itself came from: a folder, a wheel or a git URL.
EXTRAS = {
    "optuna": ["optuna>=4"],
    "pretrained": ["huggingface-hub>=0.30"],
    "sklearn": ["scikit-learn>=1.6"],
    "swissfel": ["h5py>=3.11"],
    "text": ["huggingface-hub>=0.30", "tokenizers>=0.20,<1"],
    "tfds": ["importlib-resources>=6", "tensorflow-datasets>=4.9.10"],
}


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say how to install the extra that brings it."""
    requirements = " ".join(f'"{requirement}"' for requirement in EXTRAS[extra])
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is part of pacjax's {extra} extra. To add that, run: "
            f"pip install {requirements}",
            name=error.name,
        ) from error
