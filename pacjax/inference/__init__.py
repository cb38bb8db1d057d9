"""Approximate and exact inference for one task: SVGD, Gaussian conditioning, the inner loop."""

from pacjax.inference.inner_loop import minimize
from pacjax.inference.stein import svgd, svgd_direction

__all__ = ["minimize", "svgd", "svgd_direction"]
