"""The one training step and loop, which serve every algorithm."""

from pacjax.training.history import DivergenceError, History
from pacjax.training.loop import fit
from pacjax.training.step import Info, State, trainer

__all__ = ["DivergenceError", "History", "Info", "State", "fit", "trainer"]
