"""A sampler for Optuna that learns from earlier studies. It needs the `optuna` extra."""

from pacjax import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
