"""Closed forms for a scalar hypothesis h, a prior N(p, var) and losses a (h - y)^2."""

import numpy as np


def quadratic_gradients(p, var, a, y, a_support, y_support, alpha, beta):
    """Ding et al.'s W1 and W2, their gradients in p, and the limit of the PACMAML estimator."""

    def gibbs(t, a, y):
        variance = 1 / (1 / var + 2 * t * a)
        return variance * (p / var + 2 * t * a * y), variance

    def objective(mean, variance):
        kl = (variance / var + (mean - p) ** 2 / var - 1 - np.log(variance / var)) / 2
        return a * ((mean - y) ** 2 + variance) + kl / beta

    whole, (mean, variance) = gibbs(beta, a, y), gibbs(alpha, a_support, y_support)
    follows, slope = variance / var, 2 * a * (mean - y)
    return {
        "w1": objective(*whole),
        "w2": objective(mean, variance),
        "grad_w1": 2 * a * (whole[0] - y),
        "grad_w2_exact": slope * follows + (mean - p) * (follows - 1) / (var * beta),
        "grad_w2_pacmaml": slope + alpha / beta * 2 * a_support * (whole[0] - mean),
    }
