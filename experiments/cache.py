"""Finished parts of a long experiment, kept so that an interrupted run can resume."""

import json
from collections.abc import Callable
from pathlib import Path

from benchmarks.report import Row, stamped


def cached(folder: Path | None, name: str, compute: Callable[[], list[Row]]) -> list[Row]:
    """The rows kept in `folder` under `name`, computed first if there are none.

    Nothing notices a change to the code, so delete the files that it affects.
    """
    if folder is None:
        return compute()
    path = folder / f"{name}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        # Some parts are raw material for rows, and have no metric.
        rows = [stamped([row])[0] if "metric" in row else row for row in compute()]
        unfinished.write_text(json.dumps(rows))
        unfinished.replace(path)
    return json.loads(path.read_text())
