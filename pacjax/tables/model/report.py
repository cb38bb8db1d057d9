"""A validation as one HTML page, which loads nothing and runs nothing."""

import base64
import html
import io
import os
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from pacjax import plots
from pacjax.data.wording import counted
from pacjax.storage.atomic import Path, write_atomically
from pacjax.tables.files.reading import suffix_of
from pacjax.tables.files.writing import require_beside
from pacjax.tables.model.pictures import as_bytes, new_figure, plot_tasks
from pacjax.tables.model.validation import METRICS, Validation

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 56rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.6rem; } h2 { font-size: 1.2rem; margin-top: 2rem; } h3 { font-size: 1rem; }
blockquote { margin: 0; padding: .7rem 1rem; background: #eef4fa; border-left: 4px solid #1f77b4; }
img { max-width: 100%; } div, pre { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #ddd;
  white-space: nowrap; }
</style>"""


def require_report(path: Path, *inputs: Path | None) -> None:
    """`require_beside` for a page."""
    require_beside(path, *inputs, is_model=False)
    if suffix_of(path) not in (".html", ".htm"):
        raise ValueError(f"The report's name, {path}, must end in .html.")


def write_report(path: Path, validation: Validation) -> None:
    """Write the page, atomically."""
    write_atomically(path, "\n".join([_HEAD, *_body(validation), "</html>\n"]).encode())


def _body(found: Validation) -> Iterator[str]:
    schema, context = found._schema, f"{counted(found.usual_shots, 'row')} of context"
    title = f"Predicting {schema.target.name} for a new {schema.task}"
    yield _tag("title", title) + _tag("h1", title)
    yield _tag("blockquote", found.verdict.replace("+/-", "\u00b1"))
    name = os.path.basename(found.source.rstrip("/"))
    rows = "first rows" if schema.order_by else "rows, picked at random"
    rows = "last rows before an origin" if found.horizon else rows
    yield _tag(
        "p",
        f"{name} was cut into {found.folds} folds of tasks. Each task was predicted from a "
        f"context of a few of its {rows}, by a model of the other folds. All figures are estimates "
        "\u00b1 one standard error over tasks, and no guarantees.",
    )
    if found.horizon:
        yield _tag("p", f"{found._protocol}. These are from the last origin:")
        plot_tasks(drawn := io.BytesIO(), schema, *found._shown)
        yield _image(drawn.getvalue(), "The history and the forecast of a few tasks")
    use = "Filling gaps: error" if found.forecast else "Error"
    yield _tag("h2", f"{use} against the rows of context")
    figure, (left, right) = new_figure(1, 2)
    plots.plot_validation(left, found)
    _plot_examples(right, found)
    right.set_title(f"With {context}")
    alt = "The error by size of context, and the targets against their predictions"
    yield _image(as_bytes(figure, "png", dpi=150), alt)
    for metric in found.to_frame()["metric"].unique():
        yield _heading(metric)
        yield _table(found._table(metric), "\u00b1")
    if found.new_parent:
        yield _tag("h2", f"In a new {schema.within}, whose tasks all have as many rows")
        yield _tag("p", f"The other figures are for a new task of a known {schema.within}.")
        table = found.new_parent._table(found.metric, "bias", "coverage", "accuracy")
        yield _heading(found.metric) + _table(table, "\u00b1")
    if found.known:
        yield _tag("h2", "Known tasks, from their whole history")
        yield _heading(found.metric)
        yield _table(found.known._table(found.metric, "bias", "coverage", "accuracy"), "\u00b1")
    if found.forecast:
        yield _tag("h2", "Forecasting later rows from the first ones")
        yield _heading(found.metric)
        extras = "bias", "total_ratio", "coverage", "accuracy"
        yield _table(found.forecast._table(found.metric, *extras), "\u00b1")
    yield _tag(
        "p",
        "Shots are rows of context. A task is scored only where it has more rows than that. The "
        "pooled model is one regression on the same columns, which ignores tasks, and the random "
        "intercept adds a level for each. The training mean is the average of other tasks, which "
        "the context's mean and the last value fall back on without a context.",
    )
    yield _tag("h2", f"The worst tasks, with {context}")
    yield _table(found._worst_table())
    yield _tag("h2", "How the columns were read") + _tag("pre", str(schema))


def _heading(metric: str) -> str:
    return _tag("h3", METRICS[metric][0].upper() + METRICS[metric][1:])


def _plot_examples(axes: Axes, found: Validation) -> None:
    (y, guess), schema = found._examples, found._schema
    if schema.num_classes:
        confidence, right = guess.max(axis=1), guess.argmax(axis=1) == y
        bins = np.array_split(np.argsort(confidence), np.clip(len(y) // 30, 1, 10))
        x, y = np.transpose([(confidence[rows].mean(), right[rows].mean()) for rows in bins])
        axes.plot(x, y, marker="o")
        axes.set(xlabel="probability of the predicted label", ylabel="share of labels right")
    else:
        x, y = guess + schema.origin, y + schema.origin
        axes.scatter(x, y, s=10, alpha=0.4, linewidths=0)
        axes.set(xlabel=f"predicted {schema.target.name}", ylabel=f"true {schema.target.name}")
    ends = min(x.min(), y.min()), max(x.max(), y.max())
    axes.plot(ends, ends, color="grey", linestyle="--", linewidth=1)


def _image(png: bytes, alt: str) -> str:
    return f'<img alt="{alt}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def _table(rows: list[list[str]], sign: str = "+/-") -> str:
    lines = (
        "".join(_tag("td" if i else "th", cell.replace("+/-", sign)) for cell in row)
        for i, row in enumerate(rows)
    )
    return f"<div><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table></div>"
