"""Choosing what to try next, from earlier searches. docs/search.md describes it."""

from pacjax import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
