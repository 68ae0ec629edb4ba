"""Converts blobs as they are read: masks get other values, and outlines are dropped or replaced.

The conversion is applied to the bytes, so the loader, packing, joining and checksums need not know about it.
"""

import dataclasses
from abc import abstractmethod

import msgspec
import numpy as np

from imgpack.dataset.source import Source, bare_index
from imgpack.dataset.store import Blobs, FieldStore, unfit
from imgpack.errors import DamagedError, ImageError
from imgpack.fields import OBJECTS, OUTLINES, Mask
from imgpack.fields.mask_changes import MaskChange, changed
from imgpack.images import Buffer, extension
from imgpack.images.numbers import Numbers, read_numbers, write_plain_numbers
from imgpack.images.rasters import MappedRaster, Opener, Raster, WholeRaster, as_tiff, large_numbers
from imgpack.kernels.ragged import Ragged
from imgpack.storage.parts import FileParts, HeldFile


class ConvertedBlobs(Source):
    """A source that converts another source's blobs as they are read.

    It has the same rows as the images' source. Its index gives each blob's size before the conversion.
    """

    def __init__(self, field: str, before: Blobs) -> None:
        source = before.source
        index = source.index.select(["key", "size"])
        if before.chosen is not None:
            index = index.take(before.chosen)
        super().__init__(source.path, source.format, bare_index(index["key"], {"size": index["size"]}), [])
        self.field = field
        self.before = before
        self.is_remote = source.is_remote

    @property
    def roots(self) -> list[str]:
        return self.before.source.roots

    def read_ahead(self, rows: np.ndarray) -> None:
        self.before.source.read_ahead(self.before.rows(rows))

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        return self._all_converted(self.before.source.encoded(self.before.rows(rows)), rows, for_the_loader=False)

    def read_chunk(self, rows: np.ndarray, as_files: bool = False) -> Ragged:
        chunk = self.before.source.read_chunk(self.before.rows(rows), as_files=True)
        files = [bytes(chunk.item(at)) for at in range(len(rows))]
        return Ragged.of(self._all_converted(files, rows, for_the_loader=True))

    def _all_converted(self, files: list[bytes], rows: np.ndarray, for_the_loader: bool) -> list[Buffer]:
        items: list[Buffer] = []
        for row, data in zip(rows.tolist(), files, strict=True):
            try:
                items.append(self._converted(data, row, for_the_loader))
            except ImageError as error:
                raise DamagedError(str(unfit(self.keys(np.array([row]))[0], self.field, error))) from error
        return items

    @abstractmethod
    def _converted(self, data: bytes, row: int, for_the_loader: bool) -> bytes: ...


def unconverted(blobs: Blobs) -> Blobs:
    return unconverted(blobs.source.before) if isinstance(blobs.source, ConvertedBlobs) else blobs


@dataclasses.dataclass(frozen=True)
class MaskConversion:
    """Says how to get a mask's values from its files, and which changes to apply to those values."""

    mask: Mask  # describes the files, before any change
    max_pixels: int
    channel: str | None = None
    changes: tuple[MaskChange, ...] = ()


class ConvertedMasks(ConvertedBlobs):
    """Masks whose values are changed by a `MaskConversion`."""

    def __init__(self, before: Blobs, conversion: MaskConversion) -> None:
        super().__init__(conversion.mask.name, before)
        self.conversion = conversion

    def in_parts(self, rows: np.ndarray, is_large: bool = False) -> np.ndarray:
        return np.full(len(rows), is_large) | self.before.source.in_parts(self.before.rows(rows))

    def new_raster(self, row: int, opener: Opener, max_pixels: int) -> Raster:
        """Returns a raster of the mask's converted values. `opener` is not used."""
        file = self.before.source.file(int(self.before.rows(np.array([row]))[0]))
        if raster := self._by_parts(file):
            return raster
        return WholeRaster.of(self._values(read_numbers(file.whole(), max_pixels))[None])

    def _by_parts(self, file: FileParts) -> Raster | None:
        large = large_numbers(file, self.conversion.max_pixels)
        if large is None:
            return None
        return MappedRaster(large, 1, lambda planes: self._values(Numbers(planes[0], large.palette))[None])

    def _values(self, stored: Numbers) -> np.ndarray:
        conversion = self.conversion
        values = conversion.mask.numbers_in(stored.in_channel(conversion.channel))
        return changed(values, conversion.changes) if conversion.changes else values

    def _converted(self, data: bytes, row: int, for_the_loader: bool) -> bytes:
        if extension(data) == "tiff" and (raster := self._by_parts(HeldFile(data))):
            widest = np.result_type(*{raster.read(block).dtype for block in raster.blocks()})
            return as_tiff(MappedRaster(raster, 1, lambda planes: planes.astype(widest)), "zlib")
        stored = read_numbers(data, self.conversion.max_pixels)
        values = self._values(stored)
        if values.dtype == stored.likeliest.dtype and np.array_equal(values, stored.likeliest):
            return data
        return write_plain_numbers(values, compress=not for_the_loader)


def with_mask_converted(
    store: FieldStore, mask: Mask, max_pixels: int, change: MaskChange | None = None, channel: str | None = None
) -> FieldStore:
    """Adds a conversion to a mask. Consecutive conversions are merged, so that each file is decoded only once."""
    before = store.blobs[mask.name]
    conversion = MaskConversion(mask, max_pixels, channel)
    if isinstance(before.source, ConvertedMasks):
        conversion = before.source.conversion
        before = before.source.before
    if change:
        conversion = dataclasses.replace(conversion, changes=(*conversion.changes, change))
    blobs = {**store.blobs, mask.name: Blobs(ConvertedMasks(before, conversion))}
    return dataclasses.replace(store.with_field(Mask(mask.name, mask.classes)), blobs=blobs)


class ReplacedBlobs(ConvertedBlobs):
    """Blobs in which the rows in `by_row` have new content."""

    def __init__(self, field: str, before: Blobs, by_row: dict[int, bytes]) -> None:
        super().__init__(field, before)
        self._by_row = by_row

    def _converted(self, data: bytes, row: int, for_the_loader: bool) -> bytes:
        return self._by_row.get(row, data)


class KeptOutlines(ConvertedBlobs):
    """Outlines without those of the objects that were dropped."""

    def __init__(self, before: Blobs, counts: np.ndarray, is_kept: np.ndarray) -> None:
        """`counts` has the number of objects in each row, and `is_kept` an entry for each object."""
        super().__init__(OUTLINES, before)
        self._starts = np.concatenate([[0], counts.cumsum()])
        self._is_kept = is_kept

    def _converted(self, data: bytes, row: int, for_the_loader: bool) -> bytes:
        is_kept = self._is_kept[self._starts[row] : self._starts[row + 1]]
        if is_kept.all():
            return data
        try:
            outlines = msgspec.json.decode(data, type=list[msgspec.Raw])
            return msgspec.json.encode([outline for outline, kept in zip(outlines, is_kept, strict=True) if kept])
        except (msgspec.MsgspecError, ValueError) as error:
            raise ImageError("it is not a list with an outline for each object") from error


def with_objects_kept(store: FieldStore, is_kept: np.ndarray) -> FieldStore:
    """Drops objects and their outlines. `is_kept` has a flag for each object of the whole source."""
    assert store.objects
    row_count = len(store.values[OBJECTS])
    old = store.objects.rows_in(store.values[OBJECTS])
    new = old[is_kept]
    counts = np.bincount(new.owners, minlength=row_count)
    values = {**store.values, OBJECTS: store.objects.column_of(new.columns, counts)}
    blobs = dict(store.blobs)
    if OUTLINES in blobs:
        old_counts = np.bincount(old.owners, minlength=row_count)
        blobs[OUTLINES] = Blobs(KeptOutlines(blobs[OUTLINES], old_counts, is_kept))
    return dataclasses.replace(store, values=values, blobs=blobs)
