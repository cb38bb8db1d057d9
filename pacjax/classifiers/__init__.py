"""Classifiers of images and texts, which know their classes and how their inputs are read."""

from pacjax.classifiers.classifier import Classifier, load
from pacjax.classifiers.examples import Pixels
from pacjax.classifiers.fitting import fit

__all__ = ["Classifier", "Pixels", "fit", "load"]
