"""The models of `pacjax.tables` as scikit-learn estimators. They need the `sklearn` extra."""

from pacjax import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
