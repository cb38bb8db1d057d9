"""Sources of tasks: generators, and readers of published data sets."""

from pacjax.environments.catalogue import read_tfds
from pacjax.environments.idx import read_idx
from pacjax.environments.images import read_image_list, read_images
from pacjax.environments.intensive_care import physionet
from pacjax.environments.laser import swissfel
from pacjax.environments.pixels import read_image
from pacjax.environments.sensors import berkeley
from pacjax.environments.splits import Splits
from pacjax.environments.swaps import pixel_swaps
from pacjax.environments.synthetic import cauchy, sinusoid
from pacjax.environments.text import Texts, glue, leopard

__all__ = [
    "Splits",
    "Texts",
    "berkeley",
    "cauchy",
    "glue",
    "leopard",
    "physionet",
    "pixel_swaps",
    "read_idx",
    "read_image",
    "read_image_list",
    "read_images",
    "read_tfds",
    "sinusoid",
    "swissfel",
]
