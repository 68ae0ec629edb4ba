import zlib

import numpy as np
import pytest

from imgpack.errors import ImageError
from imgpack.images import UNKNOWN_FACTS, examine, stored_png
from imgpack.kernels.ragged import Ragged
from tests.support import encoded, picture
from tests.support.images import KINDS, png_file, png_rows

PIXELS = picture(0, 24, 20)
PNG = encoded(PIXELS, "PNG")


def with_chunk(kind, body, at=33):
    return PNG[:at] + len(body).to_bytes(4, "big") + kind + body + zlib.crc32(kind + body).to_bytes(4, "big") + PNG[at:]


def check_agrees(files, max_pixels):
    facts, errors = examine.probe_chunk(Ragged.of(files), max_pixels)
    for at, data in enumerate(files):
        try:
            expected = examine.probe(data, max_pixels), ""
        except ImageError as error:
            expected = UNKNOWN_FACTS, str(error)
        assert (facts[at].tolist(), str(errors.get(at, ""))) == expected


def test_ordinary_files_need_no_python(monkeypatch):
    rng = np.random.default_rng(0)
    files = [encoded(PIXELS, orientation=turn, progressive=turn == 2) for turn in range(1, 9)]
    files += [png_file(rng, png_rows(rng, *kind, 7, 5), *kind, 7, 5) for kind in KINDS]
    files += [with_chunk(b"tEXt", b"Software\0ours"), encoded(PIXELS, "PNG", dpi=(72, 72), icc_profile=b"profile")]
    check_agrees(files, 480)
    monkeypatch.delattr(examine, "probe")
    assert examine.probe_chunk(Ragged.of(files), 480)[1] == {}


@pytest.mark.parametrize("max_pixels", [479, 10**30])
def test_every_other_file_gets_what_probe_says(max_pixels):
    turned = encoded(PIXELS, "PNG", orientation=6)
    exif = turned[turned.index(b"eXIf") + 4 : turned.index(b"IDAT") - 8]
    files = [b"", b"text", PNG, PNG[:30], PNG[:60], PNG[:29] + b"crc!" + PNG[33:], encoded(PIXELS), turned]
    files += [with_chunk(b"eXIf", exif, len(PNG) - 12), with_chunk(b"tEXt", b"exif\0" + exif)]
    files += [with_chunk(kind, b"") for kind in (b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"tRNS", b"IHDR", b"iCCP")]
    files += [stored_png.encode(PIXELS), *(encoded(PIXELS, kind) for kind in ("WEBP", "BMP", "TIFF", "GIF"))]
    check_agrees(files, max_pixels)
