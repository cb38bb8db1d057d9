from . import explaining as explaining
from . import forecasting as forecasting
from . import held_out as held_out
from . import pictures as pictures
from . import report as report
from . import scoring as scoring
from . import searching as searching
from . import tuning as tuning
