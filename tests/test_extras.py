"""A missing extra says how to install it."""

import re
import tomllib

import pytest

from benchmarks.docs_tables import ROOT
from pacjax.extras import EXTRAS, import_extra


def test_the_advice_installs_what_the_extra_declares():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extra in EXTRAS:
        with pytest.raises(ModuleNotFoundError, match=f"needs absent, .* {extra} extra") as caught:
            import_extra("absent.part", extra)
        advised = re.findall('"(.*?)"', str(caught.value).partition("pip install ")[2])
        assert advised == project["optional-dependencies"][extra]
