"""The published class splits of Omniglot, CIFAR-FS and mini-ImageNet."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from pacjax import Pool
from pacjax.environments import read_image_list, read_images

SPLITS = ("train", "val", "test")
# Of new tasks, which have one example of each class.
WAYS = 5


class Pools(NamedTuple):
    """Three pools that share no class."""

    training: Pool
    validation: Pool
    test: Pool


def omniglot(data: Path) -> Pools:
    """Vinyals et al.'s split at 28 by 28 pixels, with each quarter turn of a character a class."""
    folder = data / "omniglot"
    archives = [folder / f"images_{name}.zip" for name in ("background", "evaluation")]
    first, second = (read_images(path, 28, grey=True) for path in archives)
    # Ink is bright, as in MNIST.
    x = 255 - np.concatenate([first.x, second.x])
    y = np.concatenate([first.y, second.y + len(first.names)])
    characters = first.names + second.names
    turned = Pool(
        np.concatenate([np.rot90(x, turn, axes=(1, 2)) for turn in range(4)]),
        np.concatenate([y + turn * len(characters) for turn in range(4)]),
        names=[f"{name}/rot{90 * turn:03}" for turn in range(4) for name in characters],
        groups=characters * 4,
    )
    lists = (folder / "splits_vinyals" / f"{split}.txt" for split in SPLITS)
    return Pools(*(turned.select(path.read_text().split()) for path in lists))


def cifar_fs(data: Path) -> Pools:
    """Bertinetto et al.'s split of CIFAR-100, from the one zip file in `cifar_fs`."""
    archives = list((data / "cifar_fs").glob("*.zip"))
    if len(archives) != 1:
        raise FileNotFoundError(f"{data / 'cifar_fs'} must hold one zip file, cifar100.zip.")
    pool, lists = read_images(archives[0]), zipfile.Path(archives[0], "cifar100/splits/bertinetto/")
    return Pools(*(pool.select((lists / f"{split}.txt").read_text().split()) for split in SPLITS))


def mini_imagenet(data: Path) -> Pools:
    """Ravi & Larochelle's lists, at 84 by 84 pixels."""
    lists = (data / "mini_imagenet_splits" / f"{split}.csv" for split in SPLITS)
    return Pools(*(read_image_list(path, data / "mini_imagenet", 84) for path in lists))


def shrunk(pools: Pools, side: int | None) -> Pools:
    """The same classes, with images of `side` by `side` pixels if that is given."""

    def resized(x: np.ndarray) -> np.ndarray:
        small = jax.image.resize(x, (len(x), side, side, x.shape[-1]), "linear")
        return np.rint(small).astype(np.uint8)

    return pools if side is None else Pools(*(Pool(resized(pool.x), pool.y) for pool in pools))


READERS = {"omniglot": omniglot, "cifar_fs": cifar_fs, "mini_imagenet": mini_imagenet}
