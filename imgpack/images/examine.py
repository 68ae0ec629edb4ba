"""Finds out what an image is: quickly from its header, or for certain by going through all of it."""

from typing import NamedTuple

import numpy as np
import simplejpeg

from imgpack.errors import ImageError
from imgpack.images import stored_png
from imgpack.images.decode import Buffer, Decoder, Facts, check_pixels, decode_image, opened, orientation
from imgpack.images.jpeg import header as h
from imgpack.images.jpeg.seek import walk_and_index
from imgpack.options import MAX_PIXELS


class Examined(NamedTuple):
    facts: Facts
    seek: bytes  # the seek record; empty if there is none
    ordinary: bool  # whether other tools' readers show the same picture


def as_array(data: Buffer) -> np.ndarray:
    """Always read-only, so that each kernel is compiled once."""
    return np.frombuffer(data if isinstance(data, bytes) else data.toreadonly(), np.uint8)


def _jpeg_facts(header: np.ndarray, max_pixels: int) -> Facts:
    width, height, turn = header[h.WIDTH : h.ORIENTATION + 1].tolist()
    check_pixels(width, height, max_pixels)
    return Facts(*((height, width) if turn > 4 else (width, height)), turn, Decoder.JPEG)


def probe(data: Buffer, max_pixels: int = MAX_PIXELS) -> Facts:
    """Facts from the header, where it settles them. Damage further in goes unnoticed."""
    header = h.parse_header(as_array(data))
    if header[h.KIND] != h.UNUSUAL:
        return _jpeg_facts(header, max_pixels)
    if (pixels := stored_png.view(data)) is not None:
        return Facts(pixels.shape[1], pixels.shape[0], 1, Decoder.STORED_PNG)
    with opened(data, max_pixels) as image:
        # A TIFF turns while it loads, and a PNG's EXIF may follow its pixels.
        if image.format != "TIFF" and (image.format != "PNG" or b"eXIf" not in bytes(data)):
            width, height = image.size
            return Facts(*((height, width) if orientation(image) > 4 else (width, height)), 1, Decoder.PILLOW)
    return Facts(*decode_image(data, max_pixels).size, 1, Decoder.PILLOW)


def examine(data: Buffer, max_pixels: int = MAX_PIXELS) -> Examined:
    """Prove that the image decodes, or raise ImageError with the cause."""
    array = as_array(data)
    header = h.parse_header(array)
    if header[h.KIND] != h.UNUSUAL:
        facts = _jpeg_facts(header, max_pixels)
        whole, record = walk_and_index(array, header, True)
        try:
            if whole:
                simplejpeg.decode_jpeg_header(data)
            else:
                simplejpeg.decode_jpeg(data, min_width=1, min_height=1)
            return Examined(facts, record.tobytes(), facts.orientation == 1)
        except ValueError as error:
            # Pillow would fill the missing part with grey and say nothing.
            if "premature end of data" in str(error):
                raise ImageError("the JPEG's data ends before the picture does") from error
    elif (pixels := stored_png.view(data)) is not None:
        check_pixels(pixels.shape[1], pixels.shape[0], max_pixels)
        return Examined(Facts(pixels.shape[1], pixels.shape[0], 1, Decoder.STORED_PNG), b"", True)
    size = decode_image(data, max_pixels).size
    with opened(data, max_pixels) as image:
        ordinary = image.format == "PNG" and image.mode in ("RGB", "RGBA", "L", "LA", "P", "1")
        ordinary = (ordinary or (image.format in ("WEBP", "BMP") and not getattr(image, "is_animated", False))) and (
            orientation(image) == 1
        )
    return Examined(Facts(*size, 1, Decoder.PILLOW), b"", ordinary)
