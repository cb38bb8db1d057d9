"""Single-task learners. They see standard rows and one particle."""

from pacjax import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
