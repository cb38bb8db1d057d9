"""The named meta-learning algorithms, each a short recipe for the one training loop."""

from pacjax import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
