"""The commands on tables. Each is one call of `pacjax.tables`, with its outputs checked first.

A command imports only what it uses, so that `predict` starts fast.
"""

import functools
import json
import math
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import pacjax
from pacjax import tables
from pacjax.cli.flags import naming
from pacjax.data.wording import counted
from pacjax.tables import model as parts
from pacjax.tables.files.reading import file_of, is_stream
from pacjax.tables.files.writing import require_beside

_READING = "encoding separator decimal date_format"
_TRAINING = (
    "task target features exclude categorical order_by season exposure trials weights within kind "
    "method family learning_rate"
)
# Any command may advise fitting again.
_FLAGS_OF_FIT = {*_TRAINING.split(), "steps", "goal"}
_NO_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")


def demo(args: Namespace) -> None:
    """The whole job on synthetic sinusoids."""
    from pacjax.cli import demo

    demo.demo(args)


def validate(args: Namespace) -> None:
    """Print the scores of a cross-validation by task."""
    keywords = _keywords(args, f"{_TRAINING} shots folds horizon report")
    _print(args, tables.validate(args.table, num_steps=args.steps, **keywords))
    if args.report:
        print(f"Saved the report to {args.report}.", file=sys.stderr)


def fit(args: Namespace) -> None:
    """Learn a prior from a table, and save the model."""
    from pacjax.tables.model.fitting import TableDivergenceError

    _require_model_output(args.out, file_of(args.table))
    if args.plot:
        parts.pictures.require_plot(args.plot, args.out, file_of(args.table))
        if args.method != "auto" and (args.method == "plain-bnn" or args.steps == 0):
            raise ValueError(
                f"--plot draws the steps of one training run, and --method {args.method} has none "
                "to show here. Leave it out, or name a method such as pacoh-gp."
            )
    try:
        model = tables.fit(args.table, num_steps=args.steps, **_keywords(args, f"{_TRAINING} goal"))
    except TableDivergenceError as error:
        kept = f"{args.out}.last-finite"
        error.model.save(kept)
        raise FloatingPointError(f"{error} The last finite model is in {kept}.") from None
    model.save(args.out)
    plot = pacjax.plots.plot_outlook if model.outlook else pacjax.plots.plot_history
    _plot(args, plot, model.outlook or model.history)
    print(f"Saved the model to {args.out}.")
    if model.outlook:
        print(model.outlook)


def predict(args: Namespace) -> None:
    """Write the query's rows with their predictions."""
    keywords = _keywords(
        args, "context horizon total_by level quantiles above out plot names_coincide"
    )
    rows = tables.load(args.model).predict(args.query, **keywords)
    if not is_stream(args.out):
        print(
            f"Wrote {counted(len(rows), 'total' if args.total_by else 'prediction')} to {args.out}."
        )


def suggest(args: Namespace) -> None:
    """Write the candidates to try next."""
    rows = tables.load(args.model).suggest(args.candidates, **_keywords(args, "context count out"))
    if not is_stream(args.out):
        print(f"Wrote {counted(len(rows), 'suggestion')} to {args.out}.")


def explain(args: Namespace) -> None:
    """Print what the model has found."""
    _print(args, tables.load(args.model).explain(args.table, **_keywords(args, "shots plot")))


def evaluate(args: Namespace) -> None:
    """Print the scores on new tasks."""
    names = "shots order_by names_coincide rows_coincide"
    metrics = _load(args).evaluate(args.table, **_keywords(args, names))
    _print(args, metrics)
    _plot(args, pacjax.plots.plot_calibration, metrics)


def certify(args: Namespace) -> None:
    """Print a certificate from held-out tasks."""
    names = "shots tolerance interval delta method order_by group names_coincide rows_coincide"
    certificate = _load(args).certify(args.table, **_keywords(args, names))
    _print(args, certificate)
    _plot(args, pacjax.plots.plot_certificate, certificate)


def calibrate(args: Namespace) -> None:
    """Save a model whose intervals or label sets carry a guarantee, and print that."""
    _require_model_output(args.out, args.model, file_of(args.table))
    names = "shots level delta order_by group names_coincide rows_coincide"
    model = tables.load(args.model).calibrate(args.table, **_keywords(args, names))
    model.save(args.out)
    if not args.json:
        print(f"Saved the calibrated model to {args.out}.")
    _print(args, model.calibration)


def _keywords(args: Namespace, names: str) -> dict[str, Any]:
    """These flags' values, and those of the flags that all commands on tables have."""
    return {name: getattr(args, name) for name in f"{names} {_READING} seed".split()}


def _require_model_output(path: str, *inputs: str | None) -> None:
    if is_stream(path):
        raise ValueError("Only tables go to standard output. Give --out a file name for the model.")
    require_beside(path, *inputs)


def _load(args: Namespace) -> tables.TableModel:
    if args.plot:
        parts.pictures.require_plot(args.plot, args.model, file_of(args.table))
    return tables.load(args.model)


def _print(args: Namespace, result: Any) -> None:
    # JSON has no infinity, which is the log-likelihood of a label unseen in training.
    def finite(values: Any) -> Any:
        if isinstance(values, dict):
            return {name: finite(value) for name, value in values.items()}
        return None if values == -math.inf else values

    print(json.dumps(finite(result.to_dict())) if args.json else result)


def _plot(args: Namespace, plot: Callable[..., None], result: Any) -> None:
    if args.plot:
        with parts.pictures.plotting(args.plot) as axes:
            plot(axes, result)


def _run(command: Callable[[Namespace], None], args: Namespace) -> None:
    try:
        with naming(vars(args).keys() | _FLAGS_OF_FIT):
            command(args)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        raise OSError(
            "There is not enough memory. Use fewer rows or columns, or a machine with more."
        ) from None
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would flush the output again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


COMMANDS = {
    command.__name__: functools.partial(_run, command)
    for command in (demo, validate, fit, predict, suggest, explain, evaluate, certify, calibrate)
}
