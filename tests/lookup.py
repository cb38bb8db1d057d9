"""The lookup-table environment, in which every risk and KL is a finite sum.

A task has a noise level and one bit for each of d cells. An example is a cell and its bit, flipped
with that noise. A hypothesis is a table of d bits, and a prior copies a table theta, flipping each
entry with probability eps. The hyper-prior over theta is uniform.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, rel_entr
from scipy.stats import binom


class Lookup(NamedTuple):
    d: int
    omega: float
    etas: tuple[float, ...]
    weights: tuple[float, ...]
    eps: float
    gamma: float
    m: int
    q: int = 1
    n: int = 1
    tau: float = 0.0

    def posterior(self, theta, count, ones):
        """The Gibbs posterior's chance that a cell's entry is 1."""
        return expit((2 * theta - 1) * logit(1 - self.eps) + self.gamma * (2 * ones - count))

    def risk(self, hyper_mean):
        """The transfer risk, if that share of theta's entries is 1."""
        return hyper_mean * _cell_risk(self, 1) + (1 - hyper_mean) * _cell_risk(self, 0)


@functools.cache
def _cell_risk(env, theta):
    count, ones = np.tril_indices(env.m + 1)
    one = env.posterior(theta, count, ones)
    total = 0.0
    for eta, weight in zip(env.etas, env.weights, strict=True):
        for rate, chance in ((1 - eta, env.omega), (eta, 1 - env.omega)):
            mass = binom.pmf(count, env.m, 1 / env.d) * binom.pmf(ones, count, rate)
            total += weight * chance * np.sum(mass * (one * (1 - rate) + (1 - one) * rate))
    return total


def bernoulli_kl(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)
