"""The effects that a model can have. Each has a file, and a line here.

Saved models know these names, so a name never changes its meaning.
"""

from pacjax.mixed.effects import (
    amplitude,
    correlated,
    cosine,
    crossed,
    cycle,
    extrapolation,
    gain,
    gap_noise,
    intercept,
    level,
    linear,
    noise,
    parent,
    periodic,
    radial,
    random_intercept,
    random_slopes,
    rough,
    same_level,
    sampling_noise,
    smooth,
    trend,
)
from pacjax.mixed.effects.interface import Effect

EFFECTS: dict[str, Effect] = {
    "intercept": intercept.EFFECT,
    "linear": linear.EFFECT,
    "cosine": cosine.EFFECT,
    "radial": radial.EFFECT,
    "cycle": cycle.EFFECT,
    "level": level.EFFECT,
    "correlated": correlated.EFFECT,
    "amplitude": amplitude.EFFECT,
    "gain": gain.EFFECT,
    "random_intercept": random_intercept.EFFECT,
    "random_slopes": random_slopes.EFFECT,
    "smooth": smooth.EFFECT,
    "rough": rough.EFFECT,
    "trend": trend.EFFECT,
    "periodic": periodic.EFFECT,
    "same_level": same_level.EFFECT,
    "crossed": crossed.EFFECT,
    "parent": parent.EFFECT,
    "noise": noise.EFFECT,
    "sampling_noise": sampling_noise.EFFECT,
    "gap_noise": gap_noise.EFFECT,
    "extrapolation": extrapolation.EFFECT,
}
