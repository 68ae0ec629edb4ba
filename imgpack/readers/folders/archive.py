"""A .zip or .tar of an image folder, read in place. A compressed tar is inflated to a temporary file first."""

import contextlib
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from imgpack.errors import DamagedError
from imgpack.layouts import tar
from imgpack.readers.folders.tree import Entry, Tree
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.storage import Files

MAX_MEMBER = 1 << 30  # no image is larger, and a member is read whole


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
        elif entry.size > MAX_MEMBER:
            entry = entry._replace(problem="it is larger than 1 GiB")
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
            with self._lock:  # ZipFile counts its open members without one
                member = archive.open(self._names[key])
            try:
                return member.read(most or min(self._entries[key].size + 1, MAX_MEMBER))
            finally:
                with self._lock:
                    member.close()
        except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
            cause = f"{key} cannot be read ({error})"
            raise DamagedError(f"{self.path}: {cause}. Get a whole, unencrypted copy.") from error

    def _archive(self) -> zipfile.ZipFile:
        if self._opened is None or self._opened[0] != os.getpid():  # a forked child would share the file position
            try:
                self._lock, self._opened = threading.Lock(), (os.getpid(), zipfile.ZipFile(self.path))
            except (zipfile.BadZipFile, OSError, ValueError) as error:
                raise DamagedError(f"{self.path}: the archive is damaged ({error}). Get a whole copy.") from error
        return self._opened[1]


def _zip_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    if not member.flag_bits & 0x800:  # macOS and Linux tools write UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            return name.encode("cp437").decode("utf-8")
    return name


class TarTree(_Archive):
    format = "tar"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._spool = Spool()
        file = DataFile.local(path).unpacked(self._spool)
        self._files = file.files
        self._offsets: dict[str, int] = {}
        try:
            members = list(tar.members(file.read, file.size))
        except ValueError as error:
            raise DamagedError(f"{path}: the archive is damaged ({error}). Get a whole copy.") from error
        by_key = {_key(member.name): member for member in members}
        for member in members:
            key, target = _key(member.name), member
            if member.kind in (tar.HARD_LINK, tar.SYMBOLIC_LINK):
                base = os.path.dirname(key) if member.kind == tar.SYMBOLIC_LINK else ""
                target = by_key.get(_key(os.path.normpath(os.path.join(base, member.link))), member)
            is_folder = member.kind == tar.FOLDER
            problem = "" if is_folder or target.kind == tar.FILE else "it is no regular file"
            self._offsets[key] = target.offset
            self._add(Entry(key, target.size, is_folder, problem))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._spool.is_lost:
            self._spool = Spool()
            DataFile.local(self.path).unpacked(self._spool)
        if self._spool.size:
            self._files = Files([self._spool.path])

    def read_file(self, key: str, most: int | None = None) -> bytes:
        size = min(self._entries[key].size, most or MAX_MEMBER)
        return self._files.read(*np.array([[0], [self._offsets[key]], [size]]))[0]
