"""Packages whose names load on first use, so that a command imports only what it needs."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import lazy_loader


def attach(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], Any], list[str]]:
    """`__getattr__`, `__dir__` and `__all__`, for the names in the `.pyi` file beside `file`."""
    listed, names, exported = lazy_loader.attach_stub(package, file)

    def find(name: str) -> Any:
        # An eager package has its modules as attributes too.
        module, is_unlisted = f"{package}.{name}", name.isidentifier() and name not in exported
        if is_unlisted and not name.startswith("_") and importlib.util.find_spec(module):
            return importlib.import_module(module)
        return listed(name)

    return find, names, exported
