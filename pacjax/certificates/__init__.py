"""Guarantees on a trained learner's risk and coverage, computed in float64 on the host.

docs/certificates.md and docs/calibration.md say which to use when.
"""

from pacjax import lazy

__getattr__, __dir__, __all__ = lazy.attach(__name__, __file__)
