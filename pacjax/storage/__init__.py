"""Saved models."""

from pacjax.storage.exporting import export_adapt_and_predict, export_predict
from pacjax.storage.model_file import load, load_calibrated, save
from pacjax.storage.posteriors import load_posterior, save_posterior

__all__ = [
    "export_adapt_and_predict",
    "export_predict",
    "load",
    "load_calibrated",
    "load_posterior",
    "save",
    "save_posterior",
]
