"""A missing extra says how to install it."""

import importlib
import re
import tomllib

import pytest

import pacjax
from benchmarks.docs_tables import ROOT
from pacjax.extras import EXTRAS, import_extra


def test_the_advice_installs_what_the_extra_declares():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extra in EXTRAS:
        with pytest.raises(ModuleNotFoundError, match=f"needs absent, .* {extra} extra") as caught:
            import_extra("absent.part", extra)
        advised = re.findall('"(.*?)"', str(caught.value).partition("pip install ")[2])
        assert advised == project["optional-dependencies"][extra]


def test_a_lazy_package_has_its_modules_as_attributes(monkeypatch):
    importlib.import_module("pacjax.meta.chaser")
    monkeypatch.delattr(pacjax.meta, "chaser")
    assert pacjax.meta.chaser.bmaml is pacjax.bmaml
    assert not hasattr(pacjax.meta, "absent")
