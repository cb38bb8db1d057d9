"""Sources of tasks."""

from pacjax.environments.synthetic import cauchy, sinusoid

__all__ = ["cauchy", "sinusoid"]
