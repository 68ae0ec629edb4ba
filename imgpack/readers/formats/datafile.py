"""One data file as the scanners see it: bytes by offset, with any compression around it taken off."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import itertools
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
from fsspec.spec import AbstractBufferedFile

from imgpack.errors import DamagedError, explained
from imgpack.readers.formats.registry import HEAD, format_of, unsigned_format
from imgpack.storage import PIECE, Files, file_stamp, read_failure

_PIECE = 1 << 20  # inflated at a time
_LOCAL_BLOCK = 1 << 16  # read ahead on a disk
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CORRUPT = (OSError, EOFError, zlib.error, lzma.LZMAError)


class Spool:
    """Bytes that had to be unpacked, in a file with no name, so that nothing is left behind after a kill."""

    _folder: str | None = None

    def __init__(self, folder: str | None = None) -> None:
        """The file is made in `folder`, or by default in the temporary folder."""
        self._folder = folder
        self.file: IO[bytes] | None = None
        self.size = 0

    def append(self, pieces: Iterable[bytes]) -> int:
        """Returns where the pieces start."""
        start = self.size
        remedy = "Make room there for the data" if self._folder else "Set TMPDIR to a folder with room for the data"
        for piece in pieces:
            with explained(self._folder or tempfile.gettempdir(), f"{remedy}."):
                self.file = self.file or tempfile.TemporaryFile(prefix="imgpack-", dir=self._folder)  # noqa: SIM115
                self.file.seek(0, os.SEEK_END)
                self.size += self.file.write(piece)
                self.file.flush()
        return start

    def copy_to(self, path: Path) -> None:
        with open(self.path, "rb") as source, path.open("wb") as target:
            source.seek(0)
            shutil.copyfileobj(source, target)

    @property
    def path(self) -> str:
        """A path that is valid in this process and its forks.

        Outside Linux, all who open it share one file position.
        """
        return f"/dev/fd/{self.file.fileno()}" if self.file else os.devnull

    @property
    def is_lost(self) -> bool:
        """Whether the file is gone, as after unpickling on another machine or after its process has ended."""
        return self.size > 0 and self.file is None

    def __getstate__(self) -> dict[str, Any]:
        # Only Linux shows another process's files. Elsewhere it counts as lost, and is unpacked again.
        held = self.file and (f"/proc/{os.getpid()}/fd/{self.file.fileno()}", file_stamp(self.file.fileno()))
        return {"size": self.size, "held": held}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.file = None
        self.size = state["size"]
        path, stamp = state["held"] or ("", None)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            file = open(path, "rb")  # noqa: SIM115
            self.file = file if file_stamp(file.fileno()) == stamp else None


@dataclasses.dataclass
class DataFile:
    """`size` bytes from `start` in the only file of `files`. Slicing reads, so parsers can skip over images."""

    path: str  # the name to show
    files: Files
    size: int
    start: int = 0
    spool: Spool | None = None  # the spool that holds it, kept alive by this reference
    is_streamed: ClassVar[bool] = False  # if True, seeking back is slow, so a scanner yields samples as it meets them

    @classmethod
    def local(cls, path: str) -> "DataFile":
        try:
            return cls(path, Files([path]), os.stat(path).st_size)
        except OSError as error:
            raise read_failure(path, error) from error

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self.files.read(*np.array([[0], [self.section(offset, size).start], [size]]))[0])

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self.size)
        return self.read(start, max(stop - start, 0))

    def section(self, offset: int, size: int) -> "DataFile":
        if offset < 0 or not 0 <= size <= self.size - offset:
            raise ValueError("it is truncated, or a length in it is false")
        return DataFile(self.path, self.files, size, self.start + offset, self.spool)

    def stream(self) -> IO[bytes]:
        """For libraries that want a file object."""
        return _FileObject(self, self.path, size=self.size, block_size=io.DEFAULT_BUFFER_SIZE)

    def beside(self, name: str) -> bytes | None:
        """The content of another file in its folder, or None if there is none of that name."""
        return read_if_there(os.path.dirname(self.path), name)

    def unpacked(self, spool: Spool, most: int | None = None) -> "DataFile":
        """This file if it is not compressed; else its content, or about `most` bytes of it, at the end of `spool`."""
        if (pieces := self.inflated()) is None:
            return self
        start = spool.append(itertools.islice(pieces, most and most // _PIECE))
        return DataFile(self.path, Files([spool.path]), spool.size - start, start, spool)

    def inflated(self) -> Iterator[bytes] | None:
        """Its content, a piece at a time; or None if it is not compressed."""
        if unsigned_format(self.path) or format_of(self[:HEAD]) or not _is_compressed(self[:8]):
            return None
        return self._inflated(_PIECE)

    def head(self, size: int = HEAD) -> bytes:
        """The start of its content."""
        head = self[:size]
        if not format_of(head) and _is_compressed(head):
            with contextlib.suppress(DamagedError):
                return next(self._inflated(size), b"")
        return head

    def format(self) -> str | None:
        """Returns the name of the content's format in the registry, or None."""
        return unsigned_format(self.path) or format_of(self.head())

    def _inflated(self, step: int) -> Iterator[bytes]:
        stream = self.stream()
        head = self[:8]
        try:
            if opener := next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None):
                with opener(stream) as file:
                    yield from iter(lambda: file.read(step), b"")
                return
            inflater = zlib.decompressobj()  # TensorFlow's ZLIB option
            while not inflater.eof:
                data = inflater.unconsumed_tail or stream.read(step)
                if not (piece := inflater.decompress(data, step)) and not data:
                    raise EOFError("it ends too soon")
                yield piece
        except _CORRUPT as error:
            raise DamagedError(f"{self.path}: it cannot be decompressed ({error}). Get a whole copy.") from error


class BufferedFile(DataFile):
    """Reads ahead, for one thread that scans a file in small steps.

    Each step would otherwise be a system call or a request.
    """

    _block = b""
    _block_offset = 0

    def read(self, offset: int, size: int) -> bytes:
        start = offset - self._block_offset
        if not 0 <= start <= start + size <= len(self._block):
            self.section(offset, size)
            ahead = min(PIECE if self.files.is_remote else _LOCAL_BLOCK, self.size - offset)
            self._block = super().read(offset, max(size, ahead))
            self._block_offset = offset
            start = 0
        return self._block[start : start + size]


def read_if_there(folder: str, name: str) -> bytes | None:
    path = Path(folder, name)
    try:
        return path.read_bytes() if path.is_file() else None
    except OSError as error:
        raise read_failure(str(path), error) from error


def _is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_OPENERS)) or (head[:1] == b"\x78" and int.from_bytes(head[:2], "big") % 31 == 0)


class _FileObject(AbstractBufferedFile):
    def _fetch_range(self, start: int, end: int) -> bytes:
        return self.fs[start:end]
