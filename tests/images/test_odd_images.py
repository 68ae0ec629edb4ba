"""Awkward but ordinary files give one picture everywhere."""

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import imgpack
from imgpack import augment as A
from tests.support import encoded, error_between, picture, write_files

pytestmark = pytest.mark.filterwarnings("ignore::imgpack.ImgpackWarning", "ignore:Palette images")
RECIPE = A.Recipe([A.Resize((40, 40))], dtype="uint8")


@pytest.fixture(scope="module")
def expected(data):
    pillow_heif.register_heif_opener()
    pictures = {}
    for path in sorted((data / "odd-images").iterdir()):
        if path.name != "turbo_monkey12.jpg":
            image = ImageOps.exif_transpose(Image.open(path))
            if image.mode == "I;16":
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            pictures[path.name] = image.convert("RGB")
    return pictures


@pytest.mark.slow
def test_every_format_and_back_end_gives_the_picture(data, expected, format, tmp_path):
    summary = imgpack.pack(data / "odd-images", tmp_path / "pack", format)
    assert [(key, "12-bit" in cause) for key, cause in summary.rejected] == [("turbo_monkey12.jpg", True)]
    dataset = imgpack.open(tmp_path / "pack")
    assert [sample.key for sample in dataset] == list(expected)
    rewritten = {sample.key for sample in dataset if sample.data != (data / "odd-images" / sample.key).read_bytes()}
    assert len(rewritten) == summary.rewritten and bool(rewritten) == (format == "beton")
    for sample in dataset:
        assert error_between(sample.decode(), expected[sample.key]) <= 3 * (sample.key in rewritten), sample.key
    for backend in ("cpu", "dali"):
        batch = next(iter(imgpack.Loader(dataset, 44, RECIPE, backend=backend, output="numpy", dct_scaling=False)))
        for key, image in zip(batch.keys, batch.images, strict=True):
            reference = expected[key].resize((40, 40), Image.BILINEAR)
            assert error_between(image.transpose(1, 2, 0), reference) < (2 if key in rewritten else 0.6), key


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "dali"])
def test_the_loose_files_load_like_their_pack(data, tmp_path, backend):
    imgpack.pack(data / "odd-images", tmp_path / "pack")
    loose, packed = (
        next(iter(imgpack.Loader(imgpack.open(path), 45, RECIPE, backend=backend, on_error="skip")))
        for path in (data / "odd-images", tmp_path / "pack")
    )
    assert loose.keys == packed.keys and loose.images.equal(packed.images)


@pytest.mark.slow
def test_only_unusual_images_are_rewritten_on_request(data, expected, tmp_path):
    unusual = imgpack.pack(data / "odd-images", tmp_path / "kept").unusual
    summary = imgpack.pack(data / "odd-images", tmp_path / "plain", rewrite_unusual=True)
    assert (summary.rewritten, summary.unusual) == (unusual, 0)
    samples = {sample.key: sample for sample in imgpack.open(tmp_path / "plain")}
    assert samples["dali_444.jpg"].data == (data / "odd-images/dali_444.jpg").read_bytes()
    for key in ("exif_Landscape_6.jpg", "jpegdec_jpg-cmyk-1.jpg", "pngsuite_basn0g16.png", "pillow_hopper.gif"):
        (tmp_path / "image").write_bytes(samples[key].data)
        assert error_between(Image.open(tmp_path / "image"), expected[key]) < 3


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF"])
def test_rotation_in_other_formats_is_applied_once(tmp_path, kind):
    pixels = picture(0, 30, 20)
    dataset = imgpack.open(write_files(tmp_path, {f"a.{kind}": encoded(pixels, kind, orientation=6, lossless=True)}))
    assert np.array_equal(dataset[0].decode(), np.rot90(pixels, -1))
    batch = next(iter(imgpack.Loader(dataset, 1, A.Recipe(dtype="uint8"), output="numpy")))
    assert np.array_equal(batch.images[0].transpose(1, 2, 0), np.rot90(pixels, -1))
