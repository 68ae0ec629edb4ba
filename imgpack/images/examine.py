"""Finds out what an image is: quickly from its header, or for certain by going through all of it."""

from typing import NamedTuple

import numpy as np
import simplejpeg

from imgpack.errors import ImageError
from imgpack.images import stored_png
from imgpack.images.decode import Buffer, as_array, check_pixels, decode_with_alpha, extension, opened
from imgpack.images.doubts import Look
from imgpack.images.facts import FACTS, UNKNOWN_FACTS, Decoder, Facts
from imgpack.images.headers import read_usual_headers
from imgpack.images.jpeg.damage import jpeg_damage
from imgpack.images.jpeg.header import UNUSUAL, Header, read_header
from imgpack.images.jpeg.seek import seek_record
from imgpack.images.orientation import UPRIGHT, orientation_of, turn
from imgpack.images.rasters import LEAST_PARTED_BYTES, RGB, Bands, Raster, frame_of, large_rgb, native_raster
from imgpack.images.slowness import slow_kind
from imgpack.kernels.ragged import Ragged
from imgpack.options import MAX_PIXELS
from imgpack.storage.checked import running_checksums
from imgpack.storage.parts import HeldFile


class Examined(NamedTuple):
    facts: Facts
    seek: bytes = b""  # the seek record, if it has one
    ordinary: bool = True  # whether other tools' readers show the same picture
    damage: str = ""  # what is wrong with a JPEG that decodes all the same
    look: Look = Look()
    slow: str = ""  # its `slow_kind`


def probe(data: Buffer, max_pixels: int = MAX_PIXELS) -> Facts:
    """Facts from the header, where it settles them. Damage further in goes unnoticed."""
    header = read_header(as_array(data))
    if header.kind != UNUSUAL:
        return _jpeg_facts(header, max_pixels)
    if facts := _stored_png_facts(data):
        return facts
    return Facts(*frame_of(data, max_pixels).size)


def probe_chunk(files: Ragged, max_pixels: int = MAX_PIXELS) -> tuple[np.ndarray, dict[int, ImageError]]:
    """Probes each file, and returns an array of FACTS and the errors by index. A failed file has UNKNOWN_FACTS."""
    facts = np.empty(len(files.starts), FACTS)
    errors = {}
    for at in read_usual_headers(files, min(int(max_pixels), 2**62), facts).tolist():
        try:
            facts[at] = probe(files.item(at), max_pixels)
        except ImageError as error:
            facts[at] = UNKNOWN_FACTS
            errors[at] = error
    return facts, errors


def examine(data: Buffer, max_pixels: int = MAX_PIXELS, bands: Bands = RGB) -> Examined:
    """Prove that the image decodes, or raise ImageError with the cause."""
    if bands:
        raster = native_raster(HeldFile(data), max_pixels)
        bands.of(raster)
        if extension(data) != "jpg":
            return _examine_by_blocks(data, raster)
        return examine(data, max_pixels)._replace(ordinary=True, slow="")
    if extension(data) == "tiff" and (large := large_rgb(HeldFile(data), max_pixels)):
        return _examine_by_blocks(data, large)._replace(ordinary=False)
    array = as_array(data)
    header = read_header(array)
    if header.kind != UNUSUAL:
        facts = _jpeg_facts(header, max_pixels)
        is_whole, record = seek_record(array, header)
        try:
            if is_whole:
                simplejpeg.decode_jpeg_header(data)
            else:
                simplejpeg.decode_jpeg(data, min_width=1, min_height=1)
            slow = "" if is_whole else slow_kind(data)
            return Examined(facts, record.tobytes(), facts.orientation == UPRIGHT, slow=slow)
        except ValueError as error:
            if "premature end of data" in str(error):  # Pillow would fill the rest with grey and say nothing
                raise ImageError("the JPEG's data ends before the picture does") from error
    elif stored := _stored_png_facts(data):
        check_pixels(stored.width, stored.height, max_pixels)
        return Examined(stored)
    decoded = decode_with_alpha(data, max_pixels)
    damage = jpeg_damage(data) if extension(data) == "jpg" else ""
    facts = Facts(*decoded.image.size)
    is_ordinary = _is_ordinary(data, max_pixels)
    return Examined(facts, b"", is_ordinary, damage, Look.of(decoded), slow_kind(data))


def _examine_by_blocks(data: Buffer, raster: Raster) -> Examined:
    """A TIFF's seek record is the running checksums by which any part of it can be checked."""
    for block in raster.blocks():
        raster.read(block)
    is_read_in_parts = extension(data) == "tiff" and len(data) >= LEAST_PARTED_BYTES
    return Examined(Facts(*raster.size), running_checksums([data]).tobytes() if is_read_in_parts else b"")


def _is_ordinary(data: Buffer, max_pixels: int) -> bool:
    if extension(data) not in ("png", "webp", "bmp"):
        return False
    with opened(data, max_pixels) as image:
        is_plain_png = image.format == "PNG" and image.mode in ("RGB", "RGBA", "L", "LA", "P", "1")
        is_still = image.format != "PNG" and not getattr(image, "is_animated", False)
        return (is_plain_png or is_still) and orientation_of(image) == UPRIGHT


def _jpeg_facts(header: Header, max_pixels: int) -> Facts:
    check_pixels(header.width, header.height, max_pixels)
    return Facts(*turn(header.width, header.height, header.orientation), header.orientation, Decoder.JPEG)


def _stored_png_facts(data: Buffer) -> Facts | None:
    pixels = stored_png.view(data)
    return None if pixels is None else Facts(pixels.shape[1], pixels.shape[0], decoder=Decoder.STORED_PNG)
