"""Rewrite the docs' tables from the committed results: `python -m benchmarks.docs_tables`.

A table stands between `<!-- results: FILE [METRIC,METRIC,...] -->` and `<!-- end -->`.
"""

import json
import re
from pathlib import Path

from benchmarks.report import table

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"(<!-- results: (\S+) (?:(\S+) )?-->\n).*?(<!-- end -->)", re.DOTALL)


def regenerate(page: str) -> str:
    """The page with every marked table made afresh."""

    def fill(match: re.Match[str]) -> str:
        report = json.loads((ROOT / match[2]).read_text())
        rows = [r for r in report["rows"] if not match[3] or r["metric"] in match[3].split(",")]
        source = f"From `{report['command']}` on {report['hardware']}."
        return f"{match[1]}{table(rows)}\n\n{source}\n{match[4]}"

    return _BLOCK.sub(fill, page)


if __name__ == "__main__":
    for path in (ROOT / "docs").glob("*.md"):
        path.write_text(regenerate(path.read_text()))
