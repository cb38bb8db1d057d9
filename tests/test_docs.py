"""The manual's examples run, it says what the code and results say, and it builds."""

import ast
import inspect
import operator
import re
import subprocess
import sys

import numpy as np
import pytest

import pacjax
from benchmarks import readme
from benchmarks.docs_tables import ROOT, regenerate

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.M)


def pages_with(language):
    chosen = [page for page in PAGES if blocks_of(page, language)]
    assert chosen
    return pytest.mark.parametrize("page", chosen, ids=lambda path: path.stem)


@pages_with("python")
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks_of(page, "python")), page.name, "exec"), {"__name__": "example"})


@pages_with("py")
def test_sketches_call_real_functions_with_real_arguments(page):
    """These need the reader's own files or hardware, so they cannot run."""
    nodes = ast.walk(ast.parse("\n".join(blocks_of(page, "py"))))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    assert calls
    for call in calls:
        package, _, name = ast.unparse(call.func).partition(".")
        if package == "pacjax" and re.fullmatch(r"[\w.]+", name):
            signature = inspect.signature(operator.attrgetter(name)(pacjax))
            signature.bind_partial(*call.args, **{word.arg: None for word in call.keywords})


def test_no_code_escapes_these_tests_under_another_label():
    labels = {
        label for page in PAGES for label in re.findall(r"^ *```(.+)", page.read_text(), re.M)
    }
    assert labels <= {"python", "py", "sh", "text", "csv", "json"}
    assert [page.name for page in PAGES if re.search(r"^ +```py", page.read_text(), re.M)] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "<!-- end -->" in page.read_text()], ids=lambda p: p.stem
)
def test_tables_are_those_of_the_committed_results(page):
    assert regenerate(page.read_text()) == page.read_text()


def test_generated_tables_have_headings_in_words_and_no_column_that_is_mostly_blank():
    text = "\n".join(page.read_text() for page in PAGES)
    tables = re.findall(r"^<!-- (?:results|headline).*\n((?:\|.*\n)+)", text, re.M)
    assert len(tables) > 20
    for table in tables:
        header, _, *body = (line.split("|")[1:-1] for line in table.splitlines())
        for heading, *cells in zip(header, *body, strict=True):
            assert re.fullmatch(r" [^_@]+ ", heading), table
            assert cells.count("  ") <= len(cells) / 2, table


def test_the_readme_is_short_and_shows_what_its_example_prints(tmp_path):
    shown = (ROOT / "README.md").read_text()
    assert len(shown.splitlines()) <= 140
    printed = readme.with_outputs(re.sub(r"(?s)```text\n.*?```", "```text\n```", shown), tmp_path)
    number = re.compile(r"[-+]?\d+\.?\d*")
    assert number.sub("", printed).split() == number.sub("", shown).split()
    found, wanted = (np.array(number.findall(text), float) for text in (printed, shown))
    np.testing.assert_allclose(found, wanted, rtol=0.03, atol=1)
    assert (tmp_path / readme.PICTURE).exists()


def test_troubleshooting_quotes_real_messages():
    trees = (ast.parse(path.read_text()) for path in ROOT.glob("pacjax/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    source = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    # A row that opens with code of several words quotes pacjax.
    page = (ROOT / "docs/troubleshooting.md").read_text()
    quotes = re.findall(r"^\| `([^`]+ [^`]+)`", page, re.M)
    assert len(quotes) > 20
    assert [part for q in quotes for part in q.split("…") if part.strip() not in source] == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A strict build, which fails on a link or an anchor that leads nowhere."""
    folder = tmp_path_factory.mktemp("site")
    command = sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return folder


def test_no_table_or_list_runs_into_a_paragraph(site):
    pages = {path.name: path.read_text() for path in site.glob("**/*.html")}
    assert len(pages) >= len(PAGES)
    unparsed = re.compile(r"<p>(?:(?!</p>).)*?^(?:\| ---|- )", re.DOTALL | re.M)
    assert [name for name, html in pages.items() if unparsed.search(html)] == []


def public(module):
    """Every public function and class of a module and those it exports, with its name."""
    for name in module.__all__:
        value = getattr(module, name)
        yield from public(value) if inspect.ismodule(value) else [(name, value)]


def test_every_public_function_says_what_it_returns_and_those_at_the_top_have_an_example():
    # Tables and plots have their examples in the manual.
    elsewhere = "pacjax.tables", "pacjax.plots", "pacjax.evaluation.metrics"
    lacking = []
    for name, value in public(pacjax):
        if inspect.isclass(value) or value.__module__.startswith(elsewhere):
            continue
        if (
            inspect.signature(value).return_annotation not in (None, "None")
            and "Returns:" not in value.__doc__
        ):
            lacking.append(f"{name}: Returns")
        if getattr(pacjax, name, None) is value and ">>> " not in value.__doc__:
            lacking.append(f"{name}: an example")
    assert lacking == []


def test_the_api_page_has_every_public_name(site):
    headings = re.findall(r'<h\d id="pacjax\.([\w.]+)"', (site / "docs/api.html").read_text())
    wanted = list(public(pacjax))
    names = {name for name, _ in wanted}
    paths = [path for path in headings if path.split(".")[-1] in names]
    shown = [operator.attrgetter(path)(pacjax) for path in paths]
    assert [name for name, value in wanted if value not in shown] == []
