"""The likelihoods that a model can have. Each has a file, and a line here.

Saved models know these names, so a name never changes its meaning.
"""

from pacjax.mixed.likelihoods import binomial, ordinal, poisson, presence, probit, student
from pacjax.mixed.likelihoods.interface import Likelihood

LIKELIHOODS: dict[str, Likelihood] = {
    "student": student.LIKELIHOOD,
    "poisson": poisson.LIKELIHOOD,
    "binomial": binomial.LIKELIHOOD,
    "probit": probit.LIKELIHOOD,
    "ordinal": ordinal.LIKELIHOOD,
    "presence": presence.LIKELIHOOD,
}
