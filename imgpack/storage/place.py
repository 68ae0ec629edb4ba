"""The files of a destination, and those on a local disk. Names are relative, with "/" between their parts."""

import contextlib
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

PIECE = 4 << 20


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def sync(path: Path) -> None:
    """Put a file's bytes, or a folder's names, on the disk for good."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # some network file systems cannot do it for folders
            raise
    finally:
        os.close(descriptor)


class Place(ABC):
    """Picklable. Removing what is not there is no error."""

    root: str

    def path(self, name: str = "") -> str:
        return join(self.root, name)

    def read(self, name: str) -> bytes | None:
        try:
            return b"".join(self.pieces(name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    @abstractmethod
    def pieces(self, name: str) -> Iterator[bytes]:
        """A file from end to end. Raises FileNotFoundError if there is none."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    @abstractmethod
    def entries(self, folder: str) -> list[str]: ...

    @abstractmethod
    def write(self, name: str, data: bytes) -> None:
        """All or nothing, and durable on return."""

    @abstractmethod
    def workspace(self, folder: str) -> contextlib.AbstractContextManager[Path]:
        """A local folder whose files, if all goes well, end up in `folder`."""

    @abstractmethod
    def move(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Each takes its new name at a stroke, replacing what had it. Those already moved are passed over."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None: ...

    @abstractmethod
    def remove_tree(self, name: str) -> None: ...

    @abstractmethod
    def remove_if_empty(self, folder: str) -> None: ...


class LocalPlace(Place):
    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(os.path.expanduser(root))

    def pieces(self, name: str) -> Iterator[bytes]:
        with open(self.path(name), "rb", buffering=0) as file:
            while piece := file.read(PIECE):
                yield piece

    def size(self, name: str) -> int | None:
        try:
            return os.path.getsize(self.path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entries(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.path(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def write(self, name: str, data: bytes) -> None:
        path = Path(self.path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):  # another part may have published and cleared it already
            sync(path.parent)

    @contextlib.contextmanager
    def workspace(self, folder: str) -> Iterator[Path]:
        path = Path(self.path(folder))
        path.mkdir(parents=True)
        try:
            yield path
            for each in (*path.rglob("*"), path):
                sync(each)
        except BaseException:
            shutil.rmtree(path, ignore_errors=True)  # gives a full disk its space back
            raise

    def move(self, pairs: Iterable[tuple[str, str]]) -> None:
        folders = set()
        for old, new in pairs:
            target = Path(self.path(new))
            target.parent.mkdir(parents=True, exist_ok=True)
            folders.add(target.parent)
            if os.path.exists(self.path(old)):
                os.replace(self.path(old), target)
        for folder in folders:
            sync(folder)

    def remove(self, names: Iterable[str]) -> None:
        paths = [Path(self.path(name)) for name in names]
        for path in paths:
            path.unlink(missing_ok=True)
        for folder in filter(Path.exists, {path.parent for path in paths}):
            sync(folder)

    def remove_tree(self, name: str) -> None:
        shutil.rmtree(self.path(name), ignore_errors=True)
        with contextlib.suppress(OSError):
            os.unlink(self.path(name))

    def remove_if_empty(self, folder: str) -> None:
        with contextlib.suppress(OSError):
            os.rmdir(self.path(folder))
