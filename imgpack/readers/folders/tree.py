"""A tree of files, wherever it is kept, and the one on a local disk."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from imgpack.errors import DamagedError


class Entry(NamedTuple):
    key: str  # the path within the tree, with "/" between its parts
    size: int = 0
    is_folder: bool = False
    problem: str = ""  # why it cannot be read


LOOP = "a link to a folder that holds it"


class Tree(ABC):
    """Picklable, and safe across threads and forks."""

    is_remote = False
    format = "folder"
    path: str

    @abstractmethod
    def walk(self) -> Iterator[Entry]:
        """Every file, in any order. Folders need only be given if they may be empty."""

    @abstractmethod
    def read(self, keys: list[str]) -> list[bytes]:
        """Whole files. Raises DamagedError for one that cannot be read."""

    def head(self, key: str) -> bytes:
        """At least the first 32 bytes of a file."""
        return self.read([key])[0]

    def read_ahead(self, keys: list[str]) -> None:  # noqa: B027
        """A hint that these files will be read soon."""


class LocalTree(Tree):
    def __init__(self, path: str) -> None:
        self.path = path

    def walk(self) -> Iterator[Entry]:
        pending: list[tuple[str, frozenset[tuple[int, int]]]] = [("", frozenset())]
        while pending:
            prefix, above = pending.pop()
            try:
                status = os.stat(os.path.join(self.path, prefix))
                if (identity := (status.st_dev, status.st_ino)) in above:
                    yield Entry(prefix[:-1], problem=LOOP)
                    continue
                with os.scandir(os.path.join(self.path, prefix)) as entries:
                    for entry in entries:
                        found = _describe(prefix + entry.name, entry)
                        if found.is_folder:
                            pending.append((found.key + "/", above | {identity}))
                        else:
                            yield found
            except OSError as error:
                if prefix.rstrip("/") != "lost+found":  # any number of images could be behind it
                    path = os.path.join(self.path, prefix)
                    raise DamagedError(f"{path}: {error.strerror}. Make the folder readable.") from error
            if prefix:
                yield Entry(prefix[:-1], is_folder=True)

    def read(self, keys: list[str]) -> list[bytes]:
        return [self._read(key, -1) for key in keys]

    def head(self, key: str) -> bytes:
        return self._read(key, 32)

    def read_ahead(self, keys: list[str]) -> None:
        for key in keys if hasattr(os, "posix_fadvise") else ():
            try:
                descriptor = os.open(f"{self.path}/{key}", os.O_RDONLY)
            except OSError:
                continue  # reading it will say why
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
            os.close(descriptor)

    def _read(self, key: str, size: int) -> bytes:
        try:
            with open(f"{self.path}/{key}", "rb", buffering=0) as file:
                return file.read(size)
        except OSError as error:
            raise DamagedError(f"{self.path}/{key}: {error.strerror}. Restore the file or its permissions.") from error


def _describe(key: str, entry: os.DirEntry[str]) -> Entry:
    try:
        if entry.is_dir():
            return Entry(key, is_folder=True)
        size = entry.stat().st_size
        return Entry(key, size, problem="" if entry.is_file() else "it is not a regular file")
    except OSError as error:
        return Entry(key, problem="it is a broken link" if entry.is_symlink() else str(error.strerror))
