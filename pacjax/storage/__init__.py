"""Saved models."""

from pacjax.storage.model_file import load, save

__all__ = ["load", "save"]
