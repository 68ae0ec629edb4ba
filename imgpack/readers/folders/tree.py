"""A tree of files, wherever it is kept, and the one on a local disk."""

import heapq
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import binary_parts, numbers_of
from imgpack.errors import DamagedError, StorageError
from imgpack.images.decode import TELLING_HEAD
from imgpack.kernels.ranges import Paths
from imgpack.options import PathLike
from imgpack.readers.folders.names import SPLITS, is_system_folder
from imgpack.storage import Files, read_failure
from imgpack.storage.chunks import LooseFileReader, RowReader


class Entry(NamedTuple):
    key: str  # the path within the tree, with "/" between its parts
    size: int = 0
    is_folder: bool = False
    problem: str = ""  # why it cannot be read
    is_link: bool = False  # whether it is a link to a folder


LOOP = "a link to a folder that holds it"
REPEAT = "a link to a folder that is listed already"


class Tree(ABC):
    """Picklable, and safe across threads and forks."""

    is_remote = False
    format = "folder"
    path: str
    reached: Sequence[str] = ()  # see `Source.reached`
    selection = ""  # the pattern or the list that chose its files, if it is not all of its folder
    makes_files = False  # see `Source.makes_files`
    index_dir: PathLike | None = None  # where a local tree's index may have been saved

    @abstractmethod
    def walk(self) -> Iterator[Entry]:
        """Every file, in any order. Folders need only be given if they may be empty."""

    @abstractmethod
    def read_file(self, key: str, most: int | None = None) -> bytes:
        """All of a file, or its first `most` bytes. Raises DamagedError if it cannot be read."""

    def read(self, keys: list[str]) -> list[bytes]:
        return [self.read_file(key) for key in keys]

    def head(self, key: str) -> bytes:
        return self.read_file(key, TELLING_HEAD)

    def file(self, key: str) -> Files | None:
        """Returns a `Files` of just this file, if the tree can read byte ranges of it."""
        return None

    def files_behind(self, keys: Iterable[str]) -> Iterable[str]:
        """The local files that change when these entries do."""
        return [self.path]

    def row_reader(self, prefix: str, files: pa.Table, checksums: np.ndarray | None) -> RowReader | None:
        """Returns a reader for a source's rows, if there is one.

        `files` has each row's `size`, and its `key` under `prefix`.
        """
        return None


class _Folder(NamedTuple):
    links: int  # how many links were followed to reach it
    prefix: str
    is_link: bool


def _scope(prefix: str) -> str:
    """Names the scope in which a folder is listed only once.

    Each split has its own, since splits may share a folder. So do hidden folders, which are skipped.
    """
    parts = prefix.split("/")
    if any(map(is_system_folder, parts)):
        return "."
    return parts[0] if parts[0].lower() in SPLITS else ""


class LocalTree(Tree):
    def __init__(self, path: str) -> None:
        self.path = path

    def walk(self) -> Iterator[Entry]:
        """Lists each folder once. Links are followed last, so a folder within the tree keeps its real name."""
        pending = [_Folder(0, "", False)]
        listed: dict[tuple[str, int, int], str] = {}
        while pending:
            links, prefix, is_link = heapq.heappop(pending)
            path = os.path.join(self.path, prefix)
            try:
                status = os.stat(path)
                first = listed.setdefault((_scope(prefix), status.st_dev, status.st_ino), prefix)
                is_root = links and os.path.samefile(path, self.path)
                if is_root or (links and first != prefix):
                    yield Entry(prefix[:-1], problem=LOOP if is_root or prefix.startswith(first) else REPEAT)
                    continue
                with os.scandir(path) as entries:
                    for entry in entries:
                        found = _describe(prefix + entry.name, entry)
                        if found.is_folder:
                            heapq.heappush(pending, _Folder(links + found.is_link, found.key + "/", found.is_link))
                        else:
                            yield found
            except OSError as error:
                if prefix.rstrip("/") != "lost+found":  # any number of images could be behind it
                    raise DamagedError(f"{path}: {error.strerror}. Make the folder readable.") from error
            if prefix:
                yield Entry(prefix[:-1], is_folder=True, is_link=is_link)

    def file(self, key: str) -> Files:
        return Files([f"{self.path}/{key}"])

    def files_behind(self, keys: Iterable[str]) -> Iterable[str]:
        return (f"{self.path}/{key}" for key in keys)

    def row_reader(self, prefix: str, files: pa.Table, checksums: np.ndarray | None) -> RowReader | None:
        """The reader takes the files' names straight from the index's keys, so it needs no memory for them."""
        if sys.getfilesystemencoding() != "utf-8":  # keys are stored as UTF-8
            return None
        paths = Paths.of(os.fsencode(f"{self.path}/{prefix}"), *binary_parts(files["key"]))
        return LooseFileReader(paths, numbers_of(files["size"]), checksums)

    def read_file(self, key: str, most: int | None = None) -> bytes:
        try:  # not `explained`, which would slow the reading of tiny files
            with open(f"{self.path}/{key}", "rb", buffering=0) as file:
                return file.read(most or -1)
        except OSError as error:
            raise read_failure(f"{self.path}/{key}", error) from error


def _describe(key: str, entry: os.DirEntry[str]) -> Entry:
    try:
        if entry.is_dir():
            return Entry(key, is_folder=True, is_link=entry.is_symlink())
        size = entry.stat().st_size
        return Entry(key, size, problem="" if entry.is_file() else "it is not a regular file")
    except OSError as error:
        if isinstance(failure := read_failure(entry.path, error), StorageError):
            raise failure from error
        return Entry(key, problem="it is a broken link" if entry.is_symlink() else str(error.strerror))
