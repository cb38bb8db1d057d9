"""Rewrite the docs' tables from the committed results: `python -m benchmarks.docs_tables`.

A table stands between `<!-- results: FILE OPTION ... -->` and `<!-- end -->`. It has a line for
each setting and method, less either if it never changes, and `benchmarks.words` names them.

    METRIC,METRIC     these columns, in this order
    setting=A,B       only the rows with such a value in that field, or in any other
    without=A_b       not those whose setting or method starts so
    one-column        later metrics stand in brackets after the first
    by-setting        a column for each setting, with later metrics in brackets
    by-method         likewise for each method
    heads=A_b,C       the headings of the first columns

A summary from `benchmarks.headlines` starts with `<!-- headline: NAME -->`. Without
`--tables-only`, the command also runs the README's example of a table, for its output and picture.
"""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import readme
from benchmarks.headlines import HEADLINES, ROOT
from benchmarks.report import markdown, pivot, rows_of
from benchmarks.words import heading, in_words

_LABELS = "setting", "method"
_BLOCK = re.compile(r"(<!-- results: (\S+) ((?:\S+ )*?)-->\n).*?(<!-- end -->)", re.DOTALL)
_HEADLINE = re.compile(r"(<!-- headline: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def results(path: str, options: list[str]) -> str:
    """A report's table, with the command and the machines that it came from."""
    report = json.loads((ROOT / path).read_text())
    rows, across, order, heads = rows_of(report), "metric", list[str](), list[str]()
    for option in options:
        field, _, listed = option.rpartition("=")
        wanted = listed.split(",")
        if option.startswith("by-"):
            across = option.removeprefix("by-")
        elif option == "one-column":
            across, rows = "column", [row | {"column": ""} for row in rows]
        elif field == "without":
            start = listed.replace("_", " ")
            rows = [r for r in rows if not any(str(r[f]).startswith(start) for f in _LABELS)]
        elif field == "heads":
            heads = wanted
        else:
            rows = [row for row in rows if str(row.get(field or "metric")) in wanted]
            order = order if field else wanted
    if not rows:
        raise ValueError(f"{path} has no rows for {' '.join(options)}.")
    fields = [field for field in _LABELS if field != across]
    labels = [field for field in fields if len({row[field] for row in rows}) > 1]
    labels = labels if len(labels) >= max(len(heads), 1) else fields[: max(len(heads), 1)]
    lines = list(dict.fromkeys(tuple(str(row[label]) for label in labels) for row in rows))
    rows.sort(key=lambda row: order.index(row["metric"]) if order else 0)
    header, body = pivot(rows, labels, across)
    body.sort(key=lambda line: lines.index(tuple(line[: len(labels)])))
    body = [[*map(in_words, line[: len(labels)]), *line[len(labels) :]] for line in body]
    table = markdown([*map(heading, [*heads, *header[len(heads) :]])], body)
    machines = " and on ".join(dict.fromkeys(row["hardware"] for row in rows))
    return f"{table}\n\nFrom `{report['command']}` on {machines}."


def regenerate(page: str) -> str:
    """The page with every marked table made afresh."""
    page = _HEADLINE.sub(lambda m: f"{m[1]}{HEADLINES[m[2]]()}\n\n{m[3]}", page)
    return _BLOCK.sub(lambda m: f"{m[1]}{results(m[2], m[3].split())}\n{m[4]}", page)


if __name__ == "__main__":
    for path in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        path.write_text(regenerate(path.read_text()))
    if sys.argv[1:] != ["--tables-only"]:
        with tempfile.TemporaryDirectory() as folder:
            path = ROOT / "README.md"
            path.write_text(readme.with_outputs(path.read_text(), Path(folder)))
            shutil.copy(Path(folder, readme.PICTURE), ROOT / "docs")
