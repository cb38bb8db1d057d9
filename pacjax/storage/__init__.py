"""Saved models."""

from pacjax.storage.model_file import load, load_calibrated, save

__all__ = ["load", "load_calibrated", "save"]
