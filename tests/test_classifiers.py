import dataclasses
import shutil

import jax
import numpy as np
import optax
import pytest
from PIL import Image
from scipy.stats import binom

import pacjax
from pacjax import base, classifiers
from pacjax.networks import MLP, Bert, Vit, transformer
from tests.berts import write_bert
from tests.support import DATA, KEY
from tests.vits import FOLDERS, pictures

DINO = FOLDERS["dinov2"]
COLOURS = {"blue": (40, 40, 200), "grün": (40, 200, 40), "red": (200, 40, 40)}


def write_colours(top, seed, count=2, names=tuple(COLOURS)):
    """Noisy images of several sizes, in a folder for each colour. Returns their paths."""
    rng, paths = np.random.default_rng(seed), []
    for name in names:
        (top / name).mkdir(parents=True)
        for i in range(count):
            pixels = COLOURS[name] + rng.integers(-30, 30, (12 + i, 20, 3))
            paths.append(top / name / f"{i}.png")
            Image.fromarray(pixels.astype(np.uint8)).save(paths[-1])
    return paths


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("colours")
    write_colours(top / "train", 0)
    write_colours(top / "test", 1, 10)
    return top


@pytest.fixture(scope="module")
def fitted(top):
    return classifiers.fit(KEY, Vit.from_pretrained(DINO, pooling="both"), top / "train")


def test_a_saved_classifier_labels_new_files(fitted, top, tmp_path):
    paths = sorted(top.glob("test/*/*.png"))
    fitted.save(tmp_path / "model")
    loaded = classifiers.load(tmp_path / "model")
    assert loaded.label(paths) == [path.parent.name for path in paths]
    np.testing.assert_array_equal(loaded.predict(paths).probs, fitted.predict(paths).probs)
    np.testing.assert_array_equal(loaded.support.x, fitted.support.x)
    assert (loaded.encoder, loaded.names) == (fitted.encoder, tuple(COLOURS))
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()


def test_the_first_saved_classifier_still_opens_and_its_encoder_may_move():
    path = DATA / "image-classifier-v2.safetensors"
    loaded = classifiers.load(path, source=DINO)
    wanted = np.loadtxt(path.with_suffix(".csv"), delimiter=",")
    np.testing.assert_allclose(loaded.predict(pictures()).probs, wanted, atol=1e-3)
    assert loaded.names == tuple(COLOURS)
    with pytest.raises(FileNotFoundError, match="pass its new place as `source=`"):
        loaded.encoder.clone(source=str(DINO / "absent")).encode(pictures())
    with pytest.raises(ValueError, match="not those that this Vit was built on"):
        classifiers.load(path, source=FOLDERS["vit"])
    with pytest.raises(ValueError, match=r"Open it with pacjax\.load"):
        classifiers.load(DATA / "arrays-v2.safetensors")


def test_the_certificate_is_the_binomial_bound_with_classes_matched_by_name(fitted, tmp_path):
    write_colours(tmp_path, 2, 10, names=["grün", "red"])
    for i in range(3):
        (tmp_path / f"red/{i}.png").rename(tmp_path / f"grün/wrong{i}.png")
    certificate = fitted.certify(tmp_path, delta=0.1)
    assert certificate.empirical_risk == 3 / 20
    assert binom.cdf(3, 20, certificate.bound) == pytest.approx(0.1)
    assert "20 held-out examples" in str(certificate)
    assert "no example is of 'blue'" in str(certificate)


def test_examples_that_prove_nothing_are_refused(fitted, top, tmp_path):
    held_out = shutil.copytree(top / "test", tmp_path / "test")
    shutil.copy(top / "train/red/1.png", held_out / "red/known.png")
    with pytest.raises(ValueError, match="1 of these 31 examples were adapted on"):
        fitted.certify(held_out)
    shutil.copy(held_out / "red/1.png", held_out / "red/known.png")
    with pytest.raises(ValueError, match="2 of these 31 examples equal another"):
        fitted.certify(held_out)
    assert fitted.certify(held_out, assume_unseen=True).num_independent == 31
    (held_out / "red").rename(held_out / "Red")
    with pytest.raises(ValueError, match="no class 'Red'"):
        fitted.certify(held_out)


@pytest.mark.parametrize("has_inputs", [True, False], ids=["format 3", "format 2"])
def test_the_support_is_known_after_another_devices_rounding(fitted, top, tmp_path, has_inputs):
    noise = 4e-3 * np.random.default_rng(0).normal(size=fitted.support.x.shape)
    support = fitted.support._replace(x=(fitted.support.x * (1 + noise)).astype(np.float32))
    rounded = dataclasses.replace(fitted, support=support)
    (rounded if has_inputs else dataclasses.replace(rounded, _inputs=None)).save(tmp_path / "model")
    with pytest.raises(ValueError, match="6 of these 6 examples were adapted on"):
        classifiers.load(tmp_path / "model").certify(top / "train")


def test_classes_are_known_when_their_texts_are_encoded_again(tmp_path):
    write_bert(tmp_path)
    bert, words = Bert.from_pretrained(tmp_path), ["good", "bad", "film", "the"]
    texts = [f"{word} " * count for word in words for count in (1, 2)]
    labels = np.repeat(words, 2)

    def episodes(x, labels):
        pool = pacjax.Pool.from_labels(x, labels).select(labels[[0, -1]])
        return pacjax.sample_episodes(KEY, pool, 1, ways=2, shots=1, queries=1)

    learner = pacjax.maml(base.point(MLP(()), base.class_means(2)), inner_steps=0)
    training = episodes(bert.encode(texts[:4], length=8), labels[:4])
    pacjax.save(tmp_path / "m", learner, pacjax.fit(KEY, learner, training, optax.sgd(0.0), 0)[0])
    # Beside other texts, in another order, and rounded as another device might.
    again = bert.encode([*texts[::-1], "a " * 60], length=64)[:8][::-1] * np.float32(1.001)

    def certify(rows):
        tasks, loss = episodes(again[rows], labels[rows]), pacjax.losses.zero_one()
        return pacjax.certify(KEY, *pacjax.load(tmp_path / "m"), tasks, loss=loss)

    with pytest.raises(ValueError, match="on episodes of 1 of this pool's 2 classes"):
        certify(slice(2, 6))
    assert certify(slice(4, 8)).num_tasks == 1


def test_encoded_rows_are_an_array_like_any_other(fitted):
    x = fitted.encoder.encode(pictures())
    plain = np.array(x)
    for function in (
        np.sum,
        lambda a: a.mean(0),
        lambda a: a[0],
        lambda a: a[:, 0],
        np.linalg.norm,
    ):
        assert type(function(x)) is type(function(plain))
    for function in (
        lambda a: a[[1, 0]] - a[:2],
        lambda a: a @ a.T,
        jax.jit(lambda a: a[a[:, 0].argsort()]),
    ):
        np.testing.assert_array_equal(function(x), function(plain))
    np.testing.assert_array_equal(x[::-1, :].inputs, x.inputs[::-1])


def test_the_threads_of_an_encoder_keep_the_callers_precision(fitted, monkeypatch):
    found, layer = set(), transformer.image_layer

    def noting(*arguments, **keywords):
        found.add(jax.default_matmul_precision.value)
        return layer(*arguments, **keywords)

    monkeypatch.setattr(transformer, "image_layer", noting)
    with jax.default_matmul_precision("highest"):
        fitted.encoder.encode(pictures(), batch_size=1)
    assert found == {"highest"}


def test_a_wrong_folder_and_a_corrupt_image_get_their_cures(fitted, top, tmp_path):
    write_colours(tmp_path / "one", 0, names=["red"])
    write_colours(tmp_path / "cut", 0)[0].write_bytes(b"\x89PNG")
    for folder, message in [
        (top, "holds the splits 'test', 'train'.* Pass the folder of one"),
        (top / "train/red", "should be in a class's folder"),
        (top / "absent", "There is no folder or archive .* Check the path"),
        (DINO, "holds no PNG.* Check the path"),
        (tmp_path / "one", "just the class 'red'. Add"),
        (tmp_path / "cut", r"blue/0.png \(.* Remove them"),
    ]:
        with pytest.raises((FileNotFoundError, ValueError), match=message):
            classifiers.fit(KEY, fitted.encoder, folder)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/cat", "train/dog", "test"], "holds the splits"),
        (["train", "test"], "holds the splits"),
        (["cat/train", "cat/val", "dog/train"], "holds the splits"),
        (["seg_train/cat", "seg_test/cat"], "holds the splits"),
        (["train"], "just the class"),
        (["bullet_train", "test_tube", "train"], "cannot be read"),
    ],
)
def test_splits_are_no_classes_and_are_refused_before_reading(fitted, tmp_path, names, message):
    for name in names:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "empty.png").touch()
    with pytest.raises(ValueError, match=message):
        classifiers.fit(KEY, fitted.encoder, tmp_path)


def test_labels_are_checked_before_reading(fitted):
    for labels, message in [
        (["red"], "2 examples and 1 label"),
        (["red", None], "Example 1 has no label"),
        (["red", "pink"], "no class 'pink'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.certify(["absent.png"] * 2, labels)


def test_a_learner_of_another_encoder_or_number_of_classes_is_refused(fitted, top):
    given = {"learner": fitted.learner, "shared": fitted.shared}
    with pytest.raises(ValueError, match="The learner's encoder has checksum"):
        classifiers.fit(KEY, Vit.from_pretrained(FOLDERS["vit"]), top / "train", **given)
    paths = sorted(top.glob("train/*/*.png"))
    with pytest.raises(ValueError, match=r"class_means\(2"):
        classifiers.fit(KEY, fitted.encoder, paths, list("aabbbb"), **given)


def test_a_learner_of_pixels_keeps_their_size_and_knows_its_training_images(top, tmp_path):
    pixels = classifiers.Pixels((8, 10))
    learner = pacjax.maml(base.point(MLP(()), base.class_means(3)), inner_steps=0)
    episodes = pacjax.episode_sampler(
        pixels.encode_folder(top / "test"), ways=3, shots=1, queries=1
    )
    state, _ = pacjax.fit(KEY, learner, episodes, optax.sgd(0.0), 1, tasks_per_step=1)
    given = {"learner": learner, "shared": state.shared}
    classifiers.fit(KEY, pixels, top / "train", **given).save(tmp_path / "model")
    loaded = classifiers.load(tmp_path / "model")
    assert loaded.label(write_colours(tmp_path / "new", 3, 1)) == list(COLOURS)
    assert loaded.certify(tmp_path / "new").empirical_risk == 0
    with pytest.raises(ValueError, match="trained or validated on episodes of 3"):
        loaded.certify(top / "test")


def test_a_classifier_of_texts_keeps_its_names_and_length(tmp_path):
    write_bert(tmp_path)
    bert, texts = Bert.from_pretrained(tmp_path), ["good good", "bad bad", "the film"]
    classifiers.fit(KEY, bert, texts, ["yes", "no", "maybe"], length=4).save(tmp_path / "model")
    loaded = classifiers.load(tmp_path / "model")
    assert loaded.label(["the film", "good good" + " bad" * 9]) == ["maybe", "yes"]
    with pytest.raises(ValueError, match="1 of these 2 examples were adapted on"):
        loaded.certify(["a", "bad bad"], ["no", "no"])
    for call in (loaded.label, lambda pairs: loaded.certify(pairs, ["no"])):
        with pytest.raises(ValueError, match="fitted on single texts, and got pairs"):
            call([("bad film", "no")])
    paired = classifiers.fit(KEY, bert, ((text, "a") for text in texts), list("xyz"), length=4)
    with pytest.raises(ValueError, match="fitted on pairs"):
        paired.label(("good", "a"))
    with pytest.raises(TypeError, match="There are no `labels`"):
        classifiers.fit(KEY, bert, texts)


def test_labels_that_the_examples_do_not_explain_get_modest_probabilities(top):
    vit, paths = Vit.from_pretrained(DINO), sorted((top / "test").glob("*/*.png"))
    colours = [path.parent.name for path in paths]
    shuffled = np.random.default_rng(0).permutation(colours)
    right, wrong = (classifiers.fit(KEY, vit, paths, labels) for labels in (colours, shuffled))
    assert right.predict(paths).probs.max(axis=1).mean() > 0.85
    assert wrong.predict(paths).probs.max(axis=1).mean() < 0.45
