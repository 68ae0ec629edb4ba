"""`Place` is a folder that packs are read from and written to. `LocalPlace` is one on a local disk."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Protocol

from imgpack.storage.files import Files

STAGING = ".imgpack-partial"  # inside a destination, until its pack is whole
PIECE = 4 << 20  # the most that is worth reading at once: from a URL, more arrives sooner over several connections


def join(*parts: str) -> str:
    return "/".join(filter(None, parts))


def is_url(path: str) -> bool:
    return re.match(r"([a-z][a-z0-9+]*::)*[a-z][a-z0-9+.-]*://", path) is not None


def without_credentials(path: str) -> str:
    """A URL without its user, password and query, which may be a token. Any other path stays as it is."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", path) if is_url(path) else path


def real_path(path: str | os.PathLike[str]) -> Path:
    """Where a path leads, through any links. It may be a URL."""
    text = os.fspath(path).removeprefix("file://")
    return Path(text if is_url(text) else os.path.realpath(os.path.expanduser(text)))


def is_inside(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> bool:
    """Whether writing to `path` would write to or into `folder`."""
    return real_path(path).is_relative_to(real_path(folder))


def is_relative_name(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name


def create_file(path: str, data: bytes) -> None:
    """Writes a new file, and makes its folders. It fails if the file exists."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb", buffering=1 << 20) as file:
        try:
            file.write(data)
            file.flush()
        except BaseException:
            os.unlink(path)  # half an image must not pass for a whole one
            raise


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


class Place(Protocol):
    """A picklable folder. Names are relative, with "/" between their parts. Removing a missing name is no error."""

    root: str

    def path(self, name: str = "") -> str:
        return join(self.root, name)

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return b"".join(self.pieces(name))
        return None

    def sizes(self, names: list[str]) -> dict[str, int | None]:
        return {name: self.size(name) for name in names}

    def under(self, folder: str) -> "Place": ...

    def parent(self) -> tuple["Place", str]:
        """The folder above, and this one's name in it."""

    def files(self, names: list[str]) -> Files: ...

    def pieces(self, name: str) -> Iterator[bytes]:
        """A file from end to end. Raises FileNotFoundError if there is none."""

    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    def entries(self, folder: str) -> list[str]: ...

    def write(self, name: str, data: bytes) -> None:
        """Writes a file atomically. It is durable when this returns."""

    def workspace(self, folder: str) -> contextlib.AbstractContextManager[Path]:
        """A local folder whose files, if all goes well, end up in `folder`."""

    def moving(self, pairs: dict[str, str]) -> contextlib.AbstractContextManager[Callable[[], None]]:
        """Moves files to their new names in two steps. Entering does the slow part, and changes nothing visible.

        Calling the yielded function then gives each file its new name atomically, replacing any file of that name.
        Files that were already moved are skipped.
        """

    def remove(self, names: Iterable[str]) -> None: ...

    def remove_tree(self, name: str) -> None: ...

    def remove_if_empty(self, folder: str) -> None: ...


class LocalPlace(Place):
    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(os.path.expanduser(root))

    def under(self, folder: str) -> Place:
        return LocalPlace(self.path(folder))

    def parent(self) -> tuple[Place, str]:
        return LocalPlace(os.path.dirname(self.root)), os.path.basename(self.root)

    def files(self, names: list[str]) -> Files:
        return Files([self.path(name) for name in names])

    def pieces(self, name: str) -> Iterator[bytes]:
        if not Path(self.path(name)).is_file():  # also a folder, or a link that loops
            raise FileNotFoundError(self.path(name))
        with open(self.path(name), "rb", buffering=0) as file:
            while piece := file.read(PIECE):
                yield piece

    def size(self, name: str) -> int | None:
        with contextlib.suppress(FileNotFoundError):  # another part may remove it meanwhile
            return os.path.getsize(self.path(name)) if Path(self.path(name)).exists() else None
        return None

    def entries(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return os.listdir(self.path(folder)) if Path(self.path(folder)).is_dir() else []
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

    def moving(self, pairs: dict[str, str]) -> contextlib.AbstractContextManager[Callable[[], None]]:
        return contextlib.nullcontext(lambda: self._move(pairs))

    def _move(self, pairs: dict[str, str]) -> None:
        folders = set()
        for old, new in pairs.items():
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
