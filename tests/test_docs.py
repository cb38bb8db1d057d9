"""The manual's examples run, its tables are current, and its links lead somewhere."""

import re

import pytest

import pacjax
from benchmarks.docs_tables import ROOT, regenerate

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


@pytest.fixture(params=PAGES, ids=lambda path: path.stem)
def page(request):
    return request.param


def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.M))
    exec(compile(code, page.name, "exec"), {"__name__": "example"})


def test_tables_are_those_of_the_committed_results(page):
    assert regenerate(page.read_text()) == page.read_text()


def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_loads():
    assert all(getattr(pacjax, name) is not None for name in pacjax.__all__)
