"""Reads byte ranges of one sample's file, so that a large image need not be read whole."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from imgpack.storage.cache import Cache
from imgpack.storage.checked import BLOCK, are_sound, blocks_around, running_checksums
from imgpack.storage.files import Files

_PIECE = 512 * BLOCK
Part = tuple[int, int]  # the start and stop of a byte range


class FileParts(ABC):
    """One sample's file, from which any byte ranges can be read."""

    size: int
    memory = 0  # how many bytes this object keeps in memory
    seek_record: bytes | memoryview = b""  # empty unless the file is a JPEG that has a seek record

    @abstractmethod
    def read(self, parts: Sequence[Part]) -> list[Any]:
        """Returns the bytes of each range. The ranges must lie within the file."""

    def head(self, size: int) -> bytes:
        return bytes(self.read([(0, min(size, self.size))])[0])

    def whole(self) -> bytes | memoryview:
        return self.read([(0, self.size)])[0]

    def stream(self) -> IO[bytes]:
        """Returns a file object, for libraries that need one."""
        return io.BufferedReader(_PartStream(self), BLOCK)


class HeldFile(FileParts):
    """A file that is already in memory."""

    def __init__(self, data: bytes | memoryview, seek_record: bytes | memoryview = b"") -> None:
        self._data = data
        self.size = self.memory = len(data)
        self.seek_record = seek_record

    def read(self, parts: Sequence[Part]) -> list[Any]:
        view = memoryview(self._data)
        return [view[start:stop] for start, stop in parts]

    def whole(self) -> bytes | memoryview:
        return self._data


class FilePlace(NamedTuple):
    """The location of a file's unchanged bytes, either inside a shard or as a file of its own."""

    files: Files
    number: int
    offset: int
    size: int

    def read(self, parts: Sequence[Part]) -> list[Any]:
        starts, stops = np.array(parts, np.int64).reshape(-1, 2).T
        return self.files.read(np.full(len(starts), self.number), self.offset + starts, stops - starts)

    def running_checksums(self) -> np.ndarray:
        starts = range(0, self.size, _PIECE)
        return running_checksums(self.read([(start, min(start + _PIECE, self.size))])[0] for start in starts)


class StoredFile(FileParts):
    """A file on disk or at a URL. Each range is fetched and checked when it is read."""

    def __init__(
        self,
        place: FilePlace,
        running: np.ndarray | None,
        cache: tuple[Cache, str] | None,
        damage: Callable[[], Exception],
    ) -> None:
        """`running` holds the file's running CRCs, or is None if reads are not checked against a checksum.

        `cache` pairs the cache with the file's name in it. `damage` makes the error for a failed checksum.
        """
        self.size = place.size
        self._place = place
        self._running = running
        self._cache = cache
        self._damage = damage

    def read(self, parts: Sequence[Part]) -> list[Any]:
        if self._cache is None:
            return self._checked(parts)
        cache, name = self._cache
        names = [f"{name}-{start}-{stop}" for start, stop in parts]
        return cache.through(names, lambda missing: self._checked([parts[at] for at in missing]))

    def _checked(self, parts: Sequence[Part]) -> list[Any]:
        """Reads and checks the ranges. Consecutive ranges that touch or overlap are merged into one read."""
        runs: list[Part] = []
        run_of_part = []
        for start, stop in parts:
            first, last = (start, stop) if self._running is None else blocks_around(start, stop, self.size)
            if runs and runs[-1][0] <= first <= runs[-1][1]:
                runs[-1] = runs[-1][0], max(last, runs[-1][1])
            else:
                runs.append((first, last))
            run_of_part.append(len(runs) - 1)
        buffers = [memoryview(data) for data in self._place.read(runs)]
        if self._running is None:
            self._place.files.check_unchanged(np.array([self._place.number]))
        elif not all(are_sound(data, first, self._running) for data, (first, _) in zip(buffers, runs, strict=True)):
            raise self._damage()
        results = []
        for run, (start, stop) in zip(run_of_part, parts, strict=True):
            run_start = runs[run][0]
            results.append(buffers[run][start - run_start : stop - run_start])
        return results


class _PartStream(io.RawIOBase):
    """Presents `FileParts` as a seekable binary stream."""

    def __init__(self, file: FileParts) -> None:
        self._file = file
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        size = max(min(len(buffer), self._file.size - self._at), 0)
        if size:
            (buffer[:size],) = self._file.read([(self._at, self._at + size)])
        self._at += size
        return size
