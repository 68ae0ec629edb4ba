"""A destination behind an fsspec URL. Shards are made in a temporary folder and then uploaded."""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import fsspec

from imgpack.errors import ImgpackError, missing_extra
from imgpack.packers.store import Store, join


class RemoteStore(Store):
    def __init__(self, url: str, storage_options: dict[str, Any] | None) -> None:
        self.root = re.sub(r"://[^/]*@", "://", url).rstrip("/")  # for messages, so without a password
        try:
            # Other machines write here too, so no listing may be remembered.
            self._fs, self._base = fsspec.url_to_fs(url, **{"use_listings_cache": False, **(storage_options or {})})
        except (ImportError, ValueError) as error:
            if url.startswith("s3"):
                raise missing_extra("s3", f"{self.root} needs s3fs") from error
            raise ImgpackError(f"{self.root}: {error}. Check the URL, or install what fsspec needs.") from error

    @contextlib.contextmanager
    def _at(self, name: str) -> Iterator[str]:
        """The file system's name for it. Each client library has errors of its own; they become ours."""
        try:
            yield join(self._base.rstrip("/"), name)
        except (FileNotFoundError, ImgpackError):
            raise
        except Exception as error:
            raise ImgpackError(
                f"{self.path(name)}: {error or type(error).__name__}. Check the address and the credentials, "
                "then run the same command again."
            ) from error

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self._at(name) as path, self._fs.open(path, "rb") as file:
            yield file

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as path:
            return self._fs.cat_file(path)
        return None

    def size(self, name: str) -> int | None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as path:
            found = self._fs.info(path)
            return found["size"] if found["type"] == "file" else None
        return None

    def entries(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._at(folder) as path:
            found = [name.rstrip("/") for name in self._fs.ls(path, detail=False)]
            return [name.rpartition("/")[2] for name in found if name != path]
        return []

    def write(self, name: str, data: bytes) -> None:
        with self._at(name) as path:
            self._fs.pipe_file(self._with_folder(path), data)

    @contextlib.contextmanager
    def workspace(self, folder: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="imgpack-") as local:
            yield Path(local)
            for file in filter(Path.is_file, Path(local).rglob("*")):
                with self._at(join(folder, file.relative_to(local).as_posix())) as path:
                    self._fs.put_file(str(file), self._with_folder(path))

    def move(self, pairs: Iterable[tuple[str, str]]) -> None:
        def move_one(pair: tuple[str, str]) -> None:
            if self.size(pair[0]) is not None:
                with self._at(pair[0]) as old, self._at(pair[1]) as new:
                    self._fs.cp_file(old, self._with_folder(new))
                    self._fs.rm_file(old)

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(move_one, pairs))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError), self._at(name) as path:
                self._fs.rm_file(path)

    def remove_tree(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._at(name) as path:
            for file in self._fs.find(path):
                self._fs.rm_file(file)

    def _with_folder(self, path: str) -> str:
        if not self._fs.async_impl:  # the object stores need no folders, and would try to make the bucket
            self._fs.makedirs(path.rpartition("/")[0], exist_ok=True)
        return path
