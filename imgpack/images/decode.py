"""Defines the picture that imgpack gives for a file: upright, 8-bit RGB, without alpha, from the first frame."""

import contextlib
import io
import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from imgpack.errors import ImageError, ImgpackError, require
from imgpack.images import png
from imgpack.images.orientation import TRANSPOSES, Frame, orientation_of, upright_size
from imgpack.images.tiff import Tiff
from imgpack.images.tones import ValueRange, opaque, to_8_bits
from imgpack.options import MAX_PIXELS
from imgpack.signatures import TELLING_BYTES, refusal, unread_format

Buffer = bytes | memoryview
NPY_START = b"\x93NUMPY"
TELLING_HEAD = 132  # bytes that tell a picture's format
NATIVE_KINDS = ("dcm", "npy")  # of files that are read only with pixels="native"

# Formats whose Pillow plug-ins parse data and run nothing. EPS, which starts Ghostscript, is not among them.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_WIDE_PPM = re.compile(rb"P[56](?:(?:\s|#[^\n]*\n)+([0-9]+)){3}\s")  # the last of the three is the maximum
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_SIGNATURES = {
    b"\xff\xd8": "jpg",
    b"\x89PNG": "png",
    b"BM": "bmp",
    b"GIF8": "gif",
    b"II": "tiff",
    b"MM": "tiff",
    b"P": "ppm",
    b"\0\0\0\x0cjP": "jp2",
    b"\xff\x4f": "jp2",
    NPY_START: "npy",
}


def as_array(data: Buffer) -> np.ndarray:
    """Always read-only, so that each kernel is compiled once."""
    return np.frombuffer(data if isinstance(data, bytes) else data.toreadonly(), np.uint8)


def extension(data: Buffer) -> str:
    """The usual file extension for this content."""
    head = bytes(data[:TELLING_HEAD])
    if head[128:] == b"DICM" and not head.startswith((b"\xff\xd8", b"\x89PNG")):  # it may start as a TIFF does
        return "dcm"
    if head[:4] == b"RIFF":
        return "webp" if head[8:12] == b"WEBP" else "bin"
    if head[4:8] == b"ftyp":
        if b"avif" in head or b"avis" in head:
            return "avif"
        return "heic" if head[8:12] in _HEIF_BRANDS else "bin"
    return next((name for signature, name in _SIGNATURES.items() if head.startswith(signature)), "bin")


def enable_heif() -> None:
    require("pillow_heif", "heif", "Reading HEIF images").register_heif_opener()


def not_an_image(data: Buffer) -> str:
    """Says why these bytes are not a readable image. The start of the file is enough."""
    if len(data) == 0:
        return "the file is empty"
    if signature := unread_format(bytes(data[:TELLING_BYTES])):
        return refusal(signature).rstrip(".")
    if extension(data) != "jpg":
        return "its content is not a supported image format"
    if re.search(rb"\xff[\xc1-\xc3]\0.[\x09-\x10]", data, re.DOTALL):  # a frame's marker, length and precision
        return "it is a 12-bit or 16-bit JPEG, which imgpack does not read. Convert it to PNG"
    return "its JPEG header is damaged, or of a kind that is not supported"


def _identify(data: Buffer) -> Image.Image:
    if extension(data) == "heic":
        enable_heif()
    if extension(data) == "png":
        if data[12:16] == b"CgBI":  # Pillow would open it, and then call its data broken
            raise ImageError(not_an_image(data))
        data = png.without_notes(data)
    Image.init()
    # Image.open would apply Pillow's process-wide pixel limit in place of ours.
    for factory, accept in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        if accept and accept(bytes(data[:16])) is True:
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error, UnidentifiedImageError):
                return factory(io.BytesIO(data), "")
    raise ImageError(not_an_image(data))


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise ImageError(f"its {width} x {height} pixels exceed the limit of {max_pixels:,} (raise --max-pixels)")


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Whatever goes wrong inside becomes an ImageError, unless it is the system's fault."""
    try:
        yield
    except (ImgpackError, MemoryError):
        raise
    except Exception as error:  # decoders raise many types on damaged data
        if getattr(error, "filename", None):  # decoders get bytes, so this file is one of their own modules
            raise
        raise ImageError(f"it cannot be decoded: {error}") from error


@contextlib.contextmanager
def opened(data: Buffer, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """The image with only its header read."""
    with decoding():
        image = _identify(data)
        check_pixels(*image.size, max_pixels)
        yield image


def pillow_frame(data: Buffer, max_pixels: int) -> Frame:
    with opened(data, max_pixels) as image:
        if image.format == "PNG" and b"eXIf" in bytes(data):  # which may follow the pixels
            image.load()
        return Frame(*upright_size(image), orientation_of(image))


class Decoded(NamedTuple):
    image: Image.Image  # upright and of 8 bits, but in any mode
    is_deep: bool = False  # the file has integers of more than 8 bits, or a value range was applied
    is_stack: bool = False
    has_extra_bands: bool = False
    is_float: bool = False


def decode_image(data: Buffer, max_pixels: int = MAX_PIXELS) -> Image.Image:
    return opaque(decode_with_alpha(data, max_pixels).image)


def decode_with_alpha(data: Buffer, max_pixels: int, value_range: ValueRange | None = None) -> Decoded:
    """`value_range` applies to images of more than 8 bits."""
    if _TIFF.match(data):
        with decoding():
            return _decode_tiff(data, max_pixels, value_range)
    if data[:2] == b"\xff\xd8" and data[-2:] != b"\xff\xd9":
        data = _with_end_marker(data, max_pixels)
    with opened(data, max_pixels) as image:
        image.load()
        orientation = orientation_of(image)
        is_deep = _holds_numbers(image) or (image.format == "PNG" and png.has_16_bits(data))
        if (ppm := _WIDE_PPM.match(data)) and int(ppm[1]) > 255:  # Pillow has scaled it by its stated maximum
            is_deep = True
        if is_deep and value_range and (values := unscaled_values(data, image)) is not None:
            image = to_8_bits(values, 16, value_range)
        elif _holds_numbers(image):
            image = to_8_bits(np.asarray(image), 16, value_range)
        return Decoded(_upright(image, orientation), is_deep)


def unscaled_values(data: Buffer, image: Image.Image) -> np.ndarray | None:
    """The true values of a loaded PNG or PPM that Pillow has cut to 8 bits or scaled. None for other files."""
    if ppm := _WIDE_PPM.match(data):
        shape = image.height, image.width, len(image.getbands())
        return np.frombuffer(data, ">u2" if int(ppm[1]) > 255 else "u1", math.prod(shape), ppm.end()).reshape(shape)
    if image.format != "PNG" or not png.has_16_bits(data):
        return None
    if len(image.getbands()) == 1:
        return np.asarray(image).astype(np.uint16)
    values = png.all_16_bits(data, image)
    return values[..., [0, 3]] if png.is_grey_with_alpha(data) else values


def _decode_tiff(data: Buffer, max_pixels: int, value_range: ValueRange | None) -> Decoded:
    tiff = Tiff(data)
    check_pixels(*tiff.size, max_pixels)
    if not tiff.has_wide_values:
        value_range = None
    if tiff.suits_pillow(exactly=value_range is not None):
        image = _identify(data)
        image.load()  # which turns it upright
        if _holds_numbers(image):
            image = to_8_bits(np.asarray(image), tiff.bits, value_range, tiff.is_inverted)
        elif palette := tiff.narrow_palette:
            image.putpalette(palette)
    else:
        image = _upright(to_8_bits(tiff.values(), tiff.bits, value_range, tiff.is_inverted), tiff.orientation)
    is_deep = value_range is not None or (tiff.bits > 8 and not tiff.is_float)
    return Decoded(image, is_deep, tiff.is_stack, tiff.has_extra_bands, tiff.is_float)


def _holds_numbers(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TRANSPOSES[orientation]) if orientation in TRANSPOSES else image


def _with_end_marker(data: Buffer, max_pixels: int) -> Buffer:
    """Tell a JPEG with bytes after its end, or that lacks only the marker, from a half-written one."""
    import simplejpeg

    whole = bytes(data)
    with opened(data, max_pixels) as image:
        if whole.find(b"\xff\xd9", image.fp.tell()) >= 0:  # type: ignore[attr-defined]
            return data
        if image.info.get("progressive"):  # a cut between two scans would go unnoticed
            raise ImageError("the JPEG is truncated")
    try:
        simplejpeg.decode_jpeg(whole + b"\xff\xd9", strict=True)
    except ValueError as error:
        raise ImageError("the JPEG is truncated") from error
    return whole + b"\xff\xd9"
