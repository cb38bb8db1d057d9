"""Docstrings' examples run in an empty folder, after the code at the top of docs/api.md."""

import functools
import re
from pathlib import Path

import pytest

API = Path(__file__).parent / "docs/api.md"


@functools.cache
def common_names():
    names = {}
    exec(re.search(r"^```python\n(.*?)^```", API.read_text(), re.DOTALL | re.M)[1], names)
    return {name: value for name, value in names.items() if not name.startswith("__")}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, so they go to one worker unless they name another group."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.path.name))


@pytest.fixture(autouse=True)
def _docstring_example(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        own = request.node.dtest.globs
        own.update(common_names() | own)
