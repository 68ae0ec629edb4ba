"""`--encode lossless`: the fastest form of a picture that keeps every pixel, and about its size."""

import contextlib
import io

import numpy as np

from imgpack.errors import ImageError
from imgpack.images import decode_image, extension, opened, stored_png
from imgpack.images.decode import decode_with_alpha
from imgpack.images.examine import Examined
from imgpack.images.jpeg.baseline import as_baseline
from imgpack.images.rasters import LARGE, WholeRaster, as_tiff
from imgpack.images.rasters.base import as_planes
from imgpack.images.slowness import PROGRESSIVE, USUAL_PNG
from imgpack.images.tones import has_alpha

_MOST_GROWTH = 1.25
_LEAST_TILED = 4 * LARGE  # pixels


def faster_form(data: bytes, found: Examined, max_pixels: int) -> bytes | None:
    """A form that loads faster, or None if there is none. Both forms are decoded, to check that the pixels match."""
    with contextlib.suppress(ImageError):
        if extension(data) == "jpg":
            other = as_baseline(data, max_pixels) if found.slow == PROGRESSIVE else None
        elif found.facts.width * found.facts.height >= _LEAST_TILED and not found.seek:
            other = _as_tiles(data, max_pixels)
        else:
            other = _as_png(data, found, max_pixels) if found.slow else None
        if other and decode_image(other, max_pixels).tobytes() == decode_image(data, max_pixels).tobytes():
            return other
    return None


def _as_tiles(data: bytes, max_pixels: int) -> bytes | None:
    """The picture as a tiled TIFF, from which a crop can be decoded alone; or None if that does not suit it."""
    decoded = decode_with_alpha(data, max_pixels)
    is_plain = decoded.image.mode in ("RGB", "L") and not has_alpha(decoded.image)
    if not is_plain or decoded.is_deep or decoded.is_float or decoded.is_stack or decoded.has_extra_bands:
        return None
    tiles = as_tiff(WholeRaster.of(as_planes(np.asarray(decoded.image))), "zlib")
    return tiles if len(tiles) <= _MOST_GROWTH * len(data) else None


def _as_png(data: bytes, found: Examined, max_pixels: int) -> bytes | None:
    (width, height, _, _) = found.facts
    most = _MOST_GROWTH * len(data)
    fits_uncompressed = stored_png.stride(width) * height <= most and width <= stored_png.MAX_WIDTH
    if not fits_uncompressed and (found.slow == USUAL_PNG or _is_lossy(data)):
        return None
    with opened(data, max_pixels) as image:
        if image.mode not in ("RGB", "L", "P", "1") or has_alpha(image) or getattr(image, "n_frames", 1) > 1:
            return None
    decoded = decode_with_alpha(data, max_pixels)
    if decoded.is_deep or decoded.has_extra_bands:
        return None
    image = decoded.image
    if fits_uncompressed:
        return stored_png.encode(np.asarray(image.convert("RGB")))
    if len(data) >= width * height * len(image.getbands()):  # uncompressed grey is read faster than any PNG
        return None
    out = io.BytesIO()
    image.info.clear()  # EXIF would turn it again
    image.save(out, "PNG")
    return out.getvalue() if out.tell() <= most else None


def _is_lossy(data: bytes) -> bool:
    """Whether the file is lossy. A PNG of it would be many times its size, so none is tried."""
    return extension(data) in ("avif", "heic") or (extension(data) == "webp" and b"VP8L" not in data)
