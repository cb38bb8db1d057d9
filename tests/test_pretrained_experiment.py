"""The experiment on a pretrained encoder, with a tiny one and made-up images."""

import numpy as np
import pytest

import pacjax
from experiments.images import features, pretrained
from experiments.images.data import Pools
from pacjax.networks import Vit
from tests.vits import FOLDERS

STUDY = pretrained.STUDIES["quick"]


@pytest.fixture(scope="module")
def images():
    """Fifteen colours, in much noise."""
    rng, y = np.random.default_rng(0), np.arange(120) // 8
    x = rng.integers(0, 160, (15, 1, 1, 3))[y] + rng.integers(0, 96, (120, 12, 12, 3))
    pool = pacjax.Pool(x.astype(np.uint8), y)
    return Pools(*(pool.select(pool.names[start::3]) for start in range(3)))


def test_methods_are_paired_and_certified_and_a_rerun_uses_the_cache(images, tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "METHODS", ("pacmaml",))
    vit = Vit.from_pretrained(FOLDERS["dinov2"], pooling="both", crop=False)
    rows = pretrained.run(images, STUDY, tmp_path, vit)
    found = {(row["method"], row["metric"]): row["value"] for row in rows}
    assert {row["setting"] for row in rows} == {"cifar_fs_pretrained_1"}
    for method in ("default_head", "centred_mean", "whitened_mean", "pacmaml"):
        accuracy = found[method, "accuracy"]
        assert 1 - accuracy < found[method, "certificate"] < 0.8
        assert found[method, "gain"] == pytest.approx(accuracy - found["nearest_mean", "accuracy"])

    pool = features.encoded(images, vit, STUDY.images, None).test
    correct = []
    for support, query, _ in pretrained._episodes(pool, 1, STUDY.tasks, STUDY):
        likeness = query.x @ support.x.T / np.linalg.norm(support.x, axis=1)
        correct.append(support.y[likeness.argmax(axis=1)] == query.y)
    assert found["nearest_mean", "accuracy"] == pytest.approx(np.mean(correct))

    monkeypatch.delattr(pretrained, "scored")
    monkeypatch.delattr(Vit, "encode")
    assert pretrained.run(images, STUDY, tmp_path, vit) == rows
