"""One sample's file, of which any parts can be read."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from imgpack.storage.cache import Cache
from imgpack.storage.checked import BLOCK, are_sound, blocks_around, running_checksums
from imgpack.storage.files import Files

_PIECE = 512 * BLOCK
Part = tuple[int, int]  # its first byte, and the one after its last


class FileParts(ABC):
    size: int
    memory = 0  # the bytes that it holds
    seek_record: bytes | memoryview = b""  # if it is a JPEG that has one

    @abstractmethod
    def read(self, parts: Sequence[Part]) -> list[Any]:
        """The bytes of each. They all lie within the file."""

    def head(self, size: int) -> bytes:
        return bytes(self.read([(0, min(size, self.size))])[0])

    def whole(self) -> bytes | memoryview:
        return self.read([(0, self.size)])[0]

    def stream(self) -> IO[bytes]:
        """For a library that wants a file."""
        return io.BufferedReader(_PartStream(self), BLOCK)


class HeldFile(FileParts):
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
    """Where a file lies verbatim: in a shard, or by itself."""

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
    def __init__(
        self,
        place: FilePlace,
        running: np.ndarray | None,
        cache: tuple[Cache, str] | None,
        damage: Callable[[], Exception],
    ) -> None:
        """`running` has its running checksums, if it has any. `cache` comes with the file's name there."""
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
        """Parts that follow each other are read and checked as one."""
        runs: list[Part] = []
        owners = []
        for start, stop in parts:
            first, last = (start, stop) if self._running is None else blocks_around(start, stop, self.size)
            if runs and runs[-1][0] <= first <= runs[-1][1]:
                runs[-1] = runs[-1][0], max(last, runs[-1][1])
            else:
                runs.append((first, last))
            owners.append(len(runs) - 1)
        found = [memoryview(data) for data in self._place.read(runs)]
        if self._running is None:
            self._place.files.check_unchanged(np.array([self._place.number]))
        elif not all(are_sound(data, first, self._running) for data, (first, _) in zip(found, runs, strict=True)):
            raise self._damage()
        return [
            found[at][start - runs[at][0] :][: stop - start] for at, (start, stop) in zip(owners, parts, strict=True)
        ]


class _PartStream(io.RawIOBase):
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
