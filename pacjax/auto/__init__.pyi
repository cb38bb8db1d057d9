from .fitting import fit_auto as fit_auto
from .learner import stacked_model as stacked_model
