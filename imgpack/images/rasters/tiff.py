"""Reads a TIFF, GeoTIFF or whole-slide image by tiles or strips. tifffile does the parsing and decoding."""

import contextlib
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tifffile

from imgpack.errors import ImageError, require
from imgpack.images.decode import decoding
from imgpack.images.orientation import EXIF_TAG, TRANSPOSES, UPRIGHT, Frame, turn
from imgpack.images.rasters.base import (
    MappedRaster,
    Raster,
    Region,
    WholeRaster,
    as_planes,
    check_values,
    turned_upright,
)
from imgpack.storage.parts import FileParts

NODATA_TAG = 42113  # GDAL's tag for the no-data value
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_LOSSY = (6, 7, 33003, 33005, 33007, 34892)  # the compression codes of JPEG's variants, and of Aperio's JPEG 2000
_ANY_TILE = 4096 * 4096  # a tile may always have this many pixels, even if `max_pixels` is lower
_BYTES_PER_SEGMENT = 100  # the memory that a segment takes in tifffile's lists of offsets and sizes
_BASELINE_FRAME = b"\xff\xc0\0\x11\x08"  # the marker, length and precision of a JPEG with three channels
_UPSAMPLED_ROWS = 4  # chroma upsampling may read this many rows below a row
_FLOAT_PREDICTOR = 3
_AS_INT32 = ("int16", "uint32")
_MASK_TYPES = ("bool", "uint8", "uint16", "int32", "float32", *_AS_INT32)
_PHOTOMETRIC = tifffile.PHOTOMETRIC


class _Overlap(NamedTuple):
    """The intersection of a segment and a region, in the coordinates of each."""

    number: int  # the segment's number within its plane
    in_segment: Region
    in_region: Region


class TiffRaster(Raster):
    """A TIFF's first image, in its stored orientation. A *segment* is a tile or a strip, of all bands or of one."""

    def __init__(self, file: FileParts, max_pixels: int) -> None:
        self._file = file
        self.max_pixels = max_pixels
        with decoding():
            pages = _pages_of(tifffile.TiffFile(file.stream(), size=file.size))
            self._page = page = pages[0]
            self.size = int(page.imagewidth), int(page.imagelength)
            self.count = page.samplesperpixel * len(pages)
            self.is_tiled: bool = page.is_tiled
            self._segment = (page.tilewidth, page.tilelength) if page.is_tiled else (self.size[0], page.rowsperstrip)
            self._grid = [-(-side // step) for side, step in zip(self.size, self._segment, strict=True)]
            self._is_planar = len(pages) > 1 or page.planarconfig == tifffile.PLANARCONFIG.SEPARATE
            self._offsets = [offset for band_page in pages for offset in band_page.dataoffsets]
            self._sizes = [size for band_page in pages for size in band_page.databytecounts]
            self._read_tags()
            is_jpeg = page.compression == tifffile.COMPRESSION.JPEG and page.jpegheader is None
            self._has_usual_jpegs = is_jpeg and self.count == 3 and not self._is_planar and page.is_tiled
        self.is_lossy = page.compression in _LOSSY
        self.memory = file.memory + _BYTES_PER_SEGMENT * len(self._offsets)
        segments = self._grid[0] * self._grid[1] * (self.count if self._is_planar else 1)
        if not 0 < segments == len(self._offsets) == len(self._sizes):
            raise ImageError("its list of tiles or strips does not fit its size")
        if page.dtype is None or page.dtype.kind not in "biuf":
            raise ImageError(f"its values are of type {page.dtype}; save their parts or magnitudes as float32 bands")

    def _read_tags(self) -> None:
        page = self._page
        self.orientation = _orientation_of(page)
        tags = map(page.tags.get, _GEO_TAGS)
        self.geo_tags = [(tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags if tag]
        with contextlib.suppress(TypeError, ValueError):
            self.nodata = float(page.tags.valueof(NODATA_TAG))
        if page.photometric == _PHOTOMETRIC.PALETTE:
            colours = page.colormap.T
            self.palette = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)

    @property
    def can_decode(self) -> bool:
        """Whether a decompressor is installed. Most compressions need imagecodecs."""
        return self._page.compression in tifffile.TIFF.DECOMPRESSORS

    @property
    def is_plain_rgb(self) -> bool:
        """Whether the decoded values are already 8-bit RGB or grey, and need no conversion."""
        page = self._page
        is_rgb = page.photometric == _PHOTOMETRIC.RGB or (page.photometric == _PHOTOMETRIC.YCBCR and self.is_lossy)
        is_grey = page.photometric == _PHOTOMETRIC.MINISBLACK
        has_colours = (is_rgb and self.count == 3) or (is_grey and self.count == 1)
        return has_colours and page.dtype == np.uint8 and page.bitspersample == 8

    @property
    def exceeds_rgb(self) -> bool:
        has_extra_bands = self.count not in (1, 3) and tifffile.EXTRASAMPLE.UNSPECIFIED in self._page.extrasamples
        return self._page.dtype.itemsize > 1 or has_extra_bands

    def as_numbers(self) -> Raster | None:
        """Returns a mask raster with the same values and dtype as `read_numbers`, or None if that is not possible."""
        page = self._page
        kind = self._page.dtype.name
        is_shallow = kind == "uint8" and page.bitspersample < 8 and self.palette is None
        if self.count > 1 or is_shallow or kind not in _MASK_TYPES:
            return None
        if page.photometric == _PHOTOMETRIC.MINISWHITE and page.bitspersample <= 8:
            return MappedRaster(self, 1, lambda planes: (2**page.bitspersample - 1) - planes)
        return MappedRaster(self, 1, lambda planes: planes.astype(np.int32)) if kind in _AS_INT32 else self

    def upright(self) -> Raster:
        if self.orientation == UPRIGHT:
            return self
        size = turn(*self.size, self.orientation)
        raster = WholeRaster(size, self.count, lambda: turned_upright(self.whole(), self.orientation))
        raster.nodata = self.nodata
        return raster

    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        step_x, step_y = self._segment
        columns = range(region.left // step_x, -(-region.right // step_x))
        rows = range(region.top // step_y, -(-region.bottom // step_y))
        wanted = range(self.count) if bands is None else bands
        planes = wanted if self._is_planar else [0]
        count = len(planes) if self._is_planar else self.count
        touched = Region(columns.start * step_x, rows.start * step_y, columns.stop * step_x, rows.stop * step_y)
        check_values(touched.within(self.extent).size, count, self.max_pixels, is_a_part=self.is_tiled)
        check_values(self._segment, 1 if self._is_planar else count, max(self.max_pixels, _ANY_TILE))
        if not (self.can_decode and self._page.predictor < _FLOAT_PREDICTOR):
            require("imagecodecs", "tiff", "Reading this kind of TIFF")

        out = self._room(region, count)
        targets = out[:, None] if self._is_planar else [out]
        cells = [self._overlap(row, column, region) for row in rows for column in columns]
        numbers = [plane * self._grid[0] * self._grid[1] + cell.number for plane in planes for cell in cells]
        segments = zip(itertools.product(targets, cells), numbers, self._stored(numbers), strict=True)
        with decoding():
            for (target, cell), number, data in segments:
                if len(data):
                    cell.in_region.of(target)[...] = cell.in_segment.of(self._decoded(data, number, cell.in_segment))
                else:  # GDAL leaves out the segments that have no data
                    cell.in_region.of(target)[...] = self.nodata or 0
        return out if self._is_planar or bands is None else out[list(bands)]

    def _overlap(self, row: int, column: int, region: Region) -> _Overlap:
        whole = Region(0, 0, *self._segment).moved(column * self._segment[0], row * self._segment[1])
        shared = whole.within(region)
        in_segment, in_region = (shared.moved(-frame.left, -frame.top) for frame in (whole, region))
        return _Overlap(row * self._grid[0] + column, in_segment, in_region)

    def _room(self, region: Region, count: int) -> np.ndarray:
        """Allocates a region's array in the file's memory layout, so that filling it is a plain copy."""
        width, height = region.size
        dtype = np.uint8 if self._page.dtype == bool else self._page.dtype
        if self._is_planar:
            return np.empty((count, height, width), dtype)
        return np.empty((height, width, count), dtype).transpose(2, 0, 1)

    def _stored(self, numbers: list[int]) -> list[Any]:
        parts = [(self._offsets[number], self._offsets[number] + self._sizes[number]) for number in numbers]
        if any(stop > self._file.size for _, stop in parts):
            raise ImageError("the TIFF is truncated")
        return self._file.read(parts)

    def _decoded(self, data: Any, number: int, needed: Region) -> np.ndarray:
        """Decodes a segment from its top row, at least as far as the bottom of `needed`."""
        page = self._page
        if self._has_usual_jpegs and (top := _top_of_jpeg(data, self._segment, needed.bottom)):
            import imagecodecs

            spaces: Any = {"colorspace": "RGB"} if page.photometric == _PHOTOMETRIC.RGB and not page.is_jfif else {}
            return as_planes(imagecodecs.jpeg8_decode(top, tables=page.jpegtables, outcolorspace="RGB", **spaces))
        tables = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
        segment, _, _ = page.decode(data, number % len(page.dataoffsets), **tables)
        return segment[0].transpose(2, 0, 1)


def _top_of_jpeg(data: Any, size: tuple[int, int], rows: int) -> bytes | None:
    """Lowers the height in a JPEG's header, so that the decoder stops soon after `rows`.

    Returns None if that would save no work, or if the header is not the expected one.
    """
    width, height = size
    rows += _UPSAMPLED_ROWS
    if rows >= height or max(size) > 0xFFFF:
        return None
    start, frame, rest = bytes(data).partition(_BASELINE_FRAME + struct.pack(">HH", height, width))
    return b"".join((start, _BASELINE_FRAME, struct.pack(">HH", rows, width), rest)) if frame else None


def tiff_frame(file: FileParts) -> tuple[Frame, bool]:
    """Returns the first page's upright size, and whether the page is tiled.

    The frame has no orientation, because decoders rotate a TIFF themselves.
    """
    with decoding():
        page: Any = tifffile.TiffFile(file.stream(), size=file.size).pages.first
        size = turn(int(page.imagewidth), int(page.imagelength), _orientation_of(page))
    if min(size) < 1:
        raise ImageError("it has no pixels")
    return Frame(*size), page.is_tiled


def _orientation_of(page: Any) -> int:
    orientation = page.tags.valueof(EXIF_TAG)
    return orientation if orientation in TRANSPOSES else UPRIGHT


def _pages_of(tiff: Any) -> list[Any]:
    """Returns the first page, or a page for each band if the file says that its pages are channels.

    Later pages of another size are thumbnails, and are ignored.
    """
    first = tiff.pages.first
    if first.imagedepth == 1 and not any(page.shape == first.shape for page in tiff.pages[1:2]):
        return [first]
    series = tiff.series[0]
    if series.axes == "CYX" and len(series.pages) == series.shape[0]:
        return list(series.pages)
    remedy = "Save each as a file; or if they are bands, save them with tifffile's planarconfig='separate' or 'contig'"
    raise ImageError(f"it is a TIFF of several pages, which may be frames or a volume. {remedy}")
