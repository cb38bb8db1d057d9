"""Packages that only an optional extra installs."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {error.name}, which is part of the {extra} extra. In pacjax's folder, "
            f'run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
