"""Opens a file as a raster of native pixels, of 8-bit RGB, or of a mask's values."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from imgpack.errors import ImageError
from imgpack.images import png
from imgpack.images.decode import (
    NATIVE_KINDS,
    TELLING_HEAD,
    Buffer,
    check_pixels,
    decode_image,
    extension,
    opened,
    pillow_frame,
    unscaled_values,
)
from imgpack.images.orientation import UPRIGHT, Frame, orientation_of
from imgpack.images.rasters.arrays import npy_values, planes_of_array
from imgpack.images.rasters.bands import Bands
from imgpack.images.rasters.base import CutRaster, Raster, WholeRaster, as_planes, check_values, turned_upright
from imgpack.images.rasters.dicom import dicom_raster
from imgpack.images.rasters.striped_png import StripedPng, is_striped_png
from imgpack.images.tones import has_alpha
from imgpack.options import ANY_SIZE, MAX_PIXELS
from imgpack.storage.parts import FileParts, HeldFile

if TYPE_CHECKING:
    from imgpack.images.rasters.tiff import TiffRaster

# An opener takes a file and the most pixels to decode at once, and raises ImageError for a bad file.
Opener = Callable[[FileParts, int], Raster]
LEAST_PARTED_BYTES = 256 << 10  # a smaller file is read whole


def has_parts(head: Buffer) -> bool:
    """Whether a file that starts with these bytes is in a format that can be decoded in parts."""
    return extension(head) == "tiff" or is_striped_png(head)


def frame_of(data: Buffer, max_pixels: int = MAX_PIXELS) -> Frame:
    """Reads an image's size and orientation from its header, so the start of the file is usually enough."""
    return frame_of_file(HeldFile(data), max_pixels)


def frame_of_file(file: FileParts, max_pixels: int) -> Frame:
    """Reads an image's size and orientation. A tiled TIFF may exceed `max_pixels`, since it is read in parts."""
    kind = extension(file.head(TELLING_HEAD))
    if kind in NATIVE_KINDS:
        return Frame(*native_raster(file, max_pixels).size)
    if kind == "tiff":
        from imgpack.images.rasters.tiff import tiff_frame

        with contextlib.suppress(ImageError):  # Pillow may still read the file, or will say what is wrong
            frame, is_tiled = tiff_frame(file)
            check_pixels(*frame.size, ANY_SIZE if is_tiled else max_pixels)
            return frame
    return pillow_frame(file.whole(), max_pixels)


def native_raster(file: FileParts, max_pixels: int) -> Raster:
    kind = extension(file.head(TELLING_HEAD))
    if kind == "tiff":
        from imgpack.images.rasters.tiff import TiffRaster

        return TiffRaster(file, max_pixels).upright()
    if kind == "dcm":
        return dicom_raster(file.whole(), max_pixels)
    if kind == "npy":
        raster = WholeRaster.of(planes_of_array(npy_values(file.whole())))
        check_values(raster.size, raster.count, max_pixels)
        return raster
    data = file.whole()
    with opened(data, max_pixels) as image:
        count = _bands_in(image, data)
    if kind == "jpg" and count in (1, 3):
        colours = rgb_raster(file, max_pixels)
        jpeg = colours if count == 3 else CutRaster(colours, colours.extent, [0])
        jpeg.is_lossy = True
        return jpeg
    return WholeRaster(pillow_frame(data, max_pixels).size, count, lambda: _own_planes(data, max_pixels))


def exceeds_rgb(file: FileParts, max_pixels: int) -> bool:
    """Whether the header declares more than 8 bits, or more bands than colour and alpha."""
    kind = extension(file.head(TELLING_HEAD))
    if kind != "tiff":
        return kind == "png" and png.has_16_bits(file.head(TELLING_HEAD))
    from imgpack.images.rasters.tiff import TiffRaster

    return TiffRaster(file, max_pixels).exceeds_rgb


def native_pixels(data: Buffer, bands: Bands, max_pixels: int) -> np.ndarray:
    """Decodes a whole image into a new array of height x width x bands."""
    return np.array(bands.of(native_raster(HeldFile(data), max_pixels)).whole().transpose(1, 2, 0), order="C")


def rgb_raster(file: FileParts, max_pixels: int) -> Raster:
    """Opens a raster with the same pixels as `decode_image` gives."""
    from imgpack.images.rasters.jpeg import JpegRaster

    is_jpeg = extension(file.head(TELLING_HEAD)) == "jpg"
    raster = JpegRaster.of(file, max_pixels) if is_jpeg else large_rgb(file, max_pixels)
    if raster:
        return raster
    return WholeRaster(frame_of_file(file, max_pixels).size, 3, lambda: _rgb_planes(file.whole(), max_pixels))


def large_rgb(file: FileParts, max_pixels: int) -> Raster | None:
    """Opens a large TIFF that stores plain 8-bit RGB or grey. Returns None for any other file."""
    tiff = _large_tiff(file, max_pixels)
    if tiff is None or not tiff.is_plain_rgb:
        return None
    return tiff if tiff.count == 3 else CutRaster(tiff, tiff.extent, [0, 0, 0])


def large_numbers(file: FileParts, max_pixels: int) -> Raster | None:
    """Opens a large one-band image that can be read in parts. Returns None for any other file."""
    if is_striped_png(file.head(TELLING_HEAD)):
        return StripedPng(file.whole(), max_pixels)
    tiff = _large_tiff(file, max_pixels)
    return tiff and tiff.as_numbers()


def _large_tiff(file: FileParts, max_pixels: int) -> "TiffRaster | None":
    """Opens a TIFF that is large, upright and readable in parts. One that exceeds `max_pixels` must be tiled."""
    if extension(file.head(TELLING_HEAD)) != "tiff":
        return None
    from imgpack.images.rasters.tiff import TiffRaster

    with contextlib.suppress(ImageError):  # the error is reported when the file is decoded whole
        tiff = TiffRaster(file, max_pixels)
        if tiff.size[0] * tiff.size[1] > max_pixels:
            return tiff if tiff.is_tiled and tiff.orientation == UPRIGHT else None
        if tiff.is_large and tiff.can_decode and tiff.orientation == UPRIGHT:
            return tiff
    return None


def _rgb_planes(data: Buffer, max_pixels: int) -> np.ndarray:
    from imgpack.images.jpeg.damage import jpeg_damage

    pixels = np.asarray(decode_image(data, max_pixels))
    if extension(data) == "jpg" and (damage := jpeg_damage(data)):
        raise ImageError(damage)  # Pillow decodes a damaged JPEG without an error
    return as_planes(pixels)


def _bands_in(image: Image.Image, data: Buffer) -> int:
    if image.mode in ("P", "PA"):
        return 4 if has_alpha(image) else 3
    if image.format == "PNG" and png.has_16_bits(data) and png.is_grey_with_alpha(data):
        return 2
    return len(image.getbands())


def _own_planes(data: Buffer, max_pixels: int) -> np.ndarray:
    """Decodes an image to its own bands and bit depth. Palette indices are replaced by their colours."""
    with opened(data, max_pixels) as image:
        image.load()
        pixels = unscaled_values(data, image)
        if pixels is None:
            if image.mode in ("P", "PA"):
                pixels = np.asarray(image.convert("RGBA" if has_alpha(image) else "RGB"))
            else:
                pixels = np.asarray(image)
        return turned_upright(as_planes(pixels), orientation_of(image))
