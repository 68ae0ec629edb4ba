"""A .zip or .tar of an image folder, read in place. A compressed tar is inflated to a temporary file first."""

import contextlib
import dataclasses
import errno
import os
import threading
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import decode_key, numbers_of
from imgpack.errors import DamagedError, ImgpackError, LostFileError
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import Ranges, fixed
from imgpack.layouts import tar
from imgpack.readers.folders.names import IMAGE_SUFFIXES, is_hidden, suffix
from imgpack.readers.folders.tree import Entry, Tree
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.registry import TAR_SUFFIX
from imgpack.storage import Files, read_failure
from imgpack.storage.chunks import RowReader, if_matching, reading_kernels

# Among a zip member's flags.
_UTF_8 = 0x800
_ENCRYPTED_OR_PATCHED = 0x61

_LONGEST_ZIP_HEADER = 30 + 2 * 0xFFFF  # with the name and the extra fields


def _key(name: str) -> str:
    return "/".join(part for part in PurePosixPath(name).parts if part != "/")


class _Archive(Tree):
    def __init__(self, path: str) -> None:
        self.path = path
        self._entries: dict[str, Entry] = {}

    def walk(self) -> Iterator[Entry]:
        return (entry for entry in self._entries.values() if entry.key)

    def _add(self, entry: Entry) -> None:
        if entry.key in self._entries and not entry.is_folder:
            entry = entry._replace(problem="the archive holds two files of this name")
        self._entries[entry.key] = entry


class ZipTree(_Archive):
    format = "zip"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._opened: tuple[int, zipfile.ZipFile] | None = None
        self._lock = threading.Lock()
        self._names: dict[str, str] = {}
        for member in self._archive().infolist():
            key = _key(_zip_name(member))
            self._names[key] = member.filename
            self._add(Entry(key, member.file_size, member.is_dir()))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None, "_lock": None}

    def read_file(self, key: str, most: int | None = None) -> bytes:
        archive = self._archive()
        try:
            with self._lock:  # ZipFile counts its open members without a lock
                member = archive.open(self._names[key])
            try:
                return member.read(most or self._entries[key].size + 1)
            finally:
                with self._lock:
                    member.close()
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
            _raise_if_passing(self.path, error)
            cause = f"{key} cannot be read ({error})"
            raise DamagedError(f"{self.path}: {cause}. Get a whole, unencrypted copy.") from error

    def row_reader(self, prefix: str, files: pa.Table, checksums: np.ndarray | None) -> RowReader | None:
        try:
            archive = self._archive()
            members = [archive.getinfo(self._names[key]) for key in _keys(prefix, files)]
        except (ImgpackError, KeyError):  # the archive has changed, which reading it will report
            return None
        return _StoredMemberReader(self.path, archive, members, checksums) if any(map(_is_stored, members)) else None

    def _archive(self) -> zipfile.ZipFile:
        if self._opened is None or self._opened[0] != os.getpid():  # a forked child would share the file position
            try:
                archive = zipfile.ZipFile(self.path)
            except (zipfile.BadZipFile, OSError, ValueError) as error:
                _raise_if_passing(self.path, error)
                raise DamagedError(f"{self.path}: the archive is damaged ({error}). Get a whole copy.") from error
            self._lock = threading.Lock()
            self._opened = (os.getpid(), archive)
        return self._opened[1]


class _StoredMemberReader(RowReader):
    """Reads uncompressed zip members. Only a member's header says where its data starts, so the header is read too."""

    def __init__(
        self, path: str, archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], checksums: np.ndarray | None
    ) -> None:
        self._sizes = fixed([member.file_size for member in members])
        self._name_sums = fixed(list(map(_name_sum, members)), np.uint32)
        self._sums = fixed([member.CRC for member in members], np.uint32)
        self._checksums = fixed(checksums, np.uint32)
        starts = np.array([member.header_offset for member in members], np.int64)
        edges = np.sort([*(member.header_offset for member in archive.infolist()), archive.start_dir])
        stops = edges[np.searchsorted(edges[:-1], starts, side="right")]
        spans = np.minimum(stops - starts, self._sizes + _LONGEST_ZIP_HEADER)
        # An invalid size, so these members are refused before any read.
        spans[[not _is_stored(member) for member in members]] = -1
        self._spans = Files([path]).row_reader(Ranges.of(np.zeros(len(members), np.int32), starts, spans))

    def read(self, rows: np.ndarray) -> Ragged | None:
        chunk = self._spans.read(rows)
        if chunk and reading_kernels().strip_zip_headers(chunk, self._sizes, self._name_sums, self._sums, rows):
            return if_matching(chunk, self._checksums, rows)
        return None

    def read_ahead(self, rows: np.ndarray) -> None:
        self._spans.read_ahead(rows)


def _is_stored(member: zipfile.ZipInfo) -> bool:
    is_verbatim = member.compress_type == zipfile.ZIP_STORED and member.compress_size == member.file_size
    return is_verbatim and not member.flag_bits & _ENCRYPTED_OR_PATCHED and member.file_size < 2**31


def _name_sum(member: zipfile.ZipInfo) -> int:
    """The CRC-32 of the name that its own header should have."""
    return zlib.crc32(member.orig_filename.encode("utf-8" if member.flag_bits & _UTF_8 else "cp437"))


def _keys(prefix: str, files: pa.Table) -> Iterator[str]:
    return (prefix + decode_key(key) for key in files["key"].to_pylist())


def _raise_if_passing(path: str, error: Exception) -> None:
    """Raises system errors, which are not the archive's fault.

    EINVAL is an exception, since damage can cause a bad seek.
    """
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        raise read_failure(path, error, LostFileError) from error


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & _UTF_8:  # macOS and Linux tools write UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            return name.encode("cp437").decode("utf-8")
    return name


class TarTree(_Archive):
    """The files of one tar.

    With several `tars`, or a tar that holds only tars, each tar becomes a folder of its name.
    """

    format = "tar"
    _files: Files

    def __init__(self, path: str, tars: Sequence[str] = ()) -> None:
        super().__init__(path)
        self.reached = tars
        self._list()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._spool.is_lost or "_places" not in state:  # an earlier release's pickles have no `_places`
            self._list()
        elif self._spool.size:
            self._files = self._files.with_last(self._spool.path)

    def files_behind(self, keys: Iterable[str]) -> Iterable[str]:
        return self.reached or [self.path]

    def read_file(self, key: str, most: int | None = None) -> bytes:
        size = self._entries[key].size
        numbers, offsets, sizes = np.array([[*self._places[key], min(size, most or size)]]).T
        (data,) = self._files.read(numbers, offsets, sizes)
        self._files.check_unchanged(numbers)
        return data

    def row_reader(self, prefix: str, files: pa.Table, checksums: np.ndarray | None) -> RowReader | None:
        places = np.array([self._places[key] for key in _keys(prefix, files)], np.int64).reshape(-1, 2)
        ranges = Ranges.of(places[:, 0], places[:, 1], numbers_of(files["size"]), checksums)
        return self._files.row_reader(ranges, checks_versions=True)

    def _list(self) -> None:
        self._entries = {}
        self._spool = Spool()
        # Each member's file number and offset; the spool is the last file.
        self._places: dict[str, tuple[int, int]] = {}
        paths = list(self.files_behind(()))
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        for number, path in enumerate(paths):
            folder = TAR_SUFFIX.sub("", os.path.relpath(path, root)) if self.reached else ""
            self._add_members(DataFile.local(path), number, folder)
        self._files = Files([*paths, self._spool.path])

    def _add_members(self, given: DataFile, number: int, folder: str) -> None:
        file = given.unpacked(self._spool)
        number = number if file is given else max(len(self.reached), 1)
        try:
            members = list(tar.members(file.read, file.size))
        except ValueError as error:
            raise DamagedError(f"{file.path}: the archive is damaged ({error}). Get a whole copy.") from error
        by_key = {_key(member.name): member for member in members}
        suffixes = {suffix(key) for key in by_key if not is_hidden(key)}
        if folder and "cls" in suffixes:
            raise ImgpackError(f"{self.path}: it holds WebDataset shards, such as {folder}. Unpack it, and give those.")
        for member in members:
            key = _key(member.name)
            target = member
            if member.kind in (tar.HARD_LINK, tar.SYMBOLIC_LINK):
                base = os.path.dirname(key) if member.kind == tar.SYMBOLIC_LINK else ""
                target = by_key.get(_key(os.path.normpath(os.path.join(base, member.link))), member)
            is_tar = target.kind == tar.FILE and TAR_SUFFIX.search(key) and not is_hidden(key)
            if is_tar and not folder and not suffixes & IMAGE_SUFFIXES:
                inner = dataclasses.replace(file.section(target.offset, target.size), path=f"{file.path}/{key}")
                self._add_members(inner, number, TAR_SUFFIX.sub("", key))
                continue
            if folder:  # cat.tar may hold its pictures in cat/
                key = _key(f"{folder}/{(key + '/').removeprefix(os.path.basename(folder) + '/')}")
            is_folder = member.kind == tar.FOLDER
            problem = "" if is_folder or target.kind == tar.FILE else "it is no regular file"
            self._places[key] = number, file.start + target.offset
            self._add(Entry(key, target.size, is_folder, problem))
