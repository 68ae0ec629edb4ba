"""Reads byte ranges of local files, from any thread or forked process, with few descriptors open."""

import functools
import itertools
import mmap
import os
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack.errors import DamagedError, explained


class Adjoining(list[Any]):
    """Views that lie end to end in `buffer`, so that a kernel can take them all with no copy."""

    def __init__(self, buffer: memoryview, ends: list[int]) -> None:
        super().__init__([buffer[start:end] for start, end in zip([0, *ends], ends, strict=False)])
        self.buffer = buffer


class _OpenFile:
    """Closes when the last reader lets go of it, so eviction never pulls a descriptor from under a read."""

    descriptor = -1

    def __init__(self, path: str) -> None:
        with explained(path, "Restore the file, or check its permissions.", DamagedError):
            self.descriptor = os.open(path, os.O_RDONLY)

    @functools.cached_property
    def mapping(self) -> memoryview:
        return memoryview(mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ))

    def __del__(self, close: Any = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)


class Files:
    """A numbered list of files. Ranges are given as three arrays: file numbers, offsets and sizes."""

    is_remote = False

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths = list(paths)
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most_open = min(max(limit // 16, 4), 1024)  # a small share, since a program may have many datasets open
        self._open = functools.lru_cache(self._most_open)(lambda number: _OpenFile(paths[number]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.paths,)

    def read(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as bytes."""
        return [self._read(*place) for place in zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True)]

    def read_together(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as a view of one buffer, letting go of the interpreter lock once instead of once a range."""
        from imgpack.kernels.syscalls import read_ranges

        if len(self.paths) > self._most_open:
            return self.read(numbers, offsets, sizes)
        ends = list(itertools.accumulate(sizes.tolist()))
        buffer = np.empty(ends[-1] if ends else 0, np.uint8)
        if not self._call(read_ranges, numbers, offsets, sizes, buffer):
            return self.read(numbers, offsets, sizes)  # which finds the cause
        return Adjoining(buffer.data.toreadonly(), ends)

    def view(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as a view of the mapped file, with no copy."""
        if len(self.paths) > self._most_open:
            return self.read(numbers, offsets, sizes)
        for number in set(numbers.tolist()):  # touching a mapping past its file's end would be a SIGBUS
            if os.fstat(self._open(number).descriptor).st_size < (offsets + sizes)[numbers == number].max():
                return self.read(numbers, offsets, sizes)
        places = zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True)
        return [self._open(number).mapping[offset : offset + size] for number, offset, size in places]

    def read_ahead(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
        """Have the system start fetching these ranges into its page cache."""
        if not hasattr(os, "posix_fadvise"):
            return
        from imgpack.kernels.syscalls import advise_ranges

        if len(self.paths) <= self._most_open:
            self._call(advise_ranges, numbers, offsets, sizes)
            return
        for number, offset, size in zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True):
            file = self._open(number)
            os.posix_fadvise(file.descriptor, offset, max(size, 1), os.POSIX_FADV_WILLNEED)

    def _call(self, kernel: Any, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, *more: Any) -> Any:
        listed = numbers.tolist()
        files = {number: self._open(number) for number in set(listed)}  # held open until the kernel returns
        return kernel(*np.array([[files[number].descriptor for number in listed], offsets, sizes], np.int64), *more)

    def _read(self, number: int, offset: int, size: int) -> bytes:
        file = self._open(number)
        try:
            data = os.pread(file.descriptor, size, offset)
            while len(data) < size and (more := os.pread(file.descriptor, size - len(data), offset + len(data))):
                data += more
        except OSError as error:
            raise DamagedError(f"{self.paths[number]}: {error.strerror} at byte {offset}. Check the disk.") from error
        if len(data) < size:
            raise DamagedError(f"{self.paths[number]}: truncated before byte {offset + size}. Restore the file.")
        return data


class Stamp(NamedTuple):
    """What changes when a file does. Times are in nanoseconds."""

    size: int
    modified: int
    changed: int
    identity: tuple[int, int]  # device and inode


def file_stamp(file: str | int) -> Stamp | None:
    """From a path or a descriptor. None if there is no such file; reading it will say why."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, (status.st_dev, status.st_ino))


def file_checksum(path: str | Path) -> int:
    """The CRC32C of a whole file."""
    checksum, buffer = 0, memoryview(bytearray(1 << 20))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            checksum = crc32c(buffer[:size], checksum)
    return checksum
