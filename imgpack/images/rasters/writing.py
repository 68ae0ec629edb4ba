"""Writes any raster as a TIFF that decodes quickly and in parts."""

import io
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from imgpack.errors import require
from imgpack.images.rasters.base import Raster, Region

_TILE = 256  # pixels on each side
_TILE_STEP = 16  # TIFF requires a tile's sides to be multiples of this
_LEVELS = {"zstd": 1, "zlib": 6}  # higher levels of Zstandard save about 5%, and can decode half as fast
_MOST_HELD = 128 << 20  # an image with more values than this is read block by block, once for each band
_BIG = 2**31  # with this many bytes of pixels, a file may need BigTIFF's 64-bit offsets


def as_tiff(raster: Raster, compression: Literal["zstd", "zlib"] | None = "zstd") -> bytes:
    """Encodes a tiled TIFF with a plane for each band. The no-data value and the georeferencing are kept."""
    import tifffile

    from imgpack.images.rasters.tiff import NODATA_TAG

    if compression == "zstd":
        require("imagecodecs", "tiff", "Storing pictures in their own bands and numbers")
    width, height = raster.size
    is_held = raster.count * width * height <= min(_MOST_HELD, raster.max_pixels)
    blocks = [raster.extent] if is_held else list(raster.blocks())
    first = raster.read(blocks[0])
    tile = tuple(min(side + -side % _TILE_STEP, _TILE) for side in (height, width))
    settings: dict[str, Any] = {"metadata": None, "software": False, "extratags": list(raster.geo_tags)}
    if raster.nodata is not None:
        settings["extratags"].append((NODATA_TAG, "s", 0, f"{raster.nodata:.17g}", True))
    if compression:
        settings |= {"compression": compression, "compressionargs": {"level": _LEVELS[compression]}}
        settings["predictor"] = first.itemsize <= 4 and (compression == "zstd" or first.dtype.kind != "f")
    is_colour = raster.count == 3 and first.dtype == np.uint8
    settings["photometric"] = "rgb" if is_colour else "minisblack"
    settings["planarconfig"] = "separate" if raster.count > 1 else None
    settings["bigtiff"] = raster.count * width * height * first.itemsize >= _BIG
    shape = (raster.count, height, width) if raster.count > 1 else (height, width)
    values = first.reshape(shape) if len(blocks) == 1 else _tiles(raster, blocks, *tile)
    out = io.BytesIO()
    tifffile.imwrite(out, values, shape=shape, dtype=first.dtype, tile=tile, maxworkers=1, **settings)
    return out.getvalue()


def _tiles(raster: Raster, blocks: list[Region], down: int, across: int) -> Iterator[np.ndarray]:
    """Yields the tiles in the file's order.

    Going block by block keeps that order, because a block is either as wide as the image or one tile high.
    """
    for band in range(raster.count):
        for block in blocks:
            (plane,) = raster.read(block, [band])
            for top in range(0, plane.shape[0], down):
                for left in range(0, plane.shape[1], across):
                    yield np.ascontiguousarray(plane[top : top + down, left : left + across])
