"""The commands on tables. Each is one call of `pacjax.tables`, with its outputs checked first."""

import json
import math
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from pacjax import plots, tables
from pacjax.cli.demo import demo
from pacjax.data.wording import counted
from pacjax.storage.atomic import require_output
from pacjax.tables.files.reading import file_of
from pacjax.tables.model.fitting import TableDivergenceError
from pacjax.tables.model.pictures import plotting, require_plot


def fit(args: Namespace) -> None:
    """Learn a prior from a table, and save the model."""
    require_output(args.out, file_of(args.table))
    if args.plot:
        require_plot(args.plot, args.out, file_of(args.table))
        if args.method != "auto" and (args.method == "plain-bnn" or args.steps == 0):
            raise ValueError(
                f"--plot draws the steps of one training run, and --method {args.method} has none "
                "to show here. Leave it out, or name a method such as pacoh-gp."
            )
    names = (
        "task target features exclude categorical order_by kind method family learning_rate seed"
    )
    try:
        model = tables.fit(args.table, num_steps=args.steps, **_flags(args, names))
    except TableDivergenceError as error:
        kept = f"{args.out}.last-finite"
        error.model.save(kept)
        raise FloatingPointError(f"{error} The last finite model is in {kept}.") from None
    model.save(args.out)
    _plot(
        args,
        plots.plot_outlook if model.outlook else plots.plot_history,
        model.outlook or model.history,
    )
    print(f"Saved the model to {args.out}.")
    if model.outlook:
        print(model.outlook)


def predict(args: Namespace) -> None:
    """Write the query's rows with their predictions."""
    rows = tables.load(args.model).predict(args.query, **_flags(args, "context out plot seed"))
    print(f"Wrote {counted(len(rows), 'prediction')} to {args.out}.")


def evaluate(args: Namespace) -> None:
    """Print the scores on new tasks."""
    metrics = _load(args).evaluate(args.table, **_flags(args, "shots order_by seed"))
    _report(args, plots.plot_calibration, metrics)


def certify(args: Namespace) -> None:
    """Print a certificate from held-out tasks."""
    names = "shots tolerance interval delta method order_by group names_coincide rows_coincide seed"
    _report(args, plots.plot_certificate, _load(args).certify(args.table, **_flags(args, names)))


def calibrate(args: Namespace) -> None:
    """Save a model whose intervals or label sets carry a guarantee, and print that."""
    require_output(args.out, args.model, file_of(args.table))
    names = "shots level delta order_by group names_coincide rows_coincide seed"
    model = tables.load(args.model).calibrate(args.table, **_flags(args, names))
    model.save(args.out)
    assert model.calibration is not None
    if args.json:
        print(json.dumps(model.calibration.to_dict()))
    else:
        print(f"Saved the calibrated model to {args.out}.\n{model.calibration}")


def _flags(args: Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names.split()}


def _load(args: Namespace) -> tables.TableModel:
    if args.plot:
        require_plot(args.plot, args.model, file_of(args.table))
    return tables.load(args.model)


def _report(args: Namespace, plot: Callable[..., None], result: Any) -> None:
    # JSON has no infinity, which is the log-likelihood of a label unseen in training.
    values = {k: None if v == -math.inf else v for k, v in result.to_dict().items()}
    print(json.dumps(values) if args.json else result)
    _plot(args, plot, result)


def _plot(args: Namespace, plot: Callable[..., None], result: Any) -> None:
    if args.plot:
        with plotting(args.plot) as axes:
            plot(axes, result)


COMMANDS = {
    command.__name__: command for command in (demo, fit, predict, evaluate, certify, calibrate)
}
