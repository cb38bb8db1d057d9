"""Images from folders, archives, lists, IDX files and tensorflow-datasets."""

import gzip
import hashlib
import io
import shutil
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from pacjax import environments
from pacjax.environments import read_idx, read_image, read_image_list, read_images, read_tfds

NOISE = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)
FILES = ["cat/0.png", "cat/1.PNG", "cat/2.bmp", "dög/0.tif", "dög/1.png", "wild/fox/0.png"]


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


@pytest.fixture
def folder(tmp_path):
    top = tmp_path / "download" / "pets"
    for name, pixels in zip(FILES, NOISE, strict=True):
        save(top / name, pixels)
    for name in [".DS_Store", "cat/._0.png", "cat/Thumbs.db", "README.md", "../__MACOSX/cat/0.png"]:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("no image")
    return top


def packed(folder, kind):
    return shutil.make_archive(folder.parents[1] / "pets", kind, folder.parent)


@pytest.mark.filterwarnings("error", "default::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kind", [None, "zip", "tar", "gztar"])
def test_folders_and_archives_give_the_same_pool(folder, kind):
    pool = read_images(packed(folder, kind) if kind else folder)
    assert (pool.names, pool.y.tolist()) == (("cat", "dög", "wild/fox"), [0, 0, 0, 1, 1, 2])
    np.testing.assert_array_equal(pool.x, NOISE, strict=True)


def test_linked_classes_are_read_and_other_files_are_named(folder, tmp_path):
    (folder / "owl").symlink_to(save(tmp_path / "elsewhere" / "0.png", NOISE[0]).parent)
    (folder / "cat" / "photo").write_bytes(b"")
    with pytest.warns(UserWarning, match="left out 'cat/photo'"):
        assert "owl" in read_images(folder).names


def test_all_modes_and_sizes_come_out_alike(tmp_path):
    grey = Image.new("L", (40, 30), 100)
    images = {
        "grey.png": grey,
        "palette.gif": grey.resize((9, 9)),
        "print.jpg": grey.convert("CMYK").resize((400, 900)),
        "deep.png": np.full((8, 8), 100 * 257, np.uint16),
        "deep.pgm": np.full((8, 8), 100 * 257, np.uint16),
        "glass.png": Image.new("RGBA", (5, 5), (0, 0, 0, 155)),
    }
    paths = [save(tmp_path / "a" / name, image) for name, image in images.items()]
    pool = read_images(tmp_path, (4, 6))
    assert (pool.names, pool.x.shape) == (("a",), (6, 4, 6, 3))
    np.testing.assert_allclose(pool.x, 100, atol=1)
    assert read_image(paths[0], 3, grey=True).tolist() == [[[100]] * 3] * 3


@pytest.mark.parametrize(
    ("name", "dtype", "bits"),
    [
        ("a.png", "u2", 8),
        ("a.png", "u2", 12),
        ("a.png", "u2", 14),
        ("a.tif", "u2", 10),
        ("a.tif", "i4", 8),
    ],
)
def test_a_deep_file_that_uses_few_of_its_bits_keeps_its_picture(tmp_path, name, dtype, bits):
    path = save(tmp_path / name, NOISE[0, ..., 0].astype(dtype) << (bits - 8))
    np.testing.assert_array_equal(read_image(path, grey=True, bits=bits), NOISE[0, ..., :1])
    if bits <= 12:
        with pytest.raises(ValueError, match=f"{name}: no pixel .* such as bits=12"):
            read_image(path)


@pytest.mark.filterwarnings("error", "default::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("pixels", [NOISE[0, ..., 0], 0 * NOISE[0, ..., 0]])
def test_a_deep_file_that_is_full_or_blank_is_read_as_it_is(tmp_path, pixels):
    path = save(tmp_path / "a.tif", pixels.astype("i4") << 8)
    np.testing.assert_array_equal(read_image(path, grey=True)[..., 0], pixels)


def test_a_bright_pixel_changes_no_other(tmp_path):
    background = np.full((4, 4), 800, np.uint16)
    save(tmp_path / "a" / "dark.png", background)
    background[0, 0] = 60_000
    save(tmp_path / "a" / "spot.png", background)
    assert read_images(tmp_path, grey=True).x[:, -1, -1, 0].tolist() == [3, 3]
    with pytest.raises(ValueError, match=r"spot.png \(its pixels are not whole numbers of 8 or 12"):
        read_images(tmp_path, bits=12)
    with pytest.raises(ValueError, match="bits=4"):
        read_images(tmp_path, bits=4)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_tiff_in_which_white_is_zero_is_not_inverted(tmp_path, dtype):
    stored = NOISE[0, ..., 0].astype(dtype) * (np.iinfo(dtype).max // 255)
    path = save(tmp_path / "a.tif", stored)
    tag = struct.pack("<HHI", 262, 3, 1)
    path.write_bytes(path.read_bytes().replace(tag + b"\1", tag + b"\0"))
    np.testing.assert_array_equal(read_image(path, grey=True), 255 - NOISE[0, ..., :1])


def test_an_oddly_typed_exif_tag_does_no_harm(tmp_path):
    # An orientation, and a resolution that is text where it should be a fraction.
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    path = save(tmp_path / "a.png", np.rot90(NOISE[0]), exif=exif)
    np.testing.assert_array_equal(read_image(path), NOISE[0])


@pytest.mark.parametrize("tags", [b"no tags at all", b"II*\0\x08"])
def test_damaged_exif_tags_do_no_harm(tmp_path, tags):
    path = save(tmp_path / "a.png", NOISE[0], exif=b"Exif\0\0" + tags)
    np.testing.assert_array_equal(read_image(path), NOISE[0])


@pytest.mark.parametrize("kind", [None, "zip", "tar"])
@pytest.mark.parametrize("name", ["caf\u00e9", "cafe\u0301"])
def test_a_list_finds_a_file_however_its_accents_are_encoded(tmp_path, kind, name):
    source = save(tmp_path / "images" / "cafe\u0301.png", NOISE[0]).parent
    source = shutil.make_archive(tmp_path / "a", kind, source) if kind else source
    (tmp_path / "list.csv").write_text(f"filename,label\n{name}.png,a\n", encoding="utf-8")
    np.testing.assert_array_equal(read_image_list(tmp_path / "list.csv", source).x, NOISE[:1])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    with Image.open(save(tmp_path / "wanted.png", NOISE[0], exif=exif)) as image:
        wanted = np.array(ImageOps.exif_transpose(image))
    found = read_image(save(tmp_path / f"a.{suffix}", NOISE[0], exif=exif))
    np.testing.assert_array_equal(found, wanted)


def test_a_zip_file_from_macos_keeps_its_accents(tmp_path):
    def zipped(name):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.write(save(tmp_path / "0.png", NOISE[0]), "?" * len(name) + "/0.png")
        # Without the flag that says UTF-8.
        content = (tmp_path / "a.zip").read_bytes().replace(b"?" * len(name) + b"/", name + b"/")
        (tmp_path / "a.zip").write_bytes(content)
        return tmp_path / "a.zip"

    assert read_images(zipped("cafe\u0301".encode())).names == ("caf\u00e9",)
    with pytest.raises(ValueError, match=r"not in UTF-8\. Unpack it"):
        read_images(zipped("caf\u00e9".encode("cp437")))


def test_deep_colours_that_would_turn_black_are_refused(tmp_path):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    # Pillow cannot write 16-bit colours.
    header, row = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), struct.pack(">B3H", 0, 4000, 9, 9)
    chunks = map(chunk, [b"IHDR" + header, b"IDAT" + zlib.compress(row), b"IEND"])
    (tmp_path / "colour.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    with pytest.raises(ValueError, match="would all turn black, so save it with 8 bits"):
        read_image(tmp_path / "colour.png")


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


FAULTS = {
    r"1 of 6 .*cat/0.png \(.*truncated": lambda top: cut(top / "cat/0.png", 80),
    r"2 of 6 .*cat/0.png.*dög/1.png": lambda top: [cut(top / FILES[i], 0) for i in (0, 4)],
    r"cat/3.HEIC \(not an image": lambda top: (top / "cat/3.HEIC").write_bytes(b"ftypheic"),
    r"cat/3.png \(No such file": lambda top: (top / "cat/3.png").symlink_to("gone.png"),
    r"cat/3.tif \(.*8 or 16 bits": lambda top: save(top / "cat/3.tif", np.ones((5, 7), "f")),
    "no image in 'owl'": lambda top: (top / "owl").mkdir(),
    "'stray.png' should be in a class": lambda top: save(top / "stray.png", NOISE[0]),
    "'wild/0.png' should be in a class": lambda top: save(top / "wild/0.png", NOISE[0]),
    "cat/3.png is 2 by 7 .* Pass a `size`": lambda top: save(top / "cat/3.png", NOISE[0, :2]),
    "links to a folder that holds it": lambda top: (top / "cat/up").symlink_to(top),
    "holds no PNG": lambda top: [(top / name).unlink() for name in FILES],
}


@pytest.mark.parametrize("message", FAULTS)
def test_nothing_in_a_folder_is_skipped(folder, message):
    FAULTS[message](folder)
    with pytest.raises(ValueError, match=message):
        read_images(folder)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_that_is_cut_short_is_refused(folder, tmp_path, kind):
    path = tmp_path / packed(folder, kind)
    size = path.stat().st_size // 2
    if kind == "tar":
        with tarfile.open(path) as tar:
            size = tar.getmembers()[-1].offset
    cut(path, size)
    with pytest.raises(ValueError, match="whole zip or tar"):
        read_images(path)


def test_limits_on_size_are_kept(folder, monkeypatch):
    with pytest.raises(ValueError, match=r"limit is 8. Lower `size`"):
        read_images(folder, 30_000)
    monkeypatch.setattr(environments.images, "MAX_FILE_BYTES", 10)
    with pytest.raises(ValueError, match=r"cat/0.png \(larger than"):
        read_images(folder)


def test_a_list_chooses_the_images_and_their_order(folder, tmp_path):
    table = tmp_path / "list.csv"
    table.write_text("\ufefflabel,filename\r\n007,2.bmp\r\nNA,dög/1.png\r\n007,cat/0.png\r\n")
    pool = read_image_list(table, packed(folder, "gztar"))
    assert (pool.names, pool.y.tolist()) == (("007", "NA"), [0, 1, 0])
    np.testing.assert_array_equal(pool.x, NOISE[[2, 4, 0]])


@pytest.mark.parametrize("mark", [";", "\t"])
def test_a_list_may_come_from_a_spreadsheet(folder, tmp_path, mark):
    text = "\ufeffFilename ;LABEL\n2.bmp;a, b\ncat/0.png;c\n".replace(";", mark)
    (tmp_path / "list.csv").write_text(text)
    assert read_image_list(tmp_path / "list.csv", folder).names == ("a, b", "c")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "starts with nothing"),
        ("filename,label,Label\n2.bmp,a,b", "each of the two once"),
        ("filename,label\n9.png,a", "'9.png', which .* does not hold"),
        ("filename,label\n0.png,a", "fits 'cat/0.png', 'wild/fox/0.png'"),
        ("filename,label\n2.bmp,a\ncat/2.bmp,b", "'cat/2.bmp' more than once"),
        ("filename,label\n2.bmp,a\n0.tif", "line 3"),
        ("filename,label\n", "lists no images"),
        ("2.bmp,a", "header filename,label"),
    ],
)
def test_a_faulty_list_is_refused(folder, tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_image_list(tmp_path / "list.csv", folder)


def test_idx_files_are_read_and_checked(tmp_path):
    images, labels = tmp_path / "images", tmp_path / "labels"
    images.write_bytes(gzip.compress(np.array([2051, 6, 5, 21], ">u4").tobytes() + NOISE.tobytes()))
    labels.write_bytes(np.array([2049, 6], ">u4").tobytes() + bytes([2, 0, 1, 1, 0, 2]))
    pool = read_idx(images, labels)
    np.testing.assert_array_equal(pool.x, NOISE.reshape(6, 5, 21, 1), strict=True)
    assert pool.y.tolist() == [2, 0, 1, 1, 0, 2]
    with pytest.raises(ValueError, match="labels is not an IDX file of images"):
        read_idx(labels, images)
    labels.write_bytes(np.array([2049, 1], ">u4").tobytes() + bytes(1))
    with pytest.raises(ValueError, match=r"6 images, and .* 1 labels"):
        read_idx(images, labels)
    for path in (labels, images):
        cut(path, -1)
        with pytest.raises(ValueError, match=f"{path.name} is cut short"):
            read_idx(images, labels)


def test_mnist_has_its_published_checksum(real_data):
    names = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
    pool = read_idx(*(real_data / "mnist" / name for name in names))
    header = np.array([2051, *pool.x.shape[:3]], ">u4").tobytes()
    assert hashlib.md5(header + pool.x.tobytes()).hexdigest() == "2646ac647ad5339dbf082846283269ea"
    assert pool.y[:4].tolist() == [7, 2, 1, 0]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Six examples, prepared as "mnist" by tensorflow-datasets itself, which stays offline."""
    tfds = pytest.importorskip("tensorflow_datasets")
    pytest.importorskip("array_record")
    features = {
        "image": tfds.features.Image(shape=(None, None, 1)),
        "label": tfds.features.ClassLabel(names=["zero", "one", "two", "three"]),
        "text": tfds.features.Text(),
    }

    def examples(labels, ragged=False):
        for i, label in enumerate(labels):
            file = io.BytesIO()
            Image.fromarray(NOISE[i, : 5 - ragged * i, :, 0]).save(file, "PNG")
            yield i, {"image": io.BytesIO(file.getvalue()), "label": label, "text": "ab"[i % 2] * 2}

    with tfds.core.registered.skip_registration():

        class Digits(tfds.core.GeneratorBasedBuilder):
            name, VERSION = "mnist", tfds.core.Version("3.0.1")

            def _info(self):
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, manager):
                return {
                    "train": examples([3, 1, 0, 1, 3, 3]),
                    "ragged": examples([0, 1], ragged=True),
                    "test": examples([-1]),
                }

            def _generate_examples(self):
                raise NotImplementedError

        # A name that the catalogue lacks is read with the features on disk.
        class Captioned(Digits):
            name, VERSION = "captioned", tfds.core.Version("1.0.0")

    # Registered, so that `download=True` can prepare it.
    class Unprepared(Digits):
        VERSION = tfds.core.Version("1.0.0")
        name = "unprepared_digits"

    folder, visibility = tmp_path_factory.mktemp("tfds"), tfds.core.visibility
    with (
        pytest.MonkeyPatch.context() as patch,
        visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]),
    ):
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        offline = tfds.download.DownloadConfig(try_download_gcs=False)
        for kind in (Digits, Captioned):
            builder = kind(data_dir=folder, file_format="array_record")
            builder.download_and_prepare(download_config=offline)
        yield folder


def test_tensorflow_datasets_are_read_by_name(prepared):
    pool = read_tfds("mnist", "train", data_dir=prepared)
    assert pool.names == ("zero", "one", "three")
    found = {x.tobytes(): pool.names[y] for x, y in zip(pool.x, pool.y, strict=True)}
    names = [found[pixels[..., 0].tobytes()] for pixels in NOISE]
    assert names == ["three", "one", "zero", "one", "three", "three"]
    assert read_tfds("captioned", "ragged", (3, 2), data_dir=prepared).x.shape == (2, 3, 2, 1)
    texts = read_tfds(
        "captioned", "train", x=lambda e: list(e["text"]), y="text", data_dir=prepared
    )
    assert texts.names == ("aa", "bb")
    assert (texts.x == ord("a") + texts.y[:, None]).all()


def test_a_data_set_that_the_default_folder_lacks_gets_its_cure(prepared, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    with pytest.raises(ValueError, match="pass download=True"):
        read_tfds("unprepared_digits", "train")


def test_a_download_into_a_folder_of_your_own_can_be_read_now_and_later(prepared, tmp_path):
    for download in (True, True, False):
        pool = read_tfds("unprepared_digits", "train", data_dir=tmp_path, download=download)
        assert pool.sizes.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "test"}, "example 0 has no label"),
        ({"name": "captioned", "split": "ragged"}, "Pass a `size`"),
        ({"split": "dev"}, "cannot open mnist, split 'dev'"),
        ({"x": "picture"}, "no feature 'picture'"),
        ({"name": "captioned", "x": "text"}, "encodes an example"),
        ({"data_dir": "unprepared"}, "download=True"),
    ],
)
def test_tensorflow_datasets_that_cannot_serve_are_refused(prepared, arguments, message):
    folder = prepared / arguments.get("data_dir", "")
    arguments = {"name": "mnist", "split": "train", **arguments, "data_dir": folder}
    with pytest.raises(ValueError, match=message):
        read_tfds(**arguments)
