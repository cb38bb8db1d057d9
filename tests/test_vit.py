import json
import shutil

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from PIL import Image

import pacjax
from pacjax import Data, base
from pacjax.data import summarize
from pacjax.networks import Vit
from tests.support import KEY
from tests.vits import FOLDERS, HUB, REFERENCE, by_transformers, pictures

WANTED = {name: np.array(values) for name, values in json.loads(REFERENCE.read_text()).items()}
DINO = FOLDERS["dinov2"]


@pytest.fixture(scope="module")
def vit():
    return Vit.from_pretrained(DINO)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(DINO, tmp_path / "copy")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("kind", FOLDERS)
def test_the_reference_is_what_transformers_gives(kind):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    np.testing.assert_allclose(by_transformers(FOLDERS[kind]), WANTED[kind], atol=1e-4)


@pytest.mark.parametrize("kind", FOLDERS)
def test_features_are_those_of_transformers(kind):
    for pooling, columns in {"cls": slice(8), "mean": slice(8, 16), "both": slice(16)}.items():
        features = Vit.from_pretrained(FOLDERS[kind], pooling=pooling).encode(pictures())
        np.testing.assert_allclose(features, WANTED[kind][1, :, columns], atol=1e-4)


def test_dinov2_from_the_hub_has_the_features_of_transformers_and_records_its_commit():
    vit = Vit.from_pretrained(HUB, pooling="both")
    assert len(bytes.fromhex(vit.revision)) == 20
    np.testing.assert_allclose(vit.encode(pictures()[:2])[:, ::48], WANTED[HUB][:2], atol=5e-3)


@pytest.mark.parametrize("frozen", [0, 2, 3])
def test_trained_layers_start_from_the_same_features(frozen):
    vit = Vit.from_pretrained(DINO, frozen_layers=frozen, pooling="both", pooled_layers=(2, 3))
    x = vit.encode(pictures())
    params = jax.jit(vit.clone(outputs=2).init)(KEY, x)["params"]
    np.testing.assert_allclose(jax.jit(vit.body)(params, x), WANTED["dinov2"].mean(0), atol=1e-4)


def test_meta_training_moves_the_top_layers_and_a_task_adapts_those_named():
    vit = Vit.from_pretrained(DINO, frozen_layers=1)
    point = base.point(vit, base.class_means(2), adapted=vit.above(2))
    learner = pacjax.maml(point, inner_steps=1, first_order=True)
    data = Data(vit.encode(pictures()), np.array([0, 1, 1]))
    shared = jax.jit(learner.init)(KEY, summarize(pacjax.stack_tasks([data])))[0]

    @jax.jit
    def gradient_and_steps(params):
        def loss(params):
            task = pacjax.Task(data, data)
            return learner.task_terms(KEY, shared._replace(params=params), None, task)["query_loss"]

        posterior = learner.adapt(KEY, shared, data)
        steps = optax.tree.sub(posterior.adapted, point.start(posterior.params))
        return jax.grad(loss)(params)["weights"]["body"], steps["body"]

    moved = [
        {name for name, layer in tree.items() if any(map(np.any, jax.tree.leaves(layer)))}
        for tree in gradient_and_steps(jax.tree.map(lambda leaf: leaf[0], shared.params))
    ]
    assert moved == [{"layer_1", "layer_2", "norm"}, {"layer_2", "norm"}]


def test_files_arrays_and_batches_give_the_same_rows(vit, tmp_path):
    wanted, paths = WANTED["dinov2"][1, :, :8], [tmp_path / "a" / f"{i}.PNG" for i in range(3)]
    (tmp_path / "a").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    for picture, path in zip(pictures(), paths, strict=True):
        picture.rotate(90, expand=True).save(path, exif=exif)
    arrays = [np.asarray(picture) for picture in pictures()]
    for images in (paths, map(str, paths), map(Image.open, paths), [a * 1.0 for a in arrays]):
        np.testing.assert_allclose(vit.encode(images), wanted, atol=1e-4)
    np.testing.assert_allclose(vit.encode_folder(tmp_path).x, wanted, atol=1e-4)
    np.testing.assert_allclose(vit.encode(arrays[1][None], batch_size=5), wanted[1:2], atol=1e-4)
    grey = arrays[0][None, :, :, :1]
    np.testing.assert_array_equal(vit.encode(grey), vit.encode(grey.repeat(3, axis=3)))


def test_without_a_crop_the_whole_image_is_kept_and_a_strip_takes_no_memory():
    image = np.zeros((40, 80, 3), np.uint8)
    image[:, :8] = 255
    cropped, whole = (Vit.from_pretrained(DINO, frozen_layers=0, crop=c) for c in (True, False))
    assert cropped.encode([image]).max() == 0
    assert whole.encode([image])[0, :, 0].min() > 200
    assert (cropped.encode([np.full((1, 5_000_000), 7, np.uint8)]) == 7).all()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.full((2, 9, 9, 3), 0.5), "Image 0 holds float64 from 0.5 to 0.5, not bytes"),
        ([np.eye(9)], "not bytes"),
        ([np.eye(9, dtype=int)], "not bytes"),
        (np.zeros((3, 9, 9), np.uint8), "Grey images need"),
        ([np.full((9, 9), np.nan)], "not bytes"),
        ([np.full((9, 9), 300, np.uint16)], "not bytes"),
        (np.zeros((2, 3, 9, 9), np.uint8), "channels last"),
        (np.zeros((9, 9, 3), np.uint8), "even for a single image"),
        ([None], "Pass a list of files"),
        ("cat.png", "one path"),
        ([], "no images"),
        (["absent.png", __file__], r"no file absent\.png\. Check the paths"),
        ([np.zeros((9, 9), np.uint8), __file__], r"1 of 2 .*not an image.*Remove them"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_are_named(vit, images, message):
    with pytest.raises((FileNotFoundError, TypeError, ValueError), match=message):
        vit.encode(images)


def test_too_many_images_are_refused_before_any_is_read(vit):
    with pytest.raises(ValueError, match=r"the limit is 8\. Read fewer"):
        vit.clone(resize=224, size=(224, 224)).encode([np.zeros((1, 1), np.uint8)] * 58_000)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("config", {"model_type": "dinov2_with_registers"}, "only 'vit' and 'dinov2'"),
        ("config", {"use_swiglu_ffn": True}, "use_swiglu_ffn=True"),
        ("config", {"hidden_act": "relu"}, "hidden_act='relu'"),
        ("config", {"num_hidden_layers": 4}, r"has no encoder\.layer\.3"),
        ("config", {"mlp_ratio": 2}, r"of shape \(32, 8\), not \(16, 8\)"),
        ("preprocessor_config", {"image_processor_type": "Other"}, "by Other, which is unknown"),
        ("preprocessor_config", {"do_center_crop": False}, "no fixed part"),
    ],
)
def test_a_model_of_another_kind_is_refused(copy, name, change, message):
    edit(copy / f"{name}.json", **change)
    with pytest.raises(ValueError, match=message):
        Vit.from_pretrained(copy)


def test_missing_and_damaged_models_are_named(copy, tmp_path):
    for source in (tmp_path / "absent", str(tmp_path / "absent"), str(copy / "config.json")):
        with pytest.raises(FileNotFoundError, match=r"There is no folder .* Check the path"):
            Vit.from_pretrained(source)
    with pytest.raises(FileNotFoundError, match=r"no config\.json .* Pass the model's own folder"):
        Vit.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="has no revisions"):
        Vit.from_pretrained(copy, revision="main")
    weights = safetensors.numpy.load_file(copy / "model.safetensors")
    weights["layernorm.bias"][0] = np.nan
    safetensors.numpy.save_file(weights, copy / "model.safetensors")
    with pytest.raises(ValueError, match=r"NaN or infinity in layernorm\.bias"):
        Vit.from_pretrained(copy)


def test_a_model_that_the_hub_lacks_is_named(monkeypatch):
    import huggingface_hub

    def absent(*arguments, **keywords):
        raise huggingface_hub.errors.LocalEntryNotFoundError("not there")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", absent)
    with pytest.raises(FileNotFoundError, match=r"at revision v2 .* Check the name"):
        Vit.from_pretrained("someone/model", revision="v2")


def test_weights_in_bfloat16_load(copy):
    weights = safetensors.numpy.load_file(copy / "model.safetensors")
    halved = {name: array.astype(jax.numpy.bfloat16) for name, array in weights.items()}
    safetensors.numpy.save_file(halved, copy / "model.safetensors")
    features = Vit.from_pretrained(copy).encode(pictures())
    np.testing.assert_allclose(features, WANTED["dinov2"][1, :, :8], atol=0.05)


def test_a_folder_that_has_changed_is_refused(copy):
    vit = Vit.from_pretrained(copy)
    edit(copy / "preprocessor_config.json", resample=0)
    with pytest.raises(ValueError, match="not those that this Vit was built on"):
        vit.encode(pictures())
