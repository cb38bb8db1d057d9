"""The one training step and loop, which serve every algorithm."""

from pacjax.training.checkpoint_files import CheckpointWarning
from pacjax.training.gradients import Info
from pacjax.training.history import DivergenceError, History, Progress
from pacjax.training.loop import fit
from pacjax.training.step import State, trainer
from pacjax.training.sweep_results import Sweep
from pacjax.training.sweeps import sweep

__all__ = [
    "CheckpointWarning",
    "DivergenceError",
    "History",
    "Info",
    "Progress",
    "State",
    "Sweep",
    "fit",
    "sweep",
    "trainer",
]
