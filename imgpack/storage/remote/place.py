"""A destination behind an fsspec URL. Shards are made in a temporary folder and then uploaded."""

import contextlib
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from imgpack.errors import ImgpackError
from imgpack.storage.place import PIECE, Place, join
from imgpack.storage.remote.failures import MissingError
from imgpack.storage.remote.store import Store

_PIECES_AT_ONCE = 8


class RemotePlace(Place):
    def __init__(self, url: str, storage_options: dict[str, Any] | None) -> None:
        self._store = Store(url, storage_options)
        self.root = self._store.url

    def pieces(self, name: str) -> Iterator[bytes]:
        starts, at_once = itertools.count(0, PIECE), 1  # most files are one piece
        try:
            while True:
                some = list(itertools.islice(starts, at_once))
                for piece in self._store.map(lambda start: self._store.read(name, start, start + PIECE), some):
                    yield piece
                    if len(piece) < PIECE:
                        return
                at_once = _PIECES_AT_ONCE
        except MissingError as error:
            raise FileNotFoundError(str(error)) from error

    def size(self, name: str) -> int | None:
        found = self._store.find(name)
        return None if found is None or found.is_folder else found.size

    def entries(self, folder: str) -> list[str]:
        with contextlib.suppress(MissingError):
            return [name.rpartition("/")[2] for name in self._store.list_folder(folder)]
        return []

    def write(self, name: str, data: bytes) -> None:
        self._create(name, lambda fs, path: fs.pipe_file(path, data))

    @contextlib.contextmanager
    def workspace(self, folder: str) -> Iterator[Path]:
        def upload(file: Path) -> None:
            name = join(folder, file.relative_to(local).as_posix())
            self._create(name, lambda fs, path: fs.put_file(str(file), path))

        with tempfile.TemporaryDirectory(prefix="imgpack-") as local:
            yield Path(local)
            self._store.map(upload, list(filter(Path.is_file, Path(local).rglob("*"))))

    def move(self, pairs: Iterable[tuple[str, str]]) -> None:
        def move_one(pair: tuple[str, str]) -> None:
            if self.size(pair[0]) is not None:
                old = self._store.call(pair[0], lambda fs, path: path)
                self._create(pair[1], lambda fs, path: fs.cp_file(old, path))
                self._remove_one(pair[0])

        self._store.map(move_one, list(pairs))

    def remove(self, names: Iterable[str]) -> None:
        self._store.map(self._remove_one, list(names))

    def _remove_one(self, name: str) -> None:
        with contextlib.suppress(MissingError):
            self._store.call(name, lambda fs, path: fs.rm_file(path))

    def remove_tree(self, name: str) -> None:
        def kinds(fs: Any, path: str) -> dict[str, str]:
            found = fs.find(path, withdirs=not fs.async_impl, detail=True)
            return {name + each.partition(path)[2]: facts["type"] for each, facts in found.items()}

        with contextlib.suppress(MissingError):
            found = self._store.call(name, kinds)
            self.remove(each for each, kind in found.items() if kind != "directory")
            for folder in sorted((each for each, kind in found.items() if kind == "directory"), reverse=True):
                self.remove_if_empty(folder)

    def remove_if_empty(self, folder: str) -> None:
        """Object stores have no folders, and there this could remove a bucket."""
        with contextlib.suppress(ImgpackError):
            if self._store.call(folder, lambda fs, path: not fs.async_impl) and not self.entries(folder):
                self._store.call(folder, lambda fs, path: fs.rmdir(path))

    def _create(self, name: str, request: Callable[[Any, str], None]) -> None:
        def in_its_folder(fs: Any, path: str) -> None:
            if not fs.async_impl:  # an object store would try to make the bucket
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            request(fs, path)

        try:
            self._store.call(name, in_its_folder)
        except MissingError as error:
            raise ImgpackError(f"{self.root}: there is no such bucket. Create it, or check the URL.") from error
