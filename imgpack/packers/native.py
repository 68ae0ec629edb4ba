"""Chooses how to store an image with pixels="native": as its original bytes, or as a TIFF with the same values."""

from collections.abc import Callable

import numpy as np

from imgpack.dataset import View
from imgpack.errors import ImageError, OptionError
from imgpack.images.examine import Examined, examine
from imgpack.images.rasters import Bands, Raster, WholeRaster, as_tiff, native_raster
from imgpack.options import PackOptions, flag_of, warn_of_idle
from imgpack.storage.parts import HeldFile

Size = tuple[int, int]  # width and height


def check_keeps_values(path: str, options: PackOptions) -> None:
    """Rejects the options that would convert native pixels to 8-bit RGB."""
    given = [flag_of(name) for name in ("value_range", "background", "rewrite_unusual") if getattr(options, name)]
    if options.encode == "jpeg":
        given.append("--encode jpeg")
    if given:
        cause = f"{given[0]} makes 8-bit RGB, and its pixels are native"
        raise OptionError(f"{path}: {cause}. Leave that out, or give --pixels rgb.")
    # In the other cases, the check for all kinds of pixels already warns about an unused quality.
    if options.encode == "keep" and (options.short_side or options.max_side):
        warn_of_idle(path, options, ["quality"], "8-bit RGB; native pixels are stored without loss when they shrink")


def native_form(data: bytes, options: PackOptions, view: View, fit: Callable[[Size], Size]) -> tuple[bytes, Examined]:
    """Returns the bytes to store, and what examining them found. `fit` maps the image's size to the size to store."""
    bands = view.bands
    max_pixels = view.max_pixels
    raster = bands.of(native_raster(HeldFile(data), max_pixels))
    size = fit(raster.size)
    is_changed = bands.chosen is not None or size != raster.size or view.source.makes_files
    if is_changed or options.encode == "pixels" or (options.encode == "lossless" and not raster.is_lossy):
        if size != raster.size:
            raster = _shrunk(raster, size)
        data = as_tiff(raster, None if options.encode == "pixels" else "zstd")
        _check_same(raster, native_raster(HeldFile(data), max_pixels))
    return data, examine(data, max_pixels, Bands(bands.count))


def _check_same(old: Raster, new: Raster) -> None:
    if not all(np.array_equal(old.read(block), new.read(block), equal_nan=True) for block in new.blocks()):
        raise ImageError("its values did not come back from the TIFF that was made of them; give --encode keep")


def _shrunk(raster: Raster, size: Size) -> Raster:
    """Shrinks a raster with antialiasing, and rounds the result to the raster's dtype."""
    from imgpack.images.rasters.resampling import Taps, as_floats, filtered

    def taps(side: int, new_side: int) -> Taps:
        step = side / new_side
        return Taps.resizing((np.arange(new_side) + 0.5) * step, step, 0, side, is_cubic=False)

    values = raster.whole()
    planes = filtered(as_floats(values, raster.nodata), *map(taps, raster.size, size))
    if raster.nodata is not None:
        planes[np.isnan(planes)] = raster.nodata
    if values.dtype.kind != "f":
        planes = np.rint(planes)
    shrunk = WholeRaster.of(planes.astype(values.dtype))
    shrunk.nodata = raster.nodata
    return shrunk
