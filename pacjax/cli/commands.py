"""The commands on tables."""

import json
from argparse import Namespace

import jax

from pacjax.cli.demo import demo
from pacjax.cli.outputs import plotting, require_output, require_plot
from pacjax.evaluation.plots import plot_calibration
from pacjax.tables.fitting import TableDivergenceError, fit_table
from pacjax.tables.model import TableModel
from pacjax.tables.reading import read_table
from pacjax.tables.schema import infer_schema
from pacjax.tables.writing import write_table


def fit(args: Namespace) -> None:
    """Learn a prior from a table, and save the model."""
    require_output(args.out, args.table)
    table = read_table(args.table, [args.task, args.target, *(args.features or ())])
    schema = infer_schema(
        table,
        args.task,
        args.target,
        args.features,
        order_by=args.order_by,
        categorical=args.categorical,
    )
    given = {"num_steps": args.steps, "learning_rate": args.learning_rate}
    settings = {name: value for name, value in given.items() if value is not None}
    try:
        model = fit_table(jax.random.key(args.seed), table, schema, args.method, **settings)
    except TableDivergenceError as error:
        kept = f"{args.out}.last-finite"
        error.model.save(kept)
        raise FloatingPointError(f"{error} The last finite model is in {kept}.") from None
    model.save(args.out)
    print(f"Saved the model to {args.out}.")


def predict(args: Namespace) -> None:
    """Write the query's rows with their predictions."""
    require_output(args.out, args.model, args.context, args.query)
    model = TableModel.load(args.model)
    query = read_table(args.query, model.schema.inputs)
    context = args.context and read_table(args.context, model.schema.inputs, may_be_empty=True)
    write_table(args.out, query, model.predict(jax.random.key(args.seed), query, context))
    print(f"Wrote {len(query.cells):,} predictions to {args.out}.")


def evaluate(args: Namespace) -> None:
    """Print the scores on new tasks."""
    if args.plot:
        require_plot(args.plot, args.model, args.table)
    model = TableModel.load(args.model).ordered_by(args.order_by)
    table = read_table(args.table, model.schema.inputs)
    metrics = model.evaluate(jax.random.key(args.seed), table, args.shots)
    print(json.dumps(metrics.to_dict()) if args.json else metrics)
    if args.plot:
        with plotting(args.plot) as axes:
            plot_calibration(axes, metrics)


def certify(args: Namespace) -> None:
    """Print a certificate from held-out tasks."""
    model = TableModel.load(args.model).ordered_by(args.order_by)
    certificate = model.certify(
        jax.random.key(args.seed),
        read_table(args.table, model.schema.inputs),
        args.shots,
        tolerance=args.tolerance,
        delta=args.delta,
        names_coincide=args.names_coincide,
        rows_coincide=args.rows_coincide,
    )
    print(json.dumps(certificate.to_dict()) if args.json else certificate)


COMMANDS = {command.__name__: command for command in (demo, fit, predict, evaluate, certify)}
