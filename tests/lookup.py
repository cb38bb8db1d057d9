"""The lookup-table environment, in which every risk and KL is a finite sum.

A task has a noise level and one bit for each of d cells. An example is a cell and its bit, flipped
with that noise. A hypothesis is a table of d bits, and a prior copies a table theta, flipping each
entry with probability eps. The hyper-prior over theta is uniform.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit, rel_entr
from scipy.stats import binom

import pacjax
from pacjax.data.task_set import Rows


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

    def draw(self, rng):
        """n tasks of m + q rows, and each cell's chance of a label 1."""
        noise = rng.choice(self.etas, (self.n, 1), p=self.weights)
        rates = np.where(rng.random((self.n, self.d)) < self.omega, 1 - noise, noise)
        cells = rng.integers(self.d, size=(self.n, self.m + self.q))
        labels = rng.random(cells.shape) < np.take_along_axis(rates, cells, axis=1)
        return Sample(cells, labels.astype(int), rates)

    def counts(self, sample, rows=slice(None)):
        """How often each task met each cell, and how often with a label 1: `[n, d]` each."""
        index = (sample.cells + self.d * np.arange(self.n)[:, None])[:, rows].ravel()
        return [
            np.bincount(index, weights, self.n * self.d).reshape(self.n, self.d)
            for weights in (None, sample.labels[:, rows].ravel())
        ]

    def meta_learn(self, sample):
        """The Gibbs hyper-posterior's chance that each entry of theta is 1."""
        count, ones = self.counts(sample)
        evidence, keep = self.gamma * (2 * ones - count), logit(1 - self.eps)
        log_ratio = np.logaddexp(evidence + keep, 0) - np.logaddexp(evidence, keep)
        return expit(self.tau * log_ratio.sum(axis=0))

    def measure(self, sample, hyper):
        """Exact losses of all rows, `[n, m + q]`, and tasks' KLs, after adapting to m rows."""
        count, ones = self.counts(sample, slice(self.m))
        one = kl = 0.0
        for theta, chance, prior in ((1, hyper, 1 - self.eps), (0, 1 - hyper, self.eps)):
            posterior = self.posterior(theta, count, ones)
            one, kl = one + chance * posterior, kl + chance * bernoulli_kl(posterior, prior)
        return abs(np.take_along_axis(one, sample.cells, axis=1) - sample.labels), kl.sum(axis=1)


class Sample(NamedTuple):
    cells: np.ndarray
    labels: np.ndarray
    rates: np.ndarray

    @property
    def tasks(self):
        sizes = np.full(len(self.cells), self.cells.shape[1])
        x, y = self.cells.reshape(-1, 1), self.labels.ravel()
        return pacjax.TaskSet(Rows.from_sizes(x, y, sizes))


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


def miss(chance_of_one, y):
    """The expected 0-1 loss of a prediction, which is the chance of answering 1."""
    return abs(chance_of_one - y)


@functools.cache
def product_learner(env):
    """The environment's Gibbs learner inside the product's Gaussian hyper-posterior."""
    centre = pacjax.Shared(jnp.zeros((1, env.d)), {}, seen=jnp.zeros((0, 2)))
    return pacjax.gaussian_hyper_posterior(
        base_learner(env), centre, loss=miss, hyper_prior_std=1.0
    )


@functools.cache
def base_learner(env):
    """The environment's Gibbs learner.

    An entry of theta is 1 where its parameter is positive. So the hyper-prior N(0, I) makes theta
    uniform, and under N(mean, I) an entry is 1 with probability Phi(mean).
    """

    def adapt(key, shared, data):
        prior = jnp.sign(shared.params[0]) * logit(1 - env.eps)
        return prior, prior.at[data.x[:, 0]].add(env.gamma * (2 * data.y - 1) * data.real)

    def predict(posterior, x):
        return jax.nn.sigmoid(posterior[1][x[:, 0]])

    def sample(key, posterior, x):
        table = jax.random.bernoulli(key, jax.nn.sigmoid(posterior[1]))
        return table[x[:, 0]].astype(float)

    def kl(posterior):
        return pacjax.bounds.binary_kl(*map(jax.nn.sigmoid, posterior[::-1])).sum()

    return pacjax.MetaLearner(None, None, None, None, adapt, predict, sample=sample, kl=kl)


def product_shared(env, mean, centre=0.0):
    """`product_learner`'s `Shared` for hyper-posterior N(mean, I) and hyper-prior N(centre, I)."""
    learned = pacjax.Shared(jnp.zeros((1, env.d)) + centre, {}, seen=jnp.zeros((0, 2)))
    wrapper = pacjax.gaussian_hyper_posterior(
        base_learner(env), learned, loss=miss, hyper_prior_std=1.0
    )
    shared, _ = wrapper.init(None, None)
    return shared._replace(params=shared.params._replace(mean=jnp.asarray(mean - centre)[None]))
