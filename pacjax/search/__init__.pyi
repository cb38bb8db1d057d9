from .acquisitions import log_expected_improvement as log_expected_improvement
from .acquisitions import thompson as thompson
from .acquisitions import upper_confidence_bound as upper_confidence_bound
from .fitting import fit as fit
from .prior import Prior as Prior
from .suggesting import suggest as suggest
