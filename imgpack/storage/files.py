"""Reads byte ranges of local files, from any thread or forked process, within the limit on descriptors."""

import contextlib
import errno
import os
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c

from imgpack.errors import DamagedError, ImgpackError, LostFileError, StorageError
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import FileTable, Paths, Ranges, fixed
from imgpack.storage.chunks import CAN_ADVISE, RowReader, if_sound, reading_kernels
from imgpack.storage.scratch import Scratch

_OF_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

# How many files of a list are kept open.
_LEAST_KEPT = 4
_MOST_KEPT = 1024

_PIECE_ROWS = 1 << 16


def read_failure(path: str, error: OSError, kind: type[DamagedError] = DamagedError) -> ImgpackError:
    """The error for a failed read: `kind` if only this file is at fault, and a StorageError otherwise.

    When a mount is gone, or has locked us out, the file's folder is empty or unreadable too.
    """
    with contextlib.suppress(OSError), os.scandir(os.path.dirname(path) or ".") as neighbours:
        if error.errno in _OF_ONE_FILE and next(neighbours, None):
            return kind(f"{path}: {error.strerror}. Restore the file or its permissions.")
    remedy = "This is no fault of the data: check the disk, the mount and `ulimit -n`, then try again."
    return StorageError(f"{path}: {error.strerror}. {remedy}")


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

    The files are not memory-mapped, since overwriting a mapped file changes it under a reader or causes a SIGBUS.
    """

    is_remote = False

    def __init__(self, paths: Sequence[str], versions: Sequence[tuple[int, int] | None] = ()) -> None:
        self.paths = list(paths)
        self._versions = list(versions or map(_version, paths))
        self._kept: dict[int, _OpenFile] = {}
        self._descriptors = np.full(len(paths), -1, np.int64)  # of the kept files; -1 for the others
        self._has_room = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.paths, self._versions)

    def with_last(self, path: str) -> "Files":
        """The same files, with another path for the last one."""
        return Files([*self.paths[:-1], path], self._versions)

    def changed(self, numbers: np.ndarray) -> list[str]:
        """The paths of those of these files that have changed since the list was made. Call it after reading them."""
        files = ((number, self._open(number)) for number in set(numbers.tolist()))
        return [self.paths[n] for n, file in files if _version(file.descriptor) != self._versions[n]]

    def check_unchanged(self, numbers: np.ndarray) -> None:
        if changed := self.changed(numbers):
            raise LostFileError(f"{changed[0]}: it has changed since it was opened. Open it again.")

    def read(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        """Each range as bytes."""
        return [self._read(*place) for place in zip(numbers.tolist(), offsets.tolist(), sizes.tolist(), strict=True)]

    def row_reader(self, ranges: Ranges, checks_versions: bool = False) -> RowReader:
        """With `checks_versions`, a read fails if its file's size or time has changed."""
        return RangeReader(self, ranges, checks_versions)

    def table(self, checks_versions: bool) -> FileTable:
        names = list(map(os.fsencode, self.paths))
        paths = Paths.of(b"", b"".join(names), np.cumsum([0, *map(len, names)]))
        versions = [number for version in self._versions for number in version or (-1, -1)]
        return FileTable(paths, self._descriptors, fixed(versions if checks_versions else None))

    def keep_open(self, ranges: Ranges, rows: np.ndarray) -> None:
        """Opens as many of these rows' files as may stay open. A kernel opens the others for each read."""
        if not self._has_room or len(self._kept) == len(self.paths):
            return
        numbers = ranges.numbers[rows]
        with contextlib.suppress(ImgpackError):  # reading the file will say what is wrong, and for which samples
            for number in numbers[(self._descriptors[numbers] < 0) & (ranges.sizes[rows] > 0)].tolist():
                if self._open(number) is not self._kept.get(number):
                    self._has_room = False
                    break

    @classmethod
    def end_to_end(cls, lists: Sequence["Files"]) -> "Files":
        paths = [path for files in lists for path in files.paths]
        versions = [version for files in lists for version in files._versions]
        return cls(paths, versions)

    def _open(self, number: int) -> _OpenFile:
        """Opens a file, and keeps it open if the process has used under a third of its file descriptors.

        Descriptors are handed out lowest first, so the new one's number tells how many are in use.
        """
        if file := self._kept.get(number):
            return file
        file = _OpenFile(self.paths[number])
        (limit, _) = resource.getrlimit(resource.RLIMIT_NOFILE)
        are_descriptors_scarce = 0 < limit <= 3 * file.descriptor
        has_room = len(self._kept) < _MOST_KEPT and not are_descriptors_scarce
        if has_room or len(self._kept) < _LEAST_KEPT:
            file = self._kept.setdefault(number, file)  # another thread may have been first
            self._descriptors[number] = file.descriptor
        return file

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


class RangeReader(RowReader):
    def __init__(self, files: Files, ranges: Ranges, checks_versions: bool) -> None:
        from imgpack.kernels.syscalls import KNOWS_VERSIONS

        self.files = files
        self.ranges = ranges
        self.checks_versions = checks_versions
        self._table = files.table(checks_versions)
        self._can_check = KNOWS_VERSIONS or not checks_versions

    def read(self, rows: np.ndarray) -> Ragged | None:
        if not self._can_check:
            return None
        self.files.keep_open(self.ranges, rows)
        return if_sound(*reading_kernels().read_ranges(self._table, self.ranges, rows))

    def read_into(self, rows: np.ndarray, memory: np.ndarray, edges: np.ndarray) -> bool:
        self.files.keep_open(self.ranges, rows)
        return self._can_check and reading_kernels().read_ranges_into(self._table, self.ranges, rows, memory, edges)

    def read_ahead(self, rows: np.ndarray) -> None:
        if CAN_ADVISE:
            self.files.keep_open(self.ranges, rows)
            reading_kernels().advise_ranges(self._table, self.ranges, rows)


def joined_reader(parts: Sequence[tuple[RowReader | None, np.ndarray]]) -> RowReader | None:
    """One reader for the given rows of several, in order. None unless all read local ranges with the same checks."""
    readers = [reader for reader, _ in parts if isinstance(reader, RangeReader)]
    checks = {(reader.checks_versions, len(reader.ranges.checksums) > 0) for reader in readers}
    if len(readers) < len(parts) or len(checks) != 1:
        return None
    columns = [Scratch() for _ in Ranges._fields]
    files_before = 0
    for reader, (_, rows) in zip(readers, parts, strict=True):
        for piece in np.array_split(rows, len(rows) // _PIECE_ROWS + 1):
            numbers, *others = (column[piece] if len(column) else column for column in reader.ranges)
            for column, values in zip(columns, (numbers + files_before, *others), strict=True):
                column.write(values)
        files_before += len(reader.files.paths)
    each = zip(columns, readers[0].ranges, strict=True)
    ranges = Ranges.of(*(np.frombuffer(column.finish(), like.dtype) for column, like in each))
    return RangeReader(Files.end_to_end([reader.files for reader in readers]), ranges, readers[0].checks_versions)


class Stamp(NamedTuple):
    """What changes when a file does. Times are in nanoseconds."""

    size: int
    modified: int
    changed: int
    identity: tuple[int, int]  # device and inode


def file_stamp(file: str | int) -> Stamp | None:
    """The stamp of a path or a descriptor. None if there is no such file; reading it will say why."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, (status.st_dev, status.st_ino))


def _version(file: str | int) -> tuple[int, int] | None:
    """A file's size and modification time, which all machines see alike, and which survive a rename or a chown."""
    stamp = file_stamp(file)
    return (stamp.size, stamp.modified) if stamp else None


def file_checksum(path: str | Path) -> int:
    """The CRC32C of a whole file."""
    checksum = 0
    buffer = memoryview(bytearray(1 << 20))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            checksum = crc32c(buffer[:size], checksum)
    return checksum
