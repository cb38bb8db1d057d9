"""Predictions and scores for many new tasks at once."""

from pacjax.evaluation.metrics import Estimate, Metrics, evaluate
from pacjax.evaluation.predicting import predict_tasks

__all__ = ["Estimate", "Metrics", "evaluate", "predict_tasks"]
