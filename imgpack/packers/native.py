"""The form in which a picture is stored with pixels="native": its own bytes, or a TIFF with the same values."""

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
    given = [flag_of(name) for name in ("value_range", "background", "rewrite_unusual") if getattr(options, name)]
    if given := given + ["--encode jpeg"] * (options.encode == "jpeg"):
        cause = f"{given[0]} makes 8-bit RGB, and its pixels are native"
        raise OptionError(f"{path}: {cause}. Leave that out, or give --pixels rgb.")
    if options.encode == "keep" and (options.short_side or options.max_side):  # otherwise it is said for any pixels
        warn_of_idle(path, options, ["quality"], "8-bit RGB; native pixels are stored without loss when they shrink")


def native_form(data: bytes, options: PackOptions, view: View, fit: Callable[[Size], Size]) -> tuple[bytes, Examined]:
    """`fit` gives the size to store it at, from its own."""
    bands = view.bands
    max_pixels = view.max_pixels
    raster = bands.of(native_raster(HeldFile(data), max_pixels))
    size = fit(raster.size)
    is_changed = bands.chosen is not None or size != raster.size or view.source.makes_files
    if is_changed or options.encode == "pixels" or (options.encode == "lossless" and not raster.is_lossy):
        raster = raster if size == raster.size else _shrunk(raster, size)
        data = as_tiff(raster, None if options.encode == "pixels" else "zstd")
        _check_same(raster, native_raster(HeldFile(data), max_pixels))
    return data, examine(data, max_pixels, Bands(bands.count))


def _check_same(old: Raster, new: Raster) -> None:
    if not all(np.array_equal(old.read(block), new.read(block), equal_nan=True) for block in new.blocks()):
        raise ImageError("its values did not come back from the TIFF that was made of them; give --encode keep")


def _shrunk(raster: Raster, size: Size) -> Raster:
    """Antialiased, and rounded to its own type."""
    from imgpack.images.rasters.resampling import Taps, as_floats, filtered

    def taps(side: int, new_side: int) -> Taps:
        step = side / new_side
        return Taps.resizing((np.arange(new_side) + 0.5) * step, step, 0, side, is_cubic=False)

    values = raster.whole()
    planes = filtered(as_floats(values, raster.nodata), *map(taps, raster.size, size))
    if raster.nodata is not None:
        planes[np.isnan(planes)] = raster.nodata
    shrunk = WholeRaster.of((planes if values.dtype.kind == "f" else np.rint(planes)).astype(values.dtype))
    shrunk.nodata = raster.nodata
    return shrunk
