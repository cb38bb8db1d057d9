"""The pools as a pretrained encoder's features, kept class by class so that a run can resume."""

import sys
from pathlib import Path

import numpy as np

from experiments.images.data import Pools
from pacjax import Pool
from pacjax.networks import Vit

SOURCE, REVISION = "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"


def encoder() -> Vit:
    """On validation classes, whole images beat the model's crop, and "both" its class token."""
    return Vit.from_pretrained(SOURCE, revision=REVISION, pooling="both", crop=False)


def encoded(pools: Pools, vit: Vit, images: tuple[int, int, int], cache: Path | None) -> Pools:
    """The features of each class's first `images`, a count for each pool."""

    def of_class(name: str, x: np.ndarray) -> np.ndarray:
        if cache is None:
            return vit.encode(x)
        path = cache / f"{name}.{len(x)}.npy"
        if not path.exists():
            print(f"Encoding {name}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(unfinished := path.with_suffix(".part.npy"), vit.encode(x))
            unfinished.replace(path)
        return np.load(path)

    def of_pool(pool: Pool, count: int) -> Pool:
        parts = [of_class(name, pool.x[pool.y == i][:count]) for i, name in enumerate(pool.names)]
        y = np.repeat(np.arange(len(parts)), list(map(len, parts)))
        return Pool(np.concatenate(parts), y, pool.names, pool.groups)

    return Pools(*map(of_pool, pools, images))
