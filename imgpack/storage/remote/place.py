"""Files and a Place behind an fsspec URL. Shards are made in a temporary folder and then uploaded."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from imgpack.errors import ImgpackError, LostFileError
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import Ranges
from imgpack.storage.chunks import RowReader, if_matching
from imgpack.storage.files import Files
from imgpack.storage.place import PIECE, LocalPlace, Place, is_url, join
from imgpack.storage.remote import multipart
from imgpack.storage.remote.failures import DeniedError, MissingError
from imgpack.storage.remote.store import Store

_PIECES_AT_ONCE = 8  # enough to fill a fast link
_LIST_FROM = 32  # files; fewer are quicker to ask about one by one
_GAP = 64 << 10  # unwanted bytes that cost less than another request


def _requests(numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row for each request: a file's number, a start and a stop. Also where each range is in the answers, joined."""
    order = np.lexsort((offsets, numbers))
    numbers = numbers[order]
    starts = offsets[order]
    stops = (offsets + sizes)[order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (numbers[1:] != numbers[:-1]) | (starts[1:] > stops[:-1] + _GAP)
    run_starts = starts[is_first][is_first.cumsum() - 1]  # for each range, where its run of near ranges starts
    pieces = (stops - run_starts - 1) // PIECE  # a long run is asked for in pieces
    is_first[1:] |= pieces[1:] != pieces[:-1]
    firsts = np.flatnonzero(is_first)
    requests = np.stack([numbers[firsts], starts[firsts], np.maximum.reduceat(stops, firsts)], axis=1)
    lengths = requests[:, 2] - requests[:, 1]
    places = np.empty(len(order), np.int64)
    places[order] = starts + (lengths.cumsum() - requests[:, 2])[is_first.cumsum() - 1]
    return requests, places


class RemoteFiles(Files):
    """Neighbouring ranges share a request, and requests run side by side."""

    is_remote = True

    def __init__(self, store: Store, names: Sequence[str]) -> None:
        self.store = store
        self.names = list(names)
        self.paths = [store.where(name) for name in names]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.names)

    def changed(self, numbers: np.ndarray) -> list[str]:
        """Reports no changes, since asking the server would cost more than checking the samples."""
        return []

    def read(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        chunk = self.read_together(numbers, offsets, sizes)
        return [bytes(chunk.item(at)) for at in range(len(numbers))]

    def row_reader(self, ranges: Ranges, checks_versions: bool = False) -> RowReader:
        return _RemoteReader(self, ranges)

    def read_together(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> Ragged:
        wanted = np.flatnonzero(sizes)
        if len(wanted) == 0:
            return Ragged.blank(len(sizes))
        starts = np.zeros(len(sizes), np.int64)
        requests, starts[wanted] = _requests(numbers[wanted], offsets[wanted], sizes[wanted])
        answers = self.store.map(self._fetch, requests.tolist())
        data = b"".join(answers)  # which lets go of the interpreter lock if there is much to copy
        return Ragged(np.frombuffer(data, np.uint8), starts, starts + sizes)

    def _fetch(self, request: list[int]) -> bytes:
        number, start, stop = request
        try:
            data = self.store.read(self.names[number], start, stop)
        except MissingError as error:
            raise LostFileError(str(error)) from error
        if len(data) < stop - start:
            raise LostFileError(f"{self.paths[number]}: truncated before byte {stop}. Restore the file.")
        return data


class _RemoteReader(RowReader):
    """It does not read ahead, having nowhere to keep the bytes: the loader makes the reads themselves early."""

    def __init__(self, files: RemoteFiles, ranges: Ranges) -> None:
        self._files = files
        self._ranges = ranges

    def read(self, rows: np.ndarray) -> Ragged | None:
        """A request that fails raises here, so that it is not made and waited for twice."""
        numbers, offsets, sizes, checksums = self._ranges
        return if_matching(self._files.read_together(numbers[rows], offsets[rows], sizes[rows]), checksums, rows)


def open_place(where: str | os.PathLike[str], storage_options: dict[str, Any] | None = None) -> Place:
    text = os.fspath(where).removeprefix("file://")
    return RemotePlace(Store(text, storage_options)) if is_url(text) else LocalPlace(text)


class RemotePlace(Place):
    def __init__(self, store: Store) -> None:
        self.store = store
        self.root = store.url

    def under(self, folder: str) -> Place:
        return RemotePlace(self.store.under(folder))

    def parent(self) -> tuple[Place, str]:
        outer, name = self.store.parent()
        return RemotePlace(outer), name

    def files(self, names: list[str]) -> RemoteFiles:
        return RemoteFiles(self.store, names)

    def sizes(self, names: list[str]) -> dict[str, int | None]:
        found: dict[str, int | None] = {}
        if len(names) > _LIST_FROM and not self.store.is_http:
            with contextlib.suppress(DeniedError):  # reading may be allowed where listing is not
                found = {name: info.size for name, info in self.store.list_folder().items() if info}
        others = [name for name in names if name not in found]
        return found | dict(zip(others, self.store.map(self.size, others), strict=True))

    def pieces(self, name: str) -> Iterator[bytes]:
        starts = itertools.count(0, PIECE)
        at_once = 1  # most files are one piece
        try:
            while True:
                some = list(itertools.islice(starts, at_once))
                for piece in self.store.map(lambda start: self.store.read(name, start, start + PIECE), some):
                    yield piece
                    if len(piece) < PIECE:
                        return
                at_once = _PIECES_AT_ONCE
        except MissingError as error:
            raise FileNotFoundError(str(error)) from error

    def size(self, name: str) -> int | None:
        found = self.store.find(name)
        return None if found is None or found.is_folder else found.size

    def entries(self, folder: str) -> list[str]:
        with contextlib.suppress(MissingError):
            return [name.rpartition("/")[2] for name in self.store.list_folder(folder)]
        return []

    def write(self, name: str, data: bytes) -> None:
        self._create(name, lambda fs, path: fs.pipe_file(path, data))

    @contextlib.contextmanager
    def workspace(self, folder: str) -> Iterator[Path]:
        def upload(file: Path) -> None:
            name = join(folder, file.relative_to(local).as_posix())
            parts = {"chunksize": multipart.part_size(file.stat().st_size)} if self.store.is_s3 else {}
            self._create(name, lambda fs, path: fs.put_file(str(file), path, **parts))

        with tempfile.TemporaryDirectory(prefix="imgpack-") as local:
            yield Path(local)
            self.store.map(upload, list(filter(Path.is_file, Path(local).rglob("*"))))

    @contextlib.contextmanager
    def moving(self, pairs: dict[str, str]) -> Iterator[Callable[[], None]]:
        sizes = {old: size for old, size in self.sizes(list(pairs)).items() if size is not None}
        large = {old: size for old, size in sizes.items() if self.store.is_s3 and size > multipart.LEAST_FILE}

        def move_one(old: str) -> None:
            if old in copies:
                copies[old].complete()
            else:
                source = self.store.call(old, lambda fs, path: path)
                self._create(pairs[old], lambda fs, path: fs.cp_file(source, path))
            self._remove_one(old)

        def move() -> None:
            self.store.map(move_one, list(sizes))

        with multipart.copying(self.store, pairs, large) as copies:
            yield move

    def remove(self, names: Iterable[str]) -> None:
        self.store.map(self._remove_one, list(names))

    def _remove_one(self, name: str) -> None:
        with contextlib.suppress(MissingError):
            self.store.call(name, lambda fs, path: fs.rm_file(path))

    def remove_tree(self, name: str) -> None:
        def kinds(fs: Any, path: str) -> dict[str, str]:
            found = fs.find(path, withdirs=not fs.async_impl, detail=True)
            return {name + each.partition(path)[2]: facts["type"] for each, facts in found.items()}

        with contextlib.suppress(MissingError):
            found = self.store.call(name, kinds)
            self.remove(each for each, kind in found.items() if kind != "directory")
            for folder in sorted((each for each, kind in found.items() if kind == "directory"), reverse=True):
                self.remove_if_empty(folder)

    def remove_if_empty(self, folder: str) -> None:
        """Does nothing on an object store, which has no folders, and where this could remove a bucket."""
        with contextlib.suppress(ImgpackError):
            if self.store.call(folder, lambda fs, path: not fs.async_impl) and not self.entries(folder):
                self.store.call(folder, lambda fs, path: fs.rmdir(path))

    def _create(self, name: str, request: Callable[[Any, str], None]) -> None:
        def in_its_folder(fs: Any, path: str) -> None:
            if not fs.async_impl:  # an object store would try to make the bucket
                fs.makedirs(path.rpartition("/")[0], exist_ok=True)
            request(fs, path)

        try:
            self.store.call(name, in_its_folder)
        except MissingError as error:
            raise ImgpackError(f"{self.root}: there is no such bucket. Create it, or check the URL.") from error
