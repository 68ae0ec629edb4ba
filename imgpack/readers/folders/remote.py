"""Loose files behind a URL: one request for each, many at a time."""

from collections.abc import Iterator
from typing import Any

from imgpack.errors import DamagedError
from imgpack.readers.folders.names import NEVER_IMAGES, PICTURE_SUFFIXES, suffix
from imgpack.readers.folders.patterns import expression_of
from imgpack.readers.folders.tree import Entry, Tree
from imgpack.storage.remote.place import RemoteFiles
from imgpack.storage.remote.store import Info, Store


class RemoteTree(Tree):
    is_remote = True

    def __init__(self, store: Store, listing: dict[str, Info]) -> None:
        self.store = store
        self.listing = listing
        self.path = store.url
        # Files with unknown extensions are recognized by their first bytes, which are fetched in parallel.
        telling = PICTURE_SUFFIXES | NEVER_IMAGES
        unsure = [key for key, info in listing.items() if info.size and suffix(key) not in telling]
        self._heads = dict(zip(unsure, store.map(super().head, unsure), strict=True))

    @classmethod
    def matching(cls, store: Store, pattern: str) -> "RemoteTree":
        """Lists the files that match the pattern, or all files if it is empty."""
        expression = expression_of(pattern or "**/*")
        tree = cls(store, {key: info for key, info in store.walk().items() if expression.fullmatch(key)})
        tree.selection = pattern
        return tree

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_heads": {}}

    def walk(self) -> Iterator[Entry]:
        return (Entry(key, info.size, info.is_folder) for key, info in self.listing.items())

    def read(self, keys: list[str]) -> list[bytes]:
        return self.store.map(self.read_file, keys)

    def file(self, key: str) -> RemoteFiles:
        return RemoteFiles(self.store, [key])

    def head(self, key: str) -> bytes:
        return self._heads.get(key) or super().head(key)

    def read_file(self, key: str, most: int | None = None) -> bytes:
        size = self.listing[key].size
        data = self.store.read(key, 0, most or size + 1)
        if len(data) != size and not most:
            raise DamagedError(f"{self.store.where(key)}: it has changed since the folder was opened. Open it again.")
        return data
