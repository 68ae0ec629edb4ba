"""Pictures that decode, but would come out wrong: deep, transparent, oddly tagged or damaged."""

import io
import struct
import zlib

import numpy as np
import pytest
import simplejpeg
import tifffile
from PIL import PngImagePlugin

import imgpack
from imgpack import ImgpackWarning
from imgpack import augment as A
from tests.support import cli, encoded, error_between, picture, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
RGB = picture(0, 48, 40)
GREY, PLANES = RGB[..., 0], RGB.transpose(2, 0, 1)


@pytest.fixture
def packed(tmp_path):
    """The one picture, as a pack of this file gives it to a sample and to the loader."""

    def pack(data, **options):
        imgpack.pack(write_files(tmp_path / "src", {"a.png": data}), tmp_path / "pack", overwrite=True, **options)
        dataset = imgpack.open(tmp_path / "pack")
        batch = next(iter(imgpack.Loader(dataset, 1, A.Recipe(dtype="uint8"), output="numpy")))
        assert np.array_equal(batch.images[0].transpose(1, 2, 0), dataset[0].decode())
        return dataset[0].decode()

    return pack


def tiff(values, **tags):
    tifffile.imwrite(out := io.BytesIO(), values, **tags)
    return out.getvalue()


def wide(pixels, factor=257):
    return pixels.astype(np.uint16) * factor


def tiff_of_12_bits():
    first, second = wide(GREY, 16).reshape(-1, 2).T
    data = np.stack([first >> 4, (first & 15) << 4 | second >> 8, second & 255], 1).astype(np.uint8).tobytes()
    tags = {256: 48, 257: 40, 258: 12, 259: 1, 262: 1, 273: 122, 277: 1, 278: 40, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


def png_of_16_bits(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    colour_type = {1: 0, 2: 4, 3: 2, 4: 6}[np.atleast_3d(values).shape[2]]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 48, 40, 16, colour_type, 0, 0, 0))
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


RAMP = np.arange(256, dtype=np.uint16)
TIFFS = {
    "12 bits": (tiff_of_12_bits(), GREY),
    "planes of 16 bits": (tiff(wide(PLANES), photometric="rgb", planarconfig="separate"), RGB),
    "three bands": (tiff(RGB, photometric="minisblack", planarconfig="contig"), RGB),
    "three planes": (tiff(PLANES, photometric="minisblack", planarconfig="separate", compression="zlib"), RGB),
    "white is zero": (tiff(wide(255 - GREY), photometric="miniswhite"), GREY),
    "turned floats": (tiff(np.rot90(RGB) / 255, photometric="rgb", extratags=[(274, "H", 1, 6)]), RGB),
    "big-endian floats": (tiff(np.float32(GREY / 255), byteorder=">", compression="zlib"), GREY),
    "narrow palette": (tiff(255 - GREY, colormap=np.stack([RAMP[::-1]] * 3)), GREY),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TIFFS)
def test_a_tiffs_tags_are_heeded(packed, name):
    data, expected = TIFFS[name]
    assert np.abs(packed(data).astype(int) - np.atleast_3d(expected)).max() <= 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tiff(np.dstack([GREY] * 13), photometric="minisblack", planarconfig="contig"), "13 bands"),
        (tiff(np.float32(GREY)), "float values run from.*--value-range"),
        (bytes(128) + b"DICM", "DICOM"),
    ],
    ids=range(3),
)
def test_an_image_that_is_not_read_is_called_what_it_is(packed, data, cause):
    with pytest.raises(imgpack.ImgpackError, match=cause):
        packed(data)


def test_a_stack_of_pages_is_named(packed):
    with pytest.warns(ImgpackWarning, match="several pages"):
        packed(tiff(PLANES, photometric="minisblack"))


OPAQUE = np.full_like(wide(GREY), 65535)
DARK = {
    "grey png": (png_of_16_bits(wide(GREY, 16)), GREY),
    "grey and alpha png": (png_of_16_bits(np.dstack([wide(GREY, 16), OPAQUE])), GREY),
    "colour png": (png_of_16_bits(wide(RGB, 16)), RGB),
    "colour ppm": (b"P6\n# a note\n48 40\n65535\n" + wide(RGB, 16).astype(">u2").tobytes(), RGB),
    "colour tiff": (tiff(wide(RGB, 16)), RGB),
    "int32 tiff": (tiff(np.int32(GREY) * 16), GREY),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DARK)
def test_12_bits_in_16_are_warned_of_and_spread_on_request(packed, name):
    data, expected = DARK[name]
    with pytest.warns(ImgpackWarning, match="'a.png'.*nearly black.*--value-range 0,4095"):
        assert packed(data, short_side=20).max() <= 16
    assert np.array_equal(packed(data, value_range="0,4080"), np.broadcast_to(np.atleast_3d(expected), RGB.shape))


def test_a_value_range_reads_floats_and_leaves_8_bits_alone(packed):
    assert np.array_equal(packed(tiff(np.float32(GREY) - 100), value_range=(-100, 155))[..., 0], GREY)
    assert np.array_equal(packed(encoded(RGB, "PNG"), value_range=(0, 4095)), RGB)
    assert np.array_equal(packed(png_of_16_bits(wide(RGB))), RGB)


def test_info_and_a_dry_run_warn_too_and_an_append_keeps_the_range(tmp_path, recwarn):
    source = write_files(tmp_path / "src", {"a.png": DARK["grey png"][0]})
    assert "--value-range" in cli("info", source) and "--value-range" in cli(
        "pack", source, tmp_path / "p", "--dry-run"
    )
    cli("pack", source, tmp_path / "p", "--value-range", "0,4080")
    assert "Warning" not in cli("pack", write_files(source, {"b.png": DARK["grey png"][0]}), tmp_path / "p", "--append")
    assert np.array_equal(imgpack.open(tmp_path / "p")[1].decode()[..., 0], GREY)


def test_a_drawing_held_in_alpha_is_warned_of_and_laid_over_a_background(packed):
    drawing = encoded(np.dstack([RGB * 0, GREY]), "PNG")
    with pytest.warns(ImgpackWarning, match="transparent.*--background"):
        assert packed(drawing).max() == 0
    assert packed(drawing, background="none").max() == 0
    assert np.array_equal(packed(drawing, background="white")[..., 1], 255 - GREY)
    corners = np.full_like(GREY, 255)
    corners[0, 0] = corners[-1, -1] = 0
    assert np.array_equal(packed(encoded(np.dstack([RGB, corners]), "PNG")), RGB)


def test_large_notes_in_a_png_are_no_reason_to_refuse_it(packed):
    notes = PngImagePlugin.PngInfo()
    notes.add_text("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    assert np.array_equal(packed(encoded(RGB, "PNG", pnginfo=notes, icc_profile=bytes(2_000_000))), RGB)


def damaged_jpeg():
    data = encoded(picture(1, 400, 300), quality=92)
    for at in range(len(data) // 4, len(data) - 600, 512):
        try:
            simplejpeg.decode_jpeg(damaged := data[:at] + bytes(512) + data[at + 512 :])
        except ValueError as error:
            if "extraneous" in str(error):
                return damaged
    raise AssertionError("no damage of that kind")


def test_a_corrupt_jpeg_is_named_as_damaged_but_a_padded_one_is_not(tmp_path):
    sound = encoded(RGB)
    files = {"bad.jpg": damaged_jpeg(), "end.jpg": sound[:-2] + bytes(40) + sound[-2:]}
    files["padded-bad.jpg"] = files["bad.jpg"].replace(b"\xff\xdb", b"xyz\xff\xdb", 1)
    files["start.jpg"] = sound.replace(b"\xff\xdb", b"xyz\xff\xdb", 1)
    with pytest.warns(ImgpackWarning, match="bad.jpg: the JPEG is damaged"):
        assert imgpack.pack(write_files(tmp_path / "src", files), tmp_path / "pack").count == 2
    first, second = imgpack.open(tmp_path / "pack")
    assert error_between(first.decode(), second.decode()) == 0
    with pytest.raises(imgpack.ImageError, match="damaged"):
        list(imgpack.Loader(imgpack.open(tmp_path / "src"), 3, A.evaluation(16)))


def test_a_turned_jpeg_is_enlarged_as_its_upright_copy_is(tmp_path):
    noise = (np.random.default_rng(0).integers(0, 2, (12, 14, 3)) * 255).astype(np.uint8)
    for orientation in range(5, 9):
        turned = imgpack.open(write_files(tmp_path / "j", {"x.jpg": encoded(noise, orientation=orientation)}))
        upright = imgpack.open(write_files(tmp_path / "p", {"x.png": encoded(turned[0].decode(), "PNG")}))
        recipe = A.Recipe([A.Resize((19, 17), interpolation="bicubic")], dtype="uint8")
        first, second = (next(iter(imgpack.Loader(x, 1, recipe, output="numpy"))).images for x in (turned, upright))
        assert np.abs(first.astype(int) - second).max() <= 1
