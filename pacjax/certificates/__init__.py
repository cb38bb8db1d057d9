"""Guarantees on a trained learner's risk and coverage, computed in float64 on the host.

docs/certificates.md and docs/calibration.md say which to use when.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
