"""Bands and bits that the decoded or the stored picture lacks are never dropped in silence."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import cli, encoded, picture, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

RGB = picture(0, 40, 32)
DEEP = RGB[..., 0].astype(np.uint16) * 257


def tiff(pixels, **settings):
    out = io.BytesIO()
    tifffile.imwrite(out, pixels, **settings)
    return out.getvalue()


def with_bands(kinds, dtype=np.uint8, **settings):
    top = np.iinfo(dtype).max
    pixels = np.dstack([RGB.astype(dtype) * (top // 255), np.full((32, 40, len(kinds)), top, dtype)])
    return tiff(pixels, photometric="rgb", extrasamples=kinds, planarconfig="contig", **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        with_bands(["unspecified"]),
        with_bands(["unspecified"], np.uint16),
        with_bands(["unspecified"] * 2, compression="zlib"),
        with_bands(["unassalpha", "unspecified"], np.uint16),
        with_bands(["unspecified"] * 7),
    ],
    ids=range(5),
)
def test_bands_beyond_the_colours_get_a_warning(content, tmp_path):
    source = write_files(tmp_path / "source", {"a.tif": content})
    with pytest.warns(ImgpackWarning, match="'a.tif', have TIFF bands beyond"):
        imgpack.pack(source, tmp_path / "pack", encode="lossless")
    assert imgpack.open(tmp_path / "pack")[0].data == content
    assert np.array_equal(imgpack.open(tmp_path / "pack")[0].decode(), RGB)
    with pytest.warns(ImgpackWarning, match="TIFF bands beyond"):
        imgpack.pack(source, tmp_path / "spread", value_range="0,65535")


def test_an_alpha_is_no_extra_band(tmp_path):
    assert imgpack.pack(write_files(tmp_path / "source", {"a.tif": with_bands(["unassalpha"])}), tmp_path / "p").count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (encoded(DEEP, "PNG"), {"short_side": 16}),
        (encoded(DEEP, "PNG"), {"encode": "pixels"}),
        (encoded(DEEP, "PNG"), {"format": "beton"}),
        (tiff(DEEP), {"encode": "jpeg"}),
        (tiff(DEEP.astype(np.float32) / 65535), {"max_side": 16}),
        (with_bands(["unassalpha"], np.uint16), {"background": "white"}),
    ],
    ids=range(6),
)
def test_depth_that_is_not_stored_gets_a_warning(content, options, tmp_path):
    source = write_files(tmp_path / "source", {"a.png": content})
    with pytest.warns(ImgpackWarning, match="more than 8 bits, and are stored with only 8.*--value-range"):
        imgpack.pack(source, tmp_path / "flat", **options)
    imgpack.pack(source, tmp_path / "confirmed", value_range="0,65535", **options)
    imgpack.pack(source, tmp_path / "kept", short_side=64)
    assert imgpack.open(tmp_path / "kept")[0].data == content


def test_depth_that_a_pair_loses_gets_a_warning(tmp_path):
    write_files(tmp_path, {"images/a.png": encoded(RGB, "PNG"), "depths/a.png": encoded(DEEP, "PNG")})
    with pytest.warns(ImgpackWarning, match="stored with only 8"):
        imgpack.pack(tmp_path / "images", tmp_path / "pack", pairs=tmp_path / "depths", short_side=16)


def test_apples_png_is_refused_under_its_name(tmp_path):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"CgBI", b"\x50\0\x20\x02") + chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 4, 8, 6, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(4 * 17))[2:-4]) + chunk(b"IEND", b"")
    source = write_files(tmp_path / "source", {"a.png": b"\x89PNG\r\n\x1a\n" + header + pixels})
    with pytest.raises(ImgpackError, match=r"CgBI.*pngcrush"):
        imgpack.open(source)[0].decode()
    assert "CgBI" in cli("pack", source, tmp_path / "pack", status=1)
