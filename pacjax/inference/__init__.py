"""Approximate and exact inference for one task: SVGD, Gaussian conditioning, the inner loop."""

from pacjax.inference.conditioning import condition, condition_weights
from pacjax.inference.implicit import as_minimizer
from pacjax.inference.inner_loop import lbfgs, minimize
from pacjax.inference.partition import effective_sample_size, log_partition_estimate
from pacjax.inference.stein import svgd, svgd_direction, transport

__all__ = [
    "as_minimizer",
    "condition",
    "condition_weights",
    "effective_sample_size",
    "lbfgs",
    "log_partition_estimate",
    "minimize",
    "svgd",
    "svgd_direction",
    "transport",
]
