"""The picture that every imgpack path gives: type by content, upright, RGB, 8 bits, no alpha, first frame."""

import contextlib
import io
import struct
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from imgpack.errors import ImageError, ImgpackError, require
from imgpack.images.orientation import TRANSPOSES, orientation_of
from imgpack.options import MAX_PIXELS

Buffer = bytes | memoryview

# Formats whose Pillow plug-ins parse data and run nothing. EPS, which starts Ghostscript, is not among them.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_SIGNATURES = {
    b"\xff\xd8": "jpg",
    b"\x89PNG": "png",
    b"RIFF": "webp",
    b"BM": "bmp",
    b"GIF8": "gif",
    b"II": "tiff",
    b"MM": "tiff",
    b"P": "ppm",
    b"\0\0\0\x0cjP": "jp2",
    b"\xff\x4f": "jp2",
}


def as_array(data: Buffer) -> np.ndarray:
    """Always read-only, so that each kernel is compiled once."""
    return np.frombuffer(data if isinstance(data, bytes) else data.toreadonly(), np.uint8)


def extension(data: Buffer) -> str:
    """The usual file extension for this content."""
    head = bytes(data[:32])
    if head[4:8] == b"ftyp":
        return "avif" if b"avif" in head or b"avis" in head else "heic" if head[8:12] in _HEIF_BRANDS else "bin"
    return next((name for signature, name in _SIGNATURES.items() if head.startswith(signature)), "bin")


def enable_heif() -> None:
    require("pillow_heif", "heif", "Reading HEIF images").register_heif_opener()


def _not_an_image(data: Buffer) -> str:
    head = bytes(data[:256]).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if len(data) == 0:
        return "the file is empty"
    if head.startswith((b"<!doctype", b"<html", b"<?xml", b"<head")):
        return "it holds HTML or XML, not an image (a failed download?)"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not an image (run `git lfs pull`)"
    if extension(data) == "jpg":
        return "its JPEG header is damaged, or of a kind that is not supported (such as 12-bit)"
    return "its content is not a supported image format"


def _identify(data: Buffer) -> Image.Image:
    if extension(data) == "heic":
        enable_heif()
    Image.init()
    # Image.open would apply Pillow's process-wide pixel limit in place of ours.
    for factory, accept in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        if accept and accept(bytes(data[:16])) is True:
            with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error, UnidentifiedImageError):
                return factory(io.BytesIO(data), "")
    raise ImageError(_not_an_image(data))


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise ImageError(f"its {width} x {height} pixels exceed the limit of {max_pixels:,} (raise --max-pixels)")


@contextlib.contextmanager
def opened(data: Buffer, max_pixels: int = MAX_PIXELS) -> Iterator[Image.Image]:
    """The image with only its header read. Whatever goes wrong inside becomes an ImageError."""
    try:
        image = _identify(data)
        check_pixels(*image.size, max_pixels)
        yield image
    except (ImgpackError, MemoryError):
        raise
    except Exception as error:  # Pillow's plug-ins raise many types on damaged data
        raise ImageError(f"it cannot be decoded: {error}") from error


def decode_image(data: Buffer, max_pixels: int = MAX_PIXELS) -> Image.Image:
    if data[:2] == b"\xff\xd8" and data[-2:] != b"\xff\xd9":
        data = _with_end_marker(data, max_pixels)
    with opened(data, max_pixels) as image:
        image.load()
        turn = TRANSPOSES.get(orientation_of(image))
        if image.mode.startswith("I") or image.mode == "F":
            image = _to_8_bits(np.asarray(image))
        elif image.mode == "P" and "transparency" in image.info:
            image = image.convert("RGBA")
        image = image if image.mode == "RGB" else image.convert("RGB")
        return image if turn is None else image.transpose(turn)


def _to_8_bits(values: np.ndarray) -> Image.Image:
    full = 1 if values.dtype.kind == "f" else 65535
    if not 0 <= values.min() <= values.max() <= full:
        raise ImageError(f"its {values.dtype} values leave the range 0 to {full}; convert it to 8 or 16 bits")
    return Image.fromarray(np.rint(values * np.float32(255 / full)).astype(np.uint8))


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
