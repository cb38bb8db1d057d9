"""Output files of the commands."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pacjax.storage.atomic import write_atomically

_PLOT_FORMATS = "png", "pdf", "svg", "jpg"


def require_output(path: str, *inputs: str | None) -> None:
    """Refuse, before any work is done, an output that cannot be written or is an input."""
    target = Path(path)
    if target.is_dir():
        raise ValueError(f"{path!r} is a folder. Give a file name.")
    if not target.parent.is_dir():
        raise ValueError(f"The folder of {path} does not exist. Create it, or choose another.")
    if target.exists() and any(name and target.samefile(name) for name in inputs):
        raise ValueError(f"{path} is also an input, and would be lost. Choose another name.")


def require_plot(path: str, *inputs: str | None) -> None:
    """`require_output` for a picture."""
    require_output(path, *inputs)
    if _format(path) not in _PLOT_FORMATS:
        raise ValueError(f"The plot's name, {path}, must end in one of {', '.join(_PLOT_FORMATS)}.")


@contextlib.contextmanager
def plotting(path: str, rows: int = 1, columns: int = 1) -> Iterator[Any]:
    """Give one axes or a grid of them, and save the figure afterwards."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1 + 3.6 * columns, 1 + 3 * rows), layout="constrained")
    yield figure.subplots(rows, columns, sharey=True)
    picture = io.BytesIO()
    figure.savefig(picture, format=_format(path), dpi=120)
    write_atomically(path, picture.getvalue())


def _format(path: str) -> str:
    return Path(path).suffix[1:].lower()
