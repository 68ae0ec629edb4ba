"""Reads byte ranges of local files, from any thread or forked process, with few descriptors open."""

import contextlib
import errno
import functools
import itertools
import os
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack.errors import DamagedError, ImgpackError, LostFileError, StorageError

_OF_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def read_failure(path: str, error: OSError, kind: type[DamagedError] = DamagedError) -> ImgpackError:
    """A `kind` if this one file is at fault. A mount that is gone, or has locked us out, takes its folder too."""
    with contextlib.suppress(OSError), os.scandir(os.path.dirname(path) or ".") as neighbours:
        if error.errno in _OF_ONE_FILE and next(neighbours, None):
            return kind(f"{path}: {error.strerror}. Restore the file or its permissions.")
    remedy = "This is no fault of the data: check the disk, the mount and `ulimit -n`, then try again."
    return StorageError(f"{path}: {error.strerror}. {remedy}")


class Adjoining(list[Any]):
    """Views that lie end to end in `buffer`, so that a kernel can take them all with no copy."""

    def __init__(self, buffer: memoryview, ends: list[int]) -> None:
        super().__init__([buffer[start:end] for start, end in zip([0, *ends], ends, strict=False)])
        self.buffer = buffer


class _OpenFile:
    """Closes when the last reader lets go of it, so eviction never pulls a descriptor from under a read."""

    descriptor = -1

    def __init__(self, path: str) -> None:
        try:
            self.descriptor = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise read_failure(path, error, LostFileError) from error

    def __del__(self, close: Any = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)


class Files:
    """A numbered list of files. Ranges are given as three arrays: file numbers, offsets and sizes.

    None is mapped into memory, where one that is copied over would change under a reader, or kill it with SIGBUS.
    """

    is_remote = False

    def __init__(self, paths: Sequence[str], versions: Sequence[tuple[int, int] | None] = ()) -> None:
        self.paths = paths = list(paths)
        self._versions = list(versions or map(_version, paths))
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most_open = min(max(limit // 16, 4), 1024)  # a small share, since a program may have many datasets open
        self._open = functools.lru_cache(self._most_open)(lambda number: _OpenFile(paths[number]))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.paths, self._versions)

    def with_last(self, path: str) -> "Files":
        """With another path for the last file, which is the same."""
        return Files([*self.paths[:-1], path], self._versions)

    def changed(self, numbers: np.ndarray) -> list[str]:
        """Those that are no longer the files that were there at the start. Ask after reading them."""
        files = {number: self._open(number) for number in set(numbers.tolist())}
        return [self.paths[n] for n, file in files.items() if _version(file.descriptor) != self._versions[n]]

    def check_unchanged(self, numbers: np.ndarray) -> None:
        if changed := self.changed(numbers):
            raise LostFileError(f"{changed[0]}: it has changed since it was opened. Open it again.")

    def read(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as bytes."""
        return [self._read(*place) for place in zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True)]

    def read_together(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as a view of one buffer, letting go of the interpreter lock once instead of once a range."""
        from imgpack.kernels.syscalls import read_ranges

        if not self._can_hold(numbers):
            return self.read(numbers, offsets, sizes)
        ends = list(itertools.accumulate(sizes.tolist()))
        buffer = np.empty(ends[-1] if ends else 0, np.uint8)
        if not self._call(read_ranges, numbers, offsets, sizes, buffer):
            return self.read(numbers, offsets, sizes)  # which finds the cause
        return Adjoining(buffer.data.toreadonly(), ends)

    def read_ahead(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
        """Have the system start fetching these ranges into its page cache."""
        if not hasattr(os, "posix_fadvise"):
            return
        from imgpack.kernels.syscalls import advise_ranges

        with contextlib.suppress(ImgpackError):  # reading the file will say what is wrong, and for which samples
            if self._can_hold(numbers):
                self._call(advise_ranges, numbers, offsets, sizes)
                return
            for number, offset, size in zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True):
                file = self._open(number)
                os.posix_fadvise(file.descriptor, offset, max(size, 1), os.POSIX_FADV_WILLNEED)

    def _can_hold(self, numbers: np.ndarray) -> bool:
        return len(self.paths) <= self._most_open or len(set(numbers.tolist())) <= self._most_open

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
            raise read_failure(self.paths[number], error, LostFileError) from error
        if len(data) < size:
            raise LostFileError(f"{self.paths[number]}: truncated before byte {offset + size}. Restore the file.")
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


def _version(file: str | int) -> tuple[int, int] | None:
    """The part of a stamp that every machine sees alike, and that a change of owner or of name leaves."""
    stamp = file_stamp(file)
    return (stamp.size, stamp.modified) if stamp else None


def file_checksum(path: str | Path) -> int:
    """The CRC32C of a whole file."""
    checksum, buffer = 0, memoryview(bytearray(1 << 20))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            checksum = crc32c(buffer[:size], checksum)
    return checksum
