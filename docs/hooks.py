"""What mkdocs needs to build the manual from the files that a git host shows."""

import ast
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"\]\((?!\w+:)([^)#]+)")
_SEVERAL_NAMES = re.compile(r"^    \w+(, \w+)+:", re.MULTILINE)
_DOCTEST = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Root the site at the repository, so that every relative link holds in both.

    It has the pages, with the README as its first, and every file that they link to.
    """
    pages = {*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")}
    linked = {(p.parent / link).resolve() for p in pages for link in _LINK.findall(p.read_text())}
    own = [
        File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, config.use_directory_urls)
        for path in sorted(pages | linked)
        if path.is_file()
    ]
    return Files([*own, *(file for file in files if file.src_dir != config.docs_dir)])


class LazyNames(griffe.Extension):
    """A package that loads its names lazily lists them in its `__init__.pyi`."""

    def on_module_members(self, *, mod: griffe.Module, **_: Any) -> None:
        """Export what the stub imports."""
        stub = ROOT.joinpath(*mod.path.split("."), "__init__.pyi")
        if not stub.exists():
            return
        imports = [n for n in ast.parse(stub.read_text()).body if isinstance(n, ast.ImportFrom)]
        sources = {alias.name: node.module for node in imports for alias in node.names}
        mod.exports = list(sources)
        for name, source in sources.items():
            if source:
                mod.set_member(name, griffe.Alias(name, f"{mod.path}.{source}.{name}"))


class Docstrings(griffe.Extension):
    """Two habits of pacjax's docstrings that the Google style lacks."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Keep `a, b: text` as one entry, and show a doctest without a heading as code."""
        if obj.docstring:
            text = _SEVERAL_NAMES.sub(lambda m: m[0].replace(", ", ",\xa0"), obj.docstring.value)
            obj.docstring.value = _DOCTEST.sub(r"```pycon\n\g<0>\n```", text)
