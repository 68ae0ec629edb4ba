"""Reads byte ranges of local files, from any thread or forked process, within the limit on descriptors."""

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
_LEAST_KEPT, _MOST_KEPT = 4, 1024  # open files in a list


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
    """Closes when the last reader lets go of it."""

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
        self.paths = list(paths)
        self._versions = list(versions or map(_version, paths))
        self._kept: dict[int, _OpenFile] = {}
        self._descriptors = np.full(len(paths), -1, np.int64)  # of those

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.paths, self._versions)

    def with_last(self, path: str) -> "Files":
        """With another path for the last file, which is the same."""
        return Files([*self.paths[:-1], path], self._versions)

    def changed(self, numbers: np.ndarray) -> list[str]:
        """Those that are no longer the files that were there at the start. Ask after reading them."""
        files = ((number, self._open(number)) for number in set(numbers.tolist()))
        return [self.paths[n] for n, file in files if _version(file.descriptor) != self._versions[n]]

    def check_unchanged(self, numbers: np.ndarray) -> None:
        if changed := self.changed(numbers):
            raise LostFileError(f"{changed[0]}: it has changed since it was opened. Open it again.")

    def read(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as bytes."""
        return [self._read(*place) for place in zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True)]

    def read_together(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as a view of one buffer, letting go of the interpreter lock once instead of once a range."""
        from imgpack.kernels.syscalls import read_ranges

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
            self._call(advise_ranges, numbers, offsets, sizes)

    def _open(self, number: int) -> _OpenFile:
        """It stays open if the process has used under a third of its descriptors, which are handed out lowest first."""
        if file := self._kept.get(number):
            return file
        file, (limit, _) = _OpenFile(self.paths[number]), resource.getrlimit(resource.RLIMIT_NOFILE)
        has_room = len(self._kept) < _MOST_KEPT and not 3 * file.descriptor >= limit > 0
        if has_room or len(self._kept) < _LEAST_KEPT:
            file = self._kept.setdefault(number, file)  # another thread may have been first
            self._descriptors[number] = file.descriptor
        return file

    @functools.cached_property
    def _joined_paths(self) -> tuple[np.ndarray, np.ndarray]:
        names = [os.fsencode(path) + b"\0" for path in self.paths]
        return np.frombuffer(b"".join(names), np.uint8), np.cumsum([0, *map(len, names)])

    def _call(self, kernel: Any, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, *more: Any) -> Any:
        from imgpack.kernels.syscalls import FileTable

        closed = self._descriptors[numbers] < 0  # which also checks the numbers, as the kernel does not
        for number in numbers[closed & (sizes > 0)].tolist():
            if self._open(number) is not self._kept.get(number):
                break  # no more will stay open, so the kernel opens the rest
        table = FileTable(self._descriptors, *self._joined_paths)
        return kernel(table, *np.array([numbers, offsets, sizes], np.int64), *more)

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
