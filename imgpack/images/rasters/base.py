"""The base class of rasters, and the rasters that wrap an array or another raster."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack.errors import ImageError
from imgpack.images.orientation import MIRRORED, swaps_sides

LARGE = 2048 * 2048  # an 8-bit image or a mask with at least this many pixels is read in parts, if its format allows
_BLOCK_VALUES = 16 << 20
_BLOCK_STEP = 256  # pixels; blocks of a multiple of this size line up with most files' tiles
_GLIMPSE_SIDE = 512
_GLIMPSES_PER_AXIS = 4


class Region(NamedTuple):
    """A rectangle of pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    def of(self, planes: np.ndarray) -> np.ndarray:
        return planes[..., self.top : self.bottom, self.left : self.right]

    def moved(self, across: int, down: int) -> "Region":
        return Region(self.left + across, self.top + down, self.right + across, self.bottom + down)

    def within(self, other: "Region") -> "Region":
        """Returns the intersection of the two regions."""
        return Region(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


class Raster(ABC):
    """An upright image that is read by regions. Creating a raster parses only the header. Rasters are thread-safe."""

    size: tuple[int, int]  # width and height
    count: int  # the number of bands
    nodata: float | None = None  # the value that marks a missing pixel
    palette: np.ndarray | None = None  # N x 3 colours, if the values are palette indices
    geo_tags: Sequence[Any] = ()  # GeoTIFF's georeferencing tags, in the form that tifffile writes
    is_lossy = False  # if true, storing the image losslessly would make it much larger
    memory = 0  # roughly the most bytes that the raster will hold
    max_pixels = 2**60  # the limit for one read

    @abstractmethod
    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        """Returns a region as bands x height x width, in the file's dtype.

        The result may be a view of the raster's own memory. Raises ImageError if the region cannot be decoded.
        """

    @property
    def extent(self) -> Region:
        return Region(0, 0, *self.size)

    @property
    def is_large(self) -> bool:
        return self.size[0] * self.size[1] >= LARGE

    def whole(self) -> np.ndarray:
        return self.read(self.extent)

    def blocks(self) -> Iterator[Region]:
        """Yields regions that cover the image, each small enough to hold in memory."""
        width, height = self.size
        # A read decodes more pixels than it returns, so stay well under the limit.
        pixels = min(_BLOCK_VALUES, self.max_pixels // 2) // self.count
        if width * height <= pixels:
            yield self.extent
            return
        across = min(max(pixels // _BLOCK_STEP**2, 1) * _BLOCK_STEP, width)
        down = max(pixels // (across * _BLOCK_STEP), 1) * _BLOCK_STEP
        for top in range(0, height, down):
            for left in range(0, width, across):
                yield Region(left, top, left + across, top + down).within(self.extent)

    def glimpses(self) -> np.ndarray:
        """Samples a grid of patches from all over the image, and stacks them vertically."""
        width, height = (min(side, _GLIMPSE_SIDE) for side in self.size)
        lefts = np.linspace(0, self.size[0] - width, _GLIMPSES_PER_AXIS).astype(int).tolist()
        tops = np.linspace(0, self.size[1] - height, _GLIMPSES_PER_AXIS).astype(int).tolist()
        return np.hstack([self.read(Region(0, 0, width, height).moved(x, y)) for y in tops for x in lefts])


class WholeRaster(Raster):
    """A raster that decodes the whole image on the first read, and keeps the pixels."""

    def __init__(self, size: tuple[int, int], count: int, decode: Callable[[], np.ndarray]) -> None:
        self.size = size
        self.count = count
        self.memory = 2 * size[0] * size[1] * count
        self._decode = decode
        self._planes: np.ndarray | None = None

    @classmethod
    def of(cls, planes: np.ndarray) -> "WholeRaster":
        count, height, width = planes.shape
        return cls((width, height), count, functools.partial(np.asarray, planes))

    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        if self._planes is None:
            planes = self._decode()
            if planes.shape != (self.count, *self.size[::-1]):
                raise ImageError("its pixels are not of the shape that its header gives")
            self._planes = planes
        part = region.of(self._planes)
        return part if bands is None else part[list(bands)]


class CutRaster(Raster):
    """A view of a region of another raster, or of some of its bands."""

    def __init__(self, whole: Raster, region: Region, bands: Sequence[int] | None = None) -> None:
        self.size = region.size
        self.count = whole.count if bands is None else len(bands)
        self.nodata = whole.nodata
        self.max_pixels = whole.max_pixels
        self.geo_tags = whole.geo_tags if region == whole.extent else ()
        self._whole = whole
        self._corner = region[:2]
        self._bands = bands

    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        if self._bands is not None:
            bands = self._bands if bands is None else [self._bands[band] for band in bands]
        return self._whole.read(region.moved(*self._corner), bands)


class MappedRaster(Raster):
    """Wraps another raster, and applies a function to each region that is read."""

    def __init__(self, inner: Raster, count: int, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.size = inner.size
        self.count = count
        self.memory = inner.memory
        self.max_pixels = inner.max_pixels
        self._inner = inner
        self._function = function

    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        planes = self._function(self._inner.read(region))
        return planes if bands is None else planes[list(bands)]


def check_values(size: tuple[int, int], count: int, max_pixels: int, is_a_part: bool = False) -> None:
    """Raises ImageError if one decode would exceed `max_pixels`. A pixel counts once for every four bands."""
    width, height = size
    if width * height * -(-count // 4) > max_pixels:
        pixels = f"{width} x {height} pixels" + (f" of {count} bands" if count > 4 else "")
        if is_a_part:
            cause = f"the part of it that is needed has {pixels}, which exceed the limit of {max_pixels:,}"
            raise ImageError(f"{cause} (crop before you resize, take its tiles, or raise --max-pixels)")
        raise ImageError(f"its {pixels} exceed the limit of {max_pixels:,} (raise --max-pixels)")


def as_planes(pixels: np.ndarray) -> np.ndarray:
    """Converts height x width, or height x width x bands, to bands x height x width in native byte order."""
    pixels = pixels.astype(np.uint8 if pixels.dtype == bool else pixels.dtype.newbyteorder("="), copy=False)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def turned_upright(planes: np.ndarray, orientation: int) -> np.ndarray:
    planes = planes.swapaxes(1, 2) if swaps_sides(orientation) else planes
    across, down = (-1 if is_mirrored else 1 for is_mirrored in MIRRORED[orientation])
    return planes[:, ::down, ::across]


def known_values(plane: np.ndarray, nodata: float | None) -> np.ndarray:
    """Returns a plane's values as a flat array, without the pixels that have no data."""
    values = plane.ravel()
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    return values if nodata is None else values[~is_marked(values, nodata)]


def is_marked(values: np.ndarray, nodata: float) -> np.ndarray:
    """Which values equal `nodata`. A file declares it as text, so it is first rounded to a float array's precision."""
    with np.errstate(over="ignore"):
        return values == (values.dtype.type(nodata) if values.dtype.kind == "f" else nodata)
