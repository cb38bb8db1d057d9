"""Predictions and scores for many new tasks at once."""

from pacjax.evaluation import plots
from pacjax.evaluation.metrics import Estimate, Metrics, evaluate
from pacjax.evaluation.predicting import predict_tasks

__all__ = ["Estimate", "Metrics", "evaluate", "plots", "predict_tasks"]
