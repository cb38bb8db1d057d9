"""The README's example of a table, run for the output and the picture that it shows."""

import contextlib
import io
import re
import shlex
from pathlib import Path
from typing import Any

from pacjax.cli import main

PICTURE = "forecast.png"

_SECTION = re.compile(r"^## With a table\n.*?^## ", re.DOTALL | re.MULTILINE)
_BLOCK = re.compile(r"(```(python|sh)\n(.*?)```\n)(```text\n.*?```\n)?", re.DOTALL)


def with_outputs(readme: str, folder: Path) -> str:
    """Run that section in `folder`. A block of text right after code gets what the code prints."""
    names: dict[str, Any] = {}

    def run(block: re.Match[str]) -> str:
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            if block[2] == "python":
                exec(block[3], names)
            elif any(main(shlex.split(line)[1:]) for line in block[3].splitlines()):
                raise RuntimeError(f"One of the README's commands failed:\n{block[3]}")
        return f"{block[1]}```text\n{printed.getvalue()}```\n" if block[4] else block[1]

    return _SECTION.sub(lambda section: _BLOCK.sub(run, section[0]), readme)
