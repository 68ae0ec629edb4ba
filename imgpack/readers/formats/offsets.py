"""The container that MDS and LitData share: a count, a table of offsets, and the samples end to end."""

import contextlib
import io
import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import Span

_CODECS = {"zstd": "zstd", "br": "brotli", "gz": "gzip", "bz2": "bz2"}  # pyarrow's names, by extension
_STEP = 1 << 22  # bytes inflated at a time, so that a false length allocates nothing
_MOST_SNAPPY_GAIN = 22  # three bytes can stand for 64
_FALSE_LENGTH = "it is truncated, or a length in it is false"


class Extent(NamedTuple):
    """Some bytes of a file, which are not read until they are needed; or some of those that were inflated from it."""

    within: DataFile | bytes
    offset: int
    size: int

    @classmethod
    def of(cls, whole: DataFile | bytes) -> "Extent":
        return cls(whole, 0, len(whole))

    def read(self) -> bytes:
        return self.within[self.offset : self.offset + self.size]

    def head(self, most: int) -> bytes:
        return self.part(0, min(most, self.size)).read()

    def part(self, start: int, size: int) -> "Extent":
        if not 0 <= size <= self.size - start:
            raise ValueError(_FALSE_LENGTH)
        return Extent(self.within, self.offset + start, size)

    def after(self, start: int) -> "Extent":
        return self.part(start, self.size - start)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        """Unpacks the first bytes by a `struct` format."""
        return struct.unpack(layout, self.part(0, struct.calcsize(layout)).read())

    def as_image(self) -> Span | bytes:
        return self.read() if isinstance(self.within, bytes) else Span(self.offset, self.size)


class Walk:
    """Reads a file's content from front to back. `compression` is the extension of any whole-file compression."""

    def __init__(self, whole: DataFile | bytes, compression: str | None = None) -> None:
        self._rest = Extent.of(whole)
        self._stream = None
        if compression == "snappy":
            self._rest = Extent.of(_from_snappy(whole[:]))
        elif compression:
            stored = io.BytesIO(whole) if isinstance(whole, bytes) else whole.stream()
            self._stream = pa.CompressedInputStream(stored, _CODECS[compression])

    def take(self, size: int) -> Extent:
        if self._stream is not None:
            return Extent.of(self._inflate(size)).part(0, size)
        taken = self._rest.part(0, size)
        self._rest = self._rest.after(size)
        return taken

    def offsets(self) -> tuple[int, ...]:
        """Where each sample starts, and where the last ends. It reads the file's start."""
        (count,) = self.take(4).unpack("<I")
        return self.take(4 * (count + 1)).unpack(f"<{count + 1}I")

    def samples(self, offsets: tuple[int, ...]) -> Iterator[Extent]:
        for start, end in itertools.pairwise(offsets):
            yield self.take(end - start)
        if self._stream is not None:
            self._inflate(1)  # a checksum comes last

    def _inflate(self, size: int) -> bytes:
        assert self._stream is not None
        pieces = []
        with _decompressing():
            while size > 0 and (piece := self._stream.read(min(size, _STEP))):
                pieces.append(piece)
                size -= len(piece)
        return b"".join(pieces)


@contextlib.contextmanager
def _decompressing() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it cannot be decompressed ({error})") from error


def from_zstd(data: bytes) -> bytes:
    with _decompressing():
        return pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()


def _from_snappy(data: bytes) -> bytes:
    """Snappy's raw form, which starts with the content's size as a varint."""
    size = 0
    for place, byte in enumerate(data[:5]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    if size > _MOST_SNAPPY_GAIN * len(data):
        raise ValueError(_FALSE_LENGTH)
    with _decompressing():
        return pa.decompress(data, size, "snappy", asbytes=True)


def split_up(sample: Extent, sizes: list[int | None]) -> Iterator[Extent]:
    """Yields a sample's values. The sample starts with a u32 for each size that is None."""
    count = sizes.count(None)
    stated = iter(sample.unpack(f"<{count}I"))
    start = 4 * count
    for fixed in sizes:
        size = next(stated) if fixed is None else fixed
        yield sample.part(start, size)
        start += size
    if start != sample.size:
        raise ValueError("a sample's values do not add up to its size")
