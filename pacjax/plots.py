"""Plots of predictions, scores, training runs and certificates.

Each draws on matplotlib axes that the caller provides, and leaves the figure to the caller.
"""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from pacjax.core.predictions import Classification, Regression
from pacjax.data.wording import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pacjax.certificates import Certificate
    from pacjax.data import Data
    from pacjax.data.task import AnyArray
    from pacjax.evaluation import Metrics
    from pacjax.training import History

__all__ = [
    "plot_calibration",
    "plot_certificate",
    "plot_effect",
    "plot_history",
    "plot_importance",
    "plot_outlook",
    "plot_prediction",
    "plot_validation",
]

_MAX_POINTS, _MAX_BARS, _LONGEST_NAME, _CAPTION_WIDTH = 100, 15, 24, 60


def plot_prediction(
    axes: Axes,
    x: AnyArray,
    prediction: Regression | Classification,
    context: Data | None = None,
    *,
    query: Data | None = None,
    level: float = 0.95,
) -> None:
    """The mean and interval of one output, or the probability of each class, along one input.

    A classifier's rows are marked at the top, in the colour of their class.

    Args:
        x: One number or date for each predicted row, in any order.
        prediction: Of one target for each row.
        context: Rows to mark as seen. Their `x` is the same one input.
        query: Rows to mark as not seen.
        level: The probability of the interval.
    """
    x = _column(x, "x")
    if len(x) != len(prediction[0]):
        raise ValueError(
            f"x has {len(x)} rows and the prediction has {len(prediction[0])}. Pass the rows that "
            "were predicted."
        )
    order = np.argsort(x)
    if isinstance(prediction, Classification):
        for label, probs in enumerate(np.asarray(prediction.probs).T):
            axes.plot(x[order], probs[order], color=f"C{label}", label=f"class {label}")
    else:
        mean = _column(prediction.mean, "the prediction")[order]
        lower, upper = (np.ravel(end)[order] for end in prediction.interval(level))
        band = f"{100 * level:g}% interval"
        axes.fill_between(x[order], lower, upper, alpha=0.25, linewidth=0, label=band)
        axes.plot(x[order], mean, label="prediction", marker="" if x.min() < x.max() else "o")
        if x.min() == x.max():
            axes.vlines(x[order], lower, upper, alpha=0.35, linewidth=4)
    marks = (context, "rows seen", 36, "black", 1.1), (query, "rows not seen", 6, "grey", 1.05)
    for rows, name, size, color, height in marks:
        if rows is not None:
            real = np.asarray(rows.real)
            at, y = (_column(a, f"an array of the {name}")[real] for a in (rows.x, rows.y))
            style: dict[str, Any] = {"color": color}
            if isinstance(prediction, Classification):
                # A label below zero is none of the classes.
                style["color"] = [f"C{label}" if label >= 0 else color for label in y.astype(int)]
                y = np.full(len(y), height)
            axes.scatter(at, y, s=size, zorder=3 if rows is context else 1, label=name, **style)
    if x.dtype.kind == "M":
        label_dates(axes)


def label_dates(axes: Axes) -> None:
    """Give a horizontal axis of dates few and short labels."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def plot_calibration(axes: Axes, metrics: Metrics) -> None:
    """Observed against predicted frequency, from `evaluate`. The diagonal is perfect calibration.

    For numbers, a curve flatter than the diagonal means that intervals are too narrow. For labels,
    a curve below it means too much confidence.
    """
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", label="calibrated")
    axes.plot(*metrics.calibration_curve.T, marker="o", markersize=4, label="observed")
    if metrics.accuracy is None:
        axes.set(xlabel="level of the predicted quantile", ylabel="share of targets below it")
    else:
        axes.set(xlabel="probability of the predicted label", ylabel="accuracy")
    axes.set_title(f"Calibration on {counted(metrics.num_tasks, 'task')}")
    axes.legend()


def plot_history(axes: Axes, history: History) -> None:
    """The training objective, and any validation loss on a second scale with its best step marked.

    A run of more than 100 steps is shown as the means of 100 stretches.
    """
    objective = np.asarray(history.objective)
    if objective.ndim != 1 or len(objective) == 0:
        raise ValueError(
            f"The history's objective has shape {objective.shape}. Pass that of one run of at "
            "least one step."
        )
    stretches = np.array_split(np.arange(len(objective)), min(len(objective), _MAX_POINTS))
    steps, means = np.transpose([(s.mean() + 1, objective[s].mean()) for s in stretches])
    axes.plot(steps, means, color="C0")
    axes.set(title="Training", xlabel="step")
    axes.set_ylabel("training objective", color="C0")
    if np.isfinite(history.validation_loss).any():
        steps, losses = history.validation_steps, history.validation_loss
        best = np.nanargmin(losses)
        twin = axes.twinx()
        twin.plot(steps, losses, color="C1")
        twin.plot(steps[best], losses[best], "o", color="C1", label=f"best: step {steps[best]:,}")
        twin.set_ylabel("validation loss", color="C1")
        twin.legend(loc="upper right")


def plot_outlook(axes: Axes, outlook: Any) -> None:
    """The default's estimated error on a new task against the size of its context.

    Args:
        outlook: That of a model from `pacjax.tables.fit`.
    """
    (error, baseline), places = outlook.names, np.arange(len(outlook.sizes))
    axes.plot(places, outlook.errors, marker="o", label="the model")
    axes.plot(places, outlook.baselines, marker="o", color="grey", linestyle="--", label=baseline)
    if forecast := outlook.forecast:
        _plot_forecast(axes, outlook.sizes.index(forecast.sizes[0]), forecast.errors[0])
    axes.set_xticks(places, list(map(str, outlook.sizes)))
    axes.set(xlabel="rows of context", ylabel=f"{error} (estimate)", ylim=(0, None))
    axes.set_title(f"{counted(outlook.num_tasks[0], 'training task')}, predicted as new ones")
    axes.legend()


def plot_validation(axes: Axes, validation: Any) -> None:
    """The model's and the baselines' errors against the size of the context, with standard errors.

    Args:
        validation: From `pacjax.tables.validate`.
    """
    frame = validation.to_frame()
    for method, rows in frame[frame["metric"] == validation.metric].groupby("method", sort=False):
        places, values, errors = np.arange(len(rows)), rows["value"], rows["error"]
        style: dict[str, Any] = (
            {"linewidth": 2.2, "zorder": 3} if method == "model" else {"linestyle": "--"}
        )
        (line,) = axes.plot(places, values, marker="o", label=method.replace("_", " "), **style)
        axes.vlines(places, values - errors, values + errors, line.get_color(), alpha=0.5)
    sizes, title = list(validation.num_tasks), "On new tasks"
    if forecast := validation.forecast:
        scores = forecast.to_frame().set_index(["method", "metric"])
        shots, value, error = scores.loc["model", validation.metric]
        _plot_forecast(axes, sizes.index(shots), value, error)
        title += ", filling gaps"
    axes.set_xticks(places, list(map(str, sizes)))
    name = "RMSE" if validation.metric == "rmse" else "log loss"
    axes.set(title=title, xlabel="rows of context", ylabel=f"{name} (estimate)")
    axes.set_ylim(0, None)
    axes.legend(loc="lower left", ncols=2, fontsize="small")


def _plot_forecast(axes: Axes, place: int, value: float, error: float = 0.0) -> None:
    axes.plot(place, value, "D", color="black", label="model, forecasting", zorder=4)
    axes.vlines(place, value - error, value + error, "black", alpha=0.5)


def plot_importance(axes: Axes, explanation: Any) -> None:
    """The most important columns, with standard errors.

    Args:
        explanation: From `TableModel.explain`.
    """
    values, errors = (
        s.iloc[:_MAX_BARS] for s in (explanation.importance, explanation.importance_error)
    )
    axes.barh(np.arange(len(values)), values, xerr=errors)
    axes.set_yticks(np.arange(len(values)), [name[:_LONGEST_NAME] for name in values.index])
    _as_written(axes)
    error = "log loss" if explanation.classes else "RMSE"
    axes.set(title="Importance", xlabel=f"rise in {error} when shuffled")
    axes.set_ylim(max(len(values), 3) - 0.5, -0.5)


def plot_effect(axes: Axes, explanation: Any, column: str) -> None:
    """One column's effect, as a curve or by level, with its 95% interval.

    Args:
        explanation: From `TableModel.explain`.
    """
    frame = explanation.effects[column]
    parts = list(frame.groupby("label", sort=False)) if "label" in frame else [("", frame)]
    for i, (label, rows) in enumerate(parts):
        x, ends = rows["value"].to_numpy(), (rows["lower"], rows["upper"])
        style: dict[str, Any] = {"color": f"C{i}", "label": f" {label}", "markersize": 4}
        if x.dtype.kind == "O":
            places = np.arange(len(x)) + 0.5 * ((i + 0.5) / len(parts) - 0.5)
            axes.vlines(places, *ends, f"C{i}", alpha=0.35, linewidth=4)
            axes.plot(places, rows["effect"], "o", **style)
            slant: Any = (
                {"rotation": 90, "fontsize": min(200 / len(x), 10)} if len("".join(x)) > 30 else {}
            )
            axes.set_xticks(np.arange(len(x)), [level[:_LONGEST_NAME] for level in x], **slant)
            axes.set_xlim(-0.5, len(x) - 0.5)
        else:
            axes.fill_between(x, *ends, color=f"C{i}", alpha=0.25, linewidth=0)
            axes.plot(x, rows["effect"], marker="o", **style)
    if x.dtype.kind == "M":
        label_dates(axes)
    axes.axhline(0, color="grey", linewidth=0.8, zorder=0)
    outcome = "probability" if explanation.classes else explanation.target
    outcome += f" of {explanation.classes[1]}" if len(explanation.classes) == 2 else ""
    axes.set(
        title=f"Effect of {column[:_LONGEST_NAME]}", xlabel=column, ylabel=f"change in {outcome}"
    )
    if len(parts) > 1:
        axes.legend()
    _as_written(axes)


def plot_certificate(axes: Axes, certificate: Certificate) -> None:
    """The steps from the measured risk up to the bound, above a caption of what is bounded.

    Each step pays for one source of error in `delta_spent`: having sampled a random predictor,
    having finitely many rows of a task, or finitely many tasks or groups. A step includes the KL
    of its level, which is no separate summand of a kl bound.
    """
    levels = _levels(certificate)
    ends = np.minimum(list(levels.values()), certificate.bound)
    widths = np.diff(ends, prepend=0)
    colors = ["C0"] + ["C1"] * (len(levels) - 1)
    steps = axes.barh(list(levels), widths, left=ends - widths, color=colors)
    axes.bar_label(steps, [f"{widths[0]:.3g}", *(f"+{w:.3g}" for w in widths[1:])], padding=3)
    total = axes.barh("bound", certificate.bound, color="dimgrey")
    axes.bar_label(total, [f"{certificate._rounded:f}"], padding=3)
    quantity = certificate.quantity.rstrip(",")
    caption = textwrap.fill(f"{quantity[:1].upper()}{quantity[1:]}", _CAPTION_WIDTH)
    axes.set_xlabel(f"{caption}\n({certificate.method})", fontsize="small", parse_math=False)
    vacuous = " (vacuous)" if certificate.vacuous else ""
    axes.set(
        title=f"Certificate at {100 * (1 - certificate.delta):.10g}% confidence{vacuous}",
        xlim=(0, 1.35 * certificate.bound),
    )
    axes.yaxis.set_inverted(True)


def _as_written(axes: Axes) -> None:
    """A dollar sign in a user's name starts no formula."""
    from matplotlib.text import Text

    for text in axes.findobj(Text):
        text.set_parse_math(False)


def _levels(certificate: Certificate) -> dict[str, float]:
    """What is known about the risk after paying for each source of error in turn."""
    details = certificate.details
    levels = {"measured": certificate.empirical_risk}
    if "risk_bound" in details:
        levels["sampling"] = details["risk_bound"]
    sources: list[str] = [name for name in ("rows", "tasks") if name in certificate.delta_spent]
    if certificate.independent == "groups":
        sources = [name.replace("tasks", "groups") for name in sources]
    if "within_tasks" in details:
        levels[f"finite {sources.pop(0)}"] = details["within_tasks"]
    return levels | {f"finite {' and '.join(sources)}": certificate.bound}


def _column(values: AnyArray, name: str) -> np.ndarray:
    values = np.atleast_1d(values)
    if values.size != len(values):
        raise ValueError(
            f"The plot has one input and one output, but {name} has shape {values.shape}. Pass one "
            "column of it."
        )
    return values.ravel()
