"""The sources behind a dataset of tiles. Each cuts its images or blobs out of another source's when they are read."""

from abc import abstractmethod

import msgspec
import numpy as np
import pyarrow as pa

from imgpack.dataset.source import Source, bare_index
from imgpack.dataset.store import Blobs, unfit
from imgpack.dataset.view import View, unreadable
from imgpack.errors import DamagedError, ImageError
from imgpack.fields import Mask, Move, Outlines, Routes, stretches
from imgpack.images import UPRIGHT, Buffer, Decoder
from imgpack.images.numbers import write_plain_numbers
from imgpack.images.rasters import (
    CutRaster,
    Opener,
    Raster,
    Region,
    as_tiff,
    frame_of_file,
    native_raster,
    rgb_raster,
)
from imgpack.kernels.ragged import Ragged

_BYTES_PER_VALUE = 2  # an estimate, used only to size tasks and shards


def cutting(regions: np.ndarray, sizes: np.ndarray) -> Routes:
    """Returns the routes that crop images of these sizes to these regions."""
    rows = np.arange(len(regions))
    return Routes.of(rows, rows, sizes, [Move(stretches(1, -regions[:, :2]), regions[:, 2:] - regions[:, :2])])


class _CutSource(Source):
    """A source in which each row is a region of a row of another source."""

    makes_files = True

    def __init__(self, whole: Source, rows: np.ndarray, regions: np.ndarray, index: pa.Table) -> None:
        """For each tile, `rows` gives its row in `whole`, and `regions` gives its region of that row's image."""
        super().__init__(whole.path, whole.format, index, [])
        self.is_remote = whole.is_remote
        self._whole = whole
        self._rows = rows
        self._regions = regions

    @property
    def roots(self) -> list[str]:
        return self._whole.roots

    def where(self, row: int) -> str:
        return self._whole.where(self._rows[row])

    def disk_order(self, rows: np.ndarray) -> np.ndarray:
        return self._whole.disk_order(self._rows[rows])

    def _cut(self, raster: Raster, row: int) -> Raster:
        region = Region(*self._regions[row].tolist())
        if region.within(raster.extent) != region:
            raise ImageError("its picture is smaller than its header or the index says")
        return CutRaster(raster, region)

    def _key(self, row: int) -> str:
        return self.keys(np.array([row]))[0]


class TileSource(_CutSource):
    """The tiles of images or of paired images. A tile is raw RGB, or for native pixels a TIFF of all the bands."""

    def __init__(self, whole: Blobs, rows: np.ndarray, regions: np.ndarray, keys: pa.ChunkedArray, like: View) -> None:
        """The images are decoded with the bands and the pixel limit of the view `like`."""
        self.bands = like.bands
        self._max_pixels = like.max_pixels
        self.has_rgb_tiles = not like.bands
        widths, heights = (regions[:, 2:] - regions[:, :2]).T.copy()
        bytes_per_pixel = self.bands.stored * _BYTES_PER_VALUE if self.bands else 3
        columns = {
            "size": widths * heights * bytes_per_pixel,
            "width": widths,
            "height": heights,
            "orientation": np.full(len(rows), UPRIGHT),
            "decoder": np.full(len(rows), Decoder.PILLOW if self.bands else Decoder.RAW),
        }
        super().__init__(whole.source, whole.rows(rows), regions, bare_index(keys, columns))

    def in_parts(self, rows: np.ndarray, is_large: bool = False) -> np.ndarray:
        return np.full(len(rows), bool(self.bands))

    def new_raster(self, row: int, opener: Opener, max_pixels: int) -> Raster:
        if self.bands and opener is not native_raster:
            return super().new_raster(row, opener, max_pixels)
        image_opener = native_raster if self.bands else rgb_raster
        return self._cut(self._whole.raster(int(self._rows[row]), image_opener, max_pixels), row)

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        return list(map(self._file, rows.tolist()))

    def _file(self, row: int) -> bytes:
        try:
            raster = self.new_raster(row, native_raster, self._max_pixels)
            return as_tiff(raster, compression=None) if self.bands else raster.whole().transpose(1, 2, 0).tobytes()
        except ImageError as error:
            raise DamagedError(str(unreadable(self._key(row), error))) from error


class _TileBlobs(_CutSource):
    """The base class for a field's blobs that are cut to tiles."""

    def __init__(self, name: str, pictures: View, rows: np.ndarray, regions: np.ndarray, keys: pa.ChunkedArray) -> None:
        whole = pictures.fields.blobs[name]
        sizes = (regions[:, 2:] - regions[:, :2]).prod(axis=1) // 64  # an estimate; masks and outlines are compact
        super().__init__(whole.source, whole.rows(rows), regions, bare_index(keys, {"size": sizes}))
        self._name = name

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        return self._files(rows, for_the_loader=False)

    def read_chunk(self, rows: np.ndarray, as_files: bool = False) -> Ragged:
        return Ragged.of(self._files(rows, for_the_loader=True))

    def _files(self, rows: np.ndarray, for_the_loader: bool) -> list[Buffer]:
        files: list[Buffer] = []
        for row in rows.tolist():
            try:
                files.append(self._file(row, for_the_loader))
            except ImageError as error:
                raise DamagedError(str(unfit(self._key(row), self._name, error))) from error
        return files

    @abstractmethod
    def _file(self, row: int, for_the_loader: bool) -> bytes: ...


class TileMasks(_TileBlobs):
    """The tiles of a mask. They hold the mask's values, even if its files hold colours."""

    def __init__(
        self,
        mask: Mask,
        pictures: View,
        rows: np.ndarray,
        regions: np.ndarray,
        keys: pa.ChunkedArray,
        sizes: np.ndarray,
    ) -> None:
        """`sizes` has the size of each tile's whole image."""
        super().__init__(mask.name, pictures, rows, regions, keys)
        self._mask = mask
        self._images = Blobs(pictures.source, rows)
        self._sizes = sizes
        self._max_pixels = pictures.max_pixels

    def numbers(self, row: int) -> np.ndarray:
        raster = self._whole.raster(int(self._rows[row]), self._mask.raster, self._max_pixels)
        if list(raster.size) != self._sizes[row].tolist():
            image = self._images.source.file(int(self._images.rows(np.array([row]))[0]))
            raster = self._mask.upright(raster, frame_of_file(image, self._max_pixels))
        return self._cut(raster, row).whole()[0]

    def _file(self, row: int, for_the_loader: bool) -> bytes:
        return write_plain_numbers(np.ascontiguousarray(self.numbers(row)), compress=not for_the_loader)


class TileOutlines(_TileBlobs):
    """The outlines of each tile's objects, moved to the tile's coordinates."""

    def __init__(
        self,
        outlines: Outlines,
        pictures: View,
        rows: np.ndarray,
        regions: np.ndarray,
        keys: pa.ChunkedArray,
        sizes: np.ndarray,
        kept: tuple[np.ndarray, np.ndarray],
    ) -> None:
        """`kept` has two arrays: each object's tile, in ascending order, and its index among its image's objects."""
        super().__init__(outlines.name, pictures, rows, regions, keys)
        self._outlines = outlines
        self._sizes = sizes
        self._cells, self._places = kept

    def _file(self, row: int, for_the_loader: bool) -> bytes:
        start, stop = self._cells.searchsorted((row, row + 1))
        places = self._places[start:stop].tolist()
        if not places:
            return b"[]"
        cell = slice(row, row + 1)
        try:
            whole = msgspec.json.decode(self._whole.encoded(self._rows[cell])[0], type=list[msgspec.Raw])
            tile_outlines = msgspec.json.encode([whole[place] for place in places])
        except (msgspec.MsgspecError, IndexError) as error:
            raise ImageError("it is not a list with an outline for each object") from error
        return self._outlines.moved(tile_outlines, cutting(self._regions[cell], self._sizes[cell]))
