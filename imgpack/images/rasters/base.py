"""What all rasters have, and those that are made of arrays or of other rasters."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack.errors import ImageError
from imgpack.images.orientation import MIRRORED, swaps_sides

LARGE = 2048 * 2048  # pixels. From here on, 8-bit pictures and masks are read in parts where their files allow it
_BLOCK_VALUES = 16 << 20
_BLOCK_STEP = 256  # pixels, which suits most tiles
_GLIMPSE, _GLIMPSES = 512, 4  # a glimpse's side, and how many there are across and down


class Region(NamedTuple):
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
        return Region(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))


class Raster(ABC):
    """An upright picture. Making one reads only its header, and it is safe across threads."""

    size: tuple[int, int]  # width and height
    count: int  # of its bands
    nodata: float | None = None  # the value that its file marks as missing
    palette: np.ndarray | None = None  # N x 3, if its values are places in one
    geo_tags: Sequence[Any] = ()  # that place it on the Earth, as tifffile writes them
    is_lossy = False  # and so would grow a lot if it were stored without loss
    memory = 0  # about the bytes that it may come to hold
    max_pixels = 2**60  # in one read

    @abstractmethod
    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        """Bands x height x width, in the file's type. It may be a view of what the raster holds. Raises ImageError."""

    @property
    def extent(self) -> Region:
        return Region(0, 0, *self.size)

    @property
    def is_large(self) -> bool:
        return self.size[0] * self.size[1] >= LARGE

    def whole(self) -> np.ndarray:
        return self.read(self.extent)

    def blocks(self) -> Iterator[Region]:
        """They cover it, and each takes little memory."""
        width, height = self.size
        pixels = min(_BLOCK_VALUES, self.max_pixels // 2) // self.count  # a read touches more than it gives
        if width * height <= pixels:
            yield self.extent
            return
        across = min(max(pixels // _BLOCK_STEP**2, 1) * _BLOCK_STEP, width)
        down = max(pixels // (across * _BLOCK_STEP), 1) * _BLOCK_STEP
        for top in range(0, height, down):
            for left in range(0, width, across):
                yield Region(left, top, left + across, top + down).within(self.extent)

    def glimpses(self) -> np.ndarray:
        """Some squares from all over it, one below the other."""
        width, height = (min(side, _GLIMPSE) for side in self.size)
        lefts = np.linspace(0, self.size[0] - width, _GLIMPSES).astype(int).tolist()
        tops = np.linspace(0, self.size[1] - height, _GLIMPSES).astype(int).tolist()
        return np.hstack([self.read(Region(0, 0, width, height).moved(x, y)) for y in tops for x in lefts])


class WholeRaster(Raster):
    """It is decoded all at once, when it is first read."""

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
    """A region of another, or some of its bands."""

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
    """Another, with a function applied to each part that is read."""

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
    """Of what is decoded at once. A pixel counts once for every four bands."""
    width, height = size
    if width * height * -(-count // 4) > max_pixels:
        pixels = f"{width} x {height} pixels" + (f" of {count} bands" if count > 4 else "")
        if is_a_part:
            cause = f"the part of it that is needed has {pixels}, which exceed the limit of {max_pixels:,}"
            raise ImageError(f"{cause} (crop before you resize, take its tiles, or raise --max-pixels)")
        raise ImageError(f"its {pixels} exceed the limit of {max_pixels:,} (raise --max-pixels)")


def as_planes(pixels: np.ndarray) -> np.ndarray:
    """From height x width, with any bands last."""
    pixels = pixels.astype(np.uint8 if pixels.dtype == bool else pixels.dtype.newbyteorder("="), copy=False)
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def turned_upright(planes: np.ndarray, orientation: int) -> np.ndarray:
    planes = planes.swapaxes(1, 2) if swaps_sides(orientation) else planes
    across, down = (-1 if is_mirrored else 1 for is_mirrored in MIRRORED[orientation])
    return planes[:, ::down, ::across]


def known_values(plane: np.ndarray, nodata: float | None) -> np.ndarray:
    """In a row, without those that mean no data."""
    values = plane.ravel()
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    return values if nodata is None else values[~is_marked(values, nodata)]


def is_marked(values: np.ndarray, nodata: float) -> np.ndarray:
    """A file gives the value as text, which a float32 only comes near."""
    with np.errstate(over="ignore"):
        return values == (values.dtype.type(nodata) if values.dtype.kind == "f" else nodata)
