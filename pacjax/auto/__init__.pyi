from .fitting import fit_auto as fit_auto
from .learner import stacked_model as stacked_model
from .released import mixed_classifier as mixed_classifier
from .released import mixed_forecaster as mixed_forecaster
from .released import mixed_model as mixed_model
