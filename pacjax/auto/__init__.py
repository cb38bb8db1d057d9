"""The default: stacked mixed models that need no tuning. docs/default.md describes it."""

from pacjax import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
