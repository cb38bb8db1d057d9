"""The commands' flags."""

import argparse
import math
from collections.abc import Callable

import pacjax
from pacjax.tables.model.methods import FAMILIES, GOALS, KINDS, METHODS

_TABLE = (
    "a CSV, TSV, Parquet or Excel file, also as .gz or .zip; a folder of Parquet files; or - for "
    "standard input. BOOK.xlsx#NAME picks a sheet"
)
_OUT = "or .tsv, .xlsx, .parquet, or - for standard output"


def parser() -> argparse.ArgumentParser:
    """The parser of all commands."""
    root = argparse.ArgumentParser(
        prog="pacjax",
        description="Learn a prior from many small related data sets (tasks), adapt it to a new "
        "one, and certify the result.",
        allow_abbrev=False,
    )
    root.add_argument("--version", action="version", version=f"pacjax {pacjax.__version__}")
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Callable[..., argparse.Action]:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--seed", type=_count, default=0, metavar="N", help="default: 0")
        if name != "demo":
            add = sub.add_argument_group("how tables are written").add_argument
            add("--encoding", metavar="NAME", help="of a text file, such as cp1252; default: UTF-8")
            add("--separator", type=_separator, metavar="C", help="between cells, such as ; or tab")
            add("--decimal", choices=(".", ","), metavar="C", help="the decimal mark: . or ,")
            add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y")
        return sub.add_argument

    add = command("demo", "meta-train on sinusoids, then score, certify and plot the result")
    add("--plot", default="pacjax-demo.png", metavar="FILE", help="default: %(default)s")

    add = command("validate", "estimate from one table how well new tasks can be predicted")
    add("table", metavar="TABLE.csv", help=_TABLE)
    _add_training_flags(add)
    add("--shots", type=_list_of(_count), metavar="1,3,5", help="the sizes of context to try")
    add("--folds", type=_count, default=5, metavar="N", help="of tasks; default: %(default)s")
    add("--horizon", type=_count, metavar="H", help="backtest forecasts of the next H steps")
    add("--report", metavar="FILE.html", help="save the results as one page, with plots")
    add("--json", action="store_true", help="print one JSON object")

    add = command("fit", "learn a prior from a table of tasks")
    add("table", metavar="TRAIN.csv", help=_TABLE)
    _add_training_flags(add)
    add("--goal", choices=GOALS, help="if each task is a search: lets the model suggest trials")
    add(
        "--plot",
        metavar="FILE",
        help="save a plot of the expected error, or a named --method's history",
    )
    add("--out", required=True, metavar="MODEL")

    add = command("predict", "add a mean and interval, or a label and probabilities, to each row")
    add("model", metavar="MODEL")
    add("--context", metavar="SEEN.csv", help="rows with targets, which each task adapts to")
    add("--query", metavar="NEW.csv", help="the rows to predict")
    add("--horizon", type=_count, metavar="H", help="or else each task's next H steps, up to 1000")
    add("--total-by", type=_names, metavar="A,B", help="write a sum for each value of these")
    add("--out", required=True, metavar="PREDICTIONS.csv", help=_OUT)
    add("--level", type=float, metavar="P", help="the probability of the interval (0.95)")
    add("--quantiles", type=_list_of(float), default=(), metavar="0.1,0.9", help="add these")
    add("--above", type=float, metavar="T", help="add the probability of a target above T")
    add("--plot", metavar="FILE", help="save a plot of the first tasks' predictions")
    _add_waiver(add, "names")

    add = command("suggest", "choose the settings to try next, with a model that has a --goal")
    add("model", metavar="MODEL")
    add("--candidates", required=True, metavar="ALL.csv", help="the settings that could be tried")
    add("--context", metavar="TRIED.csv", help="the trials so far; a running one has no result")
    add("--count", type=_count, default=1, metavar="N", help="how many to suggest; default: 1")
    add("--out", required=True, metavar="NEXT.csv", help=_OUT)

    add = command("explain", "show which columns matter and how, and how the tasks differ")
    add("model", metavar="MODEL")
    add("table", metavar="TABLE.csv", help=_TABLE)
    add("--shots", type=_count, required=True, metavar="K", help="rows to adapt on, per task")
    add("--plot", metavar="FILE", help="save a plot of the importances and effects")
    add("--json", action="store_true", help="print one JSON object")

    evaluate = command("evaluate", "estimate the error and calibration on new tasks")
    certify = command("certify", "bound how often a prediction on a new task is wrong")
    calibrate = command("calibrate", "make intervals or label sets that cover, on average")
    for add in (evaluate, certify, calibrate):
        add("model", metavar="MODEL")
        add("table", metavar="TEST.csv" if add is evaluate else "HELD_OUT.csv", help=_TABLE)
        add("--shots", type=_count, required=True, metavar="K", help="rows to adapt on, per task")
        add(
            "--order-by",
            metavar="COL",
            help="adapt on the first rows by this column, not random ones",
        )
        add("--json", action="store_true", help="print one JSON object")
    evaluate("--plot", metavar="FILE", help="save a calibration plot")
    certify("--plot", metavar="FILE", help="save a plot of the certificate's terms")
    certify(
        "--tolerance",
        type=lambda text: text if text.endswith("%") else _positive(text),
        metavar="T",
        help="the largest error allowed in a number, such as 0.5 or 10%%",
    )
    certify("--interval", action="store_true", help="bound how often the interval or set misses")
    certify("--delta", type=float, default=0.05, help="the chance of a false guarantee (0.05)")
    certify(
        "--method",
        choices=("auto", "betting", "kl"),
        default="auto",
        help="the bound, chosen beforehand; auto combines the other two",
    )
    calibrate("--level", type=float, default=0.95, help="the chance of covering a row (0.95)")
    calibrate(
        "--delta",
        type=float,
        help="the chance of a false guarantee; without it, the guarantee holds on average",
    )
    calibrate("--out", required=True, metavar="MODEL")
    for add in (certify, calibrate):
        add("--group", metavar="COL", help="each task's group, for a claim about new groups")
    for add in (evaluate, certify, calibrate):
        _add_waiver(add, "names")
        _add_waiver(add, "rows")
    return root


def _add_waiver(add: Callable[..., argparse.Action], what: str) -> None:
    summary = f"state that tasks with the {what} of earlier ones are different tasks"
    add(f"--{what}-coincide", action="store_true", help=summary)


def _add_training_flags(add: Callable[..., argparse.Action]) -> None:
    add("--task", required=True, metavar="COL", help="the column that names each row's task")
    add("--target", required=True, metavar="COL", help="the column to predict")
    add("--kind", choices=KINDS, help="default: classification for text or boolean targets")
    add("--features", type=_names, metavar="A,B", help="default: all other columns")
    add("--exclude", type=_names, default=(), metavar="A,B", help="no features, such as row ids")
    add("--categorical", type=_names, default=(), metavar="A,B", help="read these as categories")
    add("--order-by", metavar="COL", help="the time column, if later rows follow from earlier ones")
    add("--season", type=_positive, metavar="N", help="the period of a cycle in a numeric time")
    add("--exposure", metavar="COL", help="what the count or amount is proportional to")
    add("--trials", metavar="COL", help="the trials among which the target counts successes")
    add("--weights", metavar="COL", help="the number of observations that a target is the mean of")
    add("--within", metavar="COL", help="each task's parent, such as a patient's hospital")
    methods = ["auto", *METHODS]
    add("--method", choices=methods, default="auto", metavar="NAME", help=", ".join(methods))
    add("--family", choices=FAMILIES, default="auto", help="what kind of number the target is")
    add("--steps", type=_count, metavar="N", help="the most training steps")
    add("--learning-rate", type=_positive, metavar="R", help="Adam's rate, for a named --method")


def _list_of(parse: Callable[[str], float]) -> Callable[[str], list[float]]:
    def numbers(text: str) -> list[float]:
        return [parse(part.strip()) for part in text.split(",")]

    return numbers


def _separator(text: str) -> str:
    """A tab is hard to type in a shell."""
    return "\t" if text in ("tab", r"\t") else text


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**31 - 1}")
    return int(text)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero, such as 0.5")
