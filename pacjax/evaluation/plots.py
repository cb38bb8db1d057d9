"""Plots, drawn on matplotlib axes that the caller provides."""

from typing import TYPE_CHECKING

import numpy as np

from pacjax.core.predictions import Regression
from pacjax.data import Data
from pacjax.data.task import AnyArray
from pacjax.evaluation.metrics import Metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_prediction(
    axes: "Axes", x: AnyArray, prediction: Regression, context: Data, level: float = 0.95
) -> None:
    """The mean and interval of one output along one input, with the rows adapted on."""
    order = np.argsort(np.ravel(x))
    x, mean, lower, upper = (
        np.ravel(a)[order] for a in (x, prediction.mean, *prediction.interval(level))
    )
    axes.fill_between(x, lower, upper, alpha=0.25, linewidth=0, label=f"{100 * level:g}% interval")
    axes.plot(x, mean, label="prediction")
    real = np.asarray(context.real)
    axes.scatter(context.x[real], context.y[real], color="black", zorder=3, label="rows seen")


def plot_calibration(axes: "Axes", metrics: Metrics) -> None:
    """Observed against predicted frequency. A calibrated learner lies on the diagonal."""
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", label="calibrated")
    axes.plot(*metrics.calibration_curve.T, marker="o", markersize=4, label="observed")
    if metrics.accuracy is None:
        axes.set(xlabel="level of the predicted quantile", ylabel="share of targets below it")
    else:
        axes.set(xlabel="confidence", ylabel="accuracy")
    axes.set_title(f"Calibration on {metrics.num_tasks} tasks")
    axes.legend()
