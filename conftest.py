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


@pytest.fixture(autouse=True)
def _docstring_example(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        own = request.node.dtest.globs
        own.update(common_names() | own)
