"""Plots of predictions, scores, training runs and certificates.

Each draws on matplotlib axes that the caller provides, and leaves the figure to the caller.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pacjax.core.predictions import Regression

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from pacjax.certificates import Certificate
    from pacjax.data import Data
    from pacjax.data.task import AnyArray
    from pacjax.evaluation import Metrics
    from pacjax.training import History

__all__ = ["plot_calibration", "plot_certificate", "plot_history", "plot_prediction"]

_MAX_POINTS = 100


def plot_prediction(
    axes: Axes,
    x: AnyArray,
    prediction: Regression,
    context: Data | None = None,
    *,
    query: Data | None = None,
    level: float = 0.95,
) -> None:
    """The mean and interval of one output along one input.

    Args:
        x: One number or date for each predicted row, in any order.
        prediction: Of one target for each row.
        context: Rows to mark as seen. Their `x` is the same one input.
        query: Rows to mark as not seen.
        level: The probability of the interval.
    """
    if not isinstance(prediction, Regression):
        raise ValueError(
            f"`prediction` is a {type(prediction).__name__}, and only a Regression has an "
            "interval. For a classifier, use plot_calibration."
        )
    x, mean = _column(x, "x"), _column(prediction.mean, "the prediction")
    if len(x) != len(mean):
        raise ValueError(
            f"x has {len(x)} rows and the prediction has {len(mean)}. Pass the rows that were "
            "predicted."
        )
    order = np.argsort(x)
    lower, upper = (np.ravel(end)[order] for end in prediction.interval(level))
    label = f"{100 * level:g}% interval"
    axes.fill_between(x[order], lower, upper, alpha=0.25, linewidth=0, label=label)
    axes.plot(x[order], mean[order], label="prediction")
    if context is not None:
        axes.scatter(*_points(context, "context"), color="black", zorder=3, label="rows seen")
    if query is not None:
        axes.scatter(*_points(query, "query"), s=6, color="grey", label="rows not seen")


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
    axes.set_title(f"Calibration on {metrics.num_tasks:,} task{'s' * (metrics.num_tasks != 1)}")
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


def plot_certificate(axes: Axes, certificate: Certificate) -> None:
    """The steps from the measured risk up to the bound, which add up to it.

    Each step pays for one source of error in `delta_spent`: having sampled a random predictor,
    having finitely many rows of a task, or finitely many tasks. A step includes the KL of its
    level, which is no separate summand of a kl bound.
    """
    levels = _levels(certificate)
    ends = np.minimum(list(levels.values()), certificate.bound)
    widths = np.diff(ends, prepend=0)
    colors = ["C0"] + ["C1"] * (len(levels) - 1)
    steps = axes.barh(list(levels), widths, left=ends - widths, color=colors)
    axes.bar_label(steps, [f"{widths[0]:.3g}", *(f"+{w:.3g}" for w in widths[1:])], padding=3)
    total = axes.barh("bound", certificate.bound, color="dimgrey")
    axes.bar_label(total, [f"{certificate._rounded:f}"], padding=3)
    vacuous = " (vacuous)" if certificate.vacuous else ""
    axes.set(
        title=f"Certificate at {100 * (1 - certificate.delta):.10g}% confidence{vacuous}",
        xlabel=f"risk ({certificate.method})",
        xlim=(0, 1.35 * certificate.bound),
    )
    axes.yaxis.set_inverted(True)


def _levels(certificate: Certificate) -> dict[str, float]:
    """What is known about the risk after paying for each source of error in turn."""
    details = certificate.details
    levels = {"measured": certificate.empirical_risk}
    if "risk_bound" in details:
        levels["sampling"] = details["risk_bound"]
    sources = [name for name in ("rows", "tasks") if name in certificate.delta_spent]
    if "within_tasks" in details:
        levels[f"finite {sources.pop(0)}"] = details["within_tasks"]
    return levels | {f"finite {' and '.join(sources)}": certificate.bound}


def _points(data: Data, name: str) -> tuple[np.ndarray, np.ndarray]:
    real = np.asarray(data.real)
    return _column(data.x, f"{name}.x")[real], _column(data.y, f"{name}.y")[real]


def _column(values: AnyArray, name: str) -> np.ndarray:
    values = np.atleast_1d(values)
    if values.size != len(values):
        raise ValueError(
            f"The plot has one input and one output, but {name} has shape {values.shape}. Pass one "
            "column of it."
        )
    return values.ravel()
