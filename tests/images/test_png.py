"""Our own reading of PNG rows, against Pillow's."""

import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import imgpack
from imgpack import augment as A
from imgpack.augment import rendering
from imgpack.images import decode_image, numbers
from imgpack.images.png.picture import decode_png
from imgpack.images.regions import BOX
from tests.support import encoded, picture, write_files
from tests.support.images import KINDS, png_file, png_rows


def random_png(rng, colour, depth, width, height, filters=range(5)):
    return png_file(rng, png_rows(rng, colour, depth, width, height, filters), colour, depth, width, height)


def box_of(data, size, left, top, right, bottom, is_proven):
    found = decode_png(data, np.array((left, top, right, bottom, 1), BOX)[()], size, is_proven)
    return found and found[1].of(found[0])


@pytest.mark.parametrize(("colour", "depth"), KINDS)
@pytest.mark.parametrize("filters", [[0], [1], [2], [3], [4], range(5)], ids=str)
def test_any_box_is_pillows_for_every_kind_and_filter(colour, depth, filters):
    rng = np.random.default_rng([colour, depth, *filters])
    for size in ((1, 9), (7, 1), (33, 40), (130, 25)):
        data = random_png(rng, colour, depth, *size, filters)
        whole = np.asarray(decode_image(data))
        assert np.array_equal(box_of(data, size, 0, 0, *size, False), whole)
        for is_proven in (False, True, True):
            (left, right), (top, bottom) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in size)
            assert np.array_equal(
                box_of(data, size, left, top, right, bottom, is_proven), whole[top:bottom, left:right]
            )


@pytest.mark.slow
def test_every_real_png_is_pillows(data):
    taken = 0
    for path in sorted(data.rglob("*.png")):
        whole = decode_image(content := path.read_bytes())
        if (found := box_of(content, whole.size, 0, 0, *whole.size, False)) is not None:
            taken += 1
            assert np.array_equal(found, whole), path
    assert taken > 130


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cpu", "dali"])
def test_the_loader_needs_pillow_only_for_unusual_ones(tmp_path, monkeypatch, name):
    rng, recipe, by_pillow = np.random.default_rng(0), A.training(40, dtype="uint8"), []
    files = {f"{colour}-{depth}.png": random_png(rng, colour, depth, 90, 70) for colour, depth in KINDS}
    files["turned.png"] = encoded(picture(0), "PNG", orientation=6)
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112] = 3
    text.add(b"tEXt", b"exif\0" + exif.tobytes())
    files["upside-down.png"] = encoded(picture(0), "PNG", pnginfo=text)
    imgpack.pack(write_files(tmp_path / "loose", files), tmp_path / "pack", background="none")
    write_files(tmp_path / "plain", {f"{key}.bmp": encoded(decode_image(data), "BMP") for key, data in files.items()})

    def images(folder):
        loader = imgpack.Loader(imgpack.open(tmp_path / folder), len(files), recipe, backend=name, output="numpy")
        return next(iter(loader)).images

    expected = images("plain")
    monkeypatch.setattr(rendering, "decode_image", lambda data, *more: by_pillow.append(data) or decode_image(data))
    assert np.array_equal(images("pack"), expected) and np.array_equal(images("loose"), expected)
    assert sorted(map(bytes, by_pillow)) == sorted([files["turned.png"], files["upside-down.png"]] * 2)


def test_damage_below_the_crop_of_a_loose_file_is_an_error(tmp_path):
    rng = np.random.default_rng(0)
    rows = png_rows(rng, 2, 8, 50, 200)
    write_files(tmp_path, {"short.png": png_file(rng, rows[:-400], 2, 8, 50, 200)})
    with pytest.raises(imgpack.ImgpackError, match=r"short\.png"):
        list(imgpack.Loader(imgpack.open(tmp_path), 1, A.Recipe([A.CenterCrop(8)]), output="numpy"))


@pytest.mark.parametrize(("colour", "depth"), KINDS)
def test_numbers_are_pillows_for_every_kind_and_filter(colour, depth):
    rng = np.random.default_rng([colour, depth])
    for width, height in ((1, 9), (7, 1), (33, 40), (130, 25)):
        data = random_png(rng, colour, depth, width, height)
        found = numbers.read_numbers(data, 10**6)
        expected = numbers._by_pillow(data, 10**6)
        assert np.array_equal(found.values, expected.values) and found.values.dtype == expected.values.dtype
        assert np.array_equal(found.palette, expected.palette)


@pytest.mark.parametrize("kind", [1, 4])
def test_rows_that_are_nearly_all_zeros_are_pillows(kind):
    rng = np.random.default_rng(kind)
    rows = rng.integers(1, 4, (200, 94), np.uint8) * (rng.random((200, 94)) < 0.03)
    rows[:, 0] = rng.choice([kind, kind, kind, 0, 2], 200)
    data = png_file(rng, rows.tobytes(), 0, 8, 93, 200)
    assert np.array_equal(numbers._of_plain_png(data, 10**6).values, Image.open(io.BytesIO(data)))


def test_every_16_bit_grey_is_rounded_as_elsewhere():
    data = encoded(np.arange(1 << 16, dtype=np.uint16).reshape(256, 256), "PNG")
    assert np.array_equal(box_of(data, (256, 256), 0, 0, 256, 256, False), decode_image(data))


def test_damage_is_never_taken_for_other_pixels():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        sound = random_png(rng, *KINDS[rng.integers(len(KINDS))], 20, 12)
        data = bytearray(sound)
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        found = box_of(bytes(data[: rng.choice([len(data), rng.integers(len(data))])]), (20, 12), 0, 0, 20, 12, False)
        refused += found is None
        assert found is None or np.array_equal(found, decode_image(sound))
    assert 1000 < refused < 1500
