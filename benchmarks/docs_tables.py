"""Rewrite the docs' tables from the committed results: `python -m benchmarks.docs_tables`.

A table stands between `<!-- results: FILE [METRIC,METRIC,...] -->` and `<!-- end -->`. After the
metrics, `setting=A,B` or the like keeps only those rows, and `by-setting` turns settings into
columns. A summary from `benchmarks.headlines` starts with `<!-- headline: NAME -->`.
"""

import json
import re

from benchmarks.headlines import HEADLINES, ROOT
from benchmarks.report import rows_of, table, table_by_setting

_BLOCK = re.compile(r"(<!-- results: (\S+) ((?:\S+ )*?)-->\n).*?(<!-- end -->)", re.DOTALL)
_HEADLINE = re.compile(r"(<!-- headline: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def regenerate(page: str) -> str:
    """The page with every marked table made afresh."""

    def fill(match: re.Match[str]) -> str:
        report = json.loads((ROOT / match[2]).read_text())
        rows, layout = rows_of(report), table
        for option in match[3].split():
            field, _, wanted = option.rpartition("=")
            if option == "by-setting":
                layout = table_by_setting
            else:
                rows = [row for row in rows if str(row.get(field or "metric")) in wanted.split(",")]
        machines = " and on ".join(dict.fromkeys(row["hardware"] for row in rows))
        source = f"From `{report['command']}` on {machines}."
        return f"{match[1]}{layout(rows)}\n\n{source}\n{match[4]}"

    page = _HEADLINE.sub(lambda match: f"{match[1]}{HEADLINES[match[2]]()}\n\n{match[3]}", page)
    return _BLOCK.sub(fill, page)


if __name__ == "__main__":
    for path in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        path.write_text(regenerate(path.read_text()))
