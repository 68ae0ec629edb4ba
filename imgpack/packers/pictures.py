"""The form in which a picture is stored: its own bytes, unless the options or the format call for others."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from imgpack.dataset import View
from imgpack.errors import ImageError
from imgpack.images import UPRIGHT, Decoder, Facts, decode_image, extension, stored_png
from imgpack.images.decode import decode_with_alpha
from imgpack.images.doubts import Look
from imgpack.images.examine import Examined, examine
from imgpack.images.tones import has_alpha, opaque
from imgpack.layouts import beton
from imgpack.options import NO_BACKGROUND, PackOptions
from imgpack.packers.lossless import faster_form
from imgpack.packers.native import Size, native_form

_REWRITE_QUALITY = 95  # for a JPEG that must be rewritten although the user asked for no loss


def target_size(size: Size, options: PackOptions, grid: int) -> Size:
    """The size to store a picture at. Shrinking rounds down, as torchvision's Resize does, to multiples of `grid`."""
    width, height = size
    if not (options.short_side or options.max_side):
        return width, height
    fractions = [(1, 1), (options.short_side, min(width, height)), (options.max_side, max(width, height))]
    wanted, side = min(((a, b) for a, b in fractions if a), key=lambda fraction: fraction[0] / fraction[1])
    return max(width * wanted // side // grid, 1) * grid, max(height * wanted // side // grid, 1) * grid


def _save(image: Image.Image, kind: str, **settings: Any) -> bytes:
    out = io.BytesIO()
    image.info.clear()  # EXIF would rotate it again, and a CMYK profile no longer fits
    try:
        image.save(out, kind, **settings)
    except (OSError, ValueError) as error:
        raise ImageError(f"it cannot be stored as {kind} ({error}); try --max-side") from error
    return out.getvalue()


def _with_tones_settled(data: bytes, options: PackOptions, max_pixels: int) -> tuple[Image.Image, Look] | None:
    """The picture and its updated `Look`, if --value-range or --background changes it; otherwise None."""
    background = None if options.background == NO_BACKGROUND else options.background
    if not (options.value_range or background) or extension(data) == "jpg":
        return None
    decoded = decode_with_alpha(data, max_pixels, options.value_range)  # type: ignore[arg-type]
    if not ((options.value_range and decoded.is_deep) or (background and has_alpha(decoded.image))):
        return None
    look = Look.of(decoded)
    if options.value_range:
        look = look._replace(brightest=None, has_depth=False)
    if background:
        look = look._replace(is_transparent=False)
    return opaque(decoded.image, background), look


def stored_form(
    data: bytes, options: PackOptions, view: View, fit: Callable[[Size], Size], is_the_image: bool = True
) -> tuple[bytes, Examined]:
    """The bytes to store, and what examining them found. `fit` maps the picture's size to the size to store."""
    if view.bands:
        data, found = native_form(data, options, view, fit)
    else:
        data, found = _converted(data, options, view, fit, is_the_image and options.format == "beton")
    return data, found if options.seek_index else found._replace(seek=b"")


def _converted(
    data: bytes, options: PackOptions, view: View, fit: Callable[[Size], Size], in_beton: bool
) -> tuple[bytes, Examined]:
    image = None
    max_pixels = view.max_pixels
    if settled := _with_tones_settled(data, options, max_pixels):
        image, look = settled
        found = Examined(Facts(*image.size), look=look)
    else:
        found = examine(data, max_pixels)
    if options.background == NO_BACKGROUND:
        found = found._replace(look=found.look._replace(is_transparent=False))
    if found.damage:
        raise ImageError(found.damage)
    shape = found.facts.width, found.facts.height
    size = fit(shape)
    if in_beton and (max(size) > beton.MAX_SIDE or 3 * size[0] * size[1] >= beton.MAX_BYTES):
        raise ImageError(f"its {size[0]} x {size[1]} pixels are more than beton can hold; use --max-side")
    resized = size != shape
    # FFCV silently shows a wrong picture for anything but a plain, upright JPEG.
    is_plain_jpeg = found.facts == Facts(*shape, UPRIGHT, Decoder.JPEG)
    unfit = not is_plain_jpeg if in_beton else options.rewrite_unusual and not found.ordinary
    unfit |= view.source.makes_files and found.facts.decoder == Decoder.STORED_PNG  # a tile is still uncompressed
    if options.encode in ("keep", "lossless") and not resized and not unfit and image is None:
        faster = faster_form(data, found, max_pixels) if options.encode == "lossless" else None
        return (faster, examine(faster, max_pixels)._replace(look=found.look)) if faster else (data, found)
    if not (options.rewrite_unusual or options.value_range):  # which ask for 8 bits
        found = found._replace(look=found.look._replace(loses_depth=found.look.has_depth))
    image = image or decode_image(data, max_pixels)
    if resized:
        image = image.resize(size, Image.Resampling.BILINEAR)
    if options.encode == "jpeg" or (options.encode == "keep" and extension(data) == "jpg"):
        quality = options.quality if options.encode == "jpeg" or resized else _REWRITE_QUALITY
        data = _save(image, "JPEG", quality=quality, subsampling="4:4:4" if quality >= 95 else "4:2:0")
    elif in_beton:
        return image.tobytes(), Examined(Facts(*size, decoder=Decoder.RAW), look=found.look)
    else:
        data = stored_png.encode(np.asarray(image)) if options.encode == "pixels" else _save(image, "PNG")
    return data, examine(data, max_pixels)._replace(look=found.look)
