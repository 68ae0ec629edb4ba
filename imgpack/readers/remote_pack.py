"""A pack behind a URL. Its index is fetched whole; samples are read as byte ranges, in every format."""

from typing import Any

import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset.manifest import Manifest
from imgpack.dataset.source import RangeSource
from imgpack.errors import DamagedError
from imgpack.storage.cache import Cache
from imgpack.storage.remote.failures import DeniedError
from imgpack.storage.remote.files import RemoteFiles, pieces
from imgpack.storage.remote.store import Info, Store

_LIST_FROM = 32  # files; fewer are quicker to ask about one by one


class RemotePackSource(RangeSource):
    def __init__(self, store: Store, manifest: Manifest, cache: Cache | None) -> None:
        self.store, self.manifest = store, manifest
        data = [shard["data"] for shard in manifest.shards]
        seeks = [shard["seek"] or "" for shard in manifest.shards]
        found = _look_up(store, [*manifest.indexes, *data, *filter(None, seeks)])
        for name in (*manifest.indexes, *data):
            _check_size(store.where(name), found.get(name), manifest.files[name]["size"])
        super().__init__(store.url, manifest.format, self._index(cache), manifest.classes, RemoteFiles(store, data))
        if any(seeks) and all(found.get(name) for name in seeks if name):
            self.seek_files = RemoteFiles(store, seeks)

    def __getstate__(self) -> dict[str, Any]:
        # From a cache it is mapped again, so that processes share its pages.
        return {**super().__getstate__(), "index": self.index if self._cache is None else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self.index is None:
            self.index = self._index(self._cache)

    def _index(self, cache: Cache | None) -> pa.Table:
        files = (pa.py_buffer(self._index_file(name, cache)) for name in self.manifest.indexes)
        return pa.concat_tables(pa.ipc.open_file(file).read_all() for file in files)

    def _index_file(self, name: str, cache: Cache | None) -> Any:
        size, checksum = self.manifest.files[name]["size"], self.manifest.files[name]["crc32c"]
        entry = f"index-{size}-{checksum:08x}-{self.manifest.files[self.manifest.shards[0]['data']]['crc32c']:08x}"
        if cache and (data := cache.get(entry)) is not None:
            return data
        fetched = b"".join(self.store.map(lambda piece: self.store.read(name, *piece), pieces(size)))
        if crc32c(fetched) != checksum:
            raise DamagedError(
                f"{self.store.where(name)}: the index is damaged or belongs to another pack. Upload it again."
            )
        if cache is None:
            return fetched
        cache.put({entry: fetched})
        return cache.get(entry) or fetched


def _look_up(store: Store, names: list[str]) -> dict[str, Info | None]:
    listed: dict[str, Info | None] = {}
    if len(names) > _LIST_FROM and not store.is_http:
        try:
            listed = store.list_folder()
        except DeniedError:  # reading may be allowed where listing is not
            listed = {}
    others = [name for name in names if not listed.get(name)]
    return listed | dict(zip(others, store.map(store.find, others), strict=True))


def _check_size(where: str, found: Info | None, expected: int) -> None:
    if found is None:
        raise DamagedError(f"{where}: this file of the pack is missing. Restore it, or pack again.")
    if found.size != expected:
        cause = "truncated" if found.size < expected else "not the pack's own"
        raise DamagedError(
            f"{where}: the file is {cause}: {found.size} bytes, not {expected}. Restore it, or pack again."
        )
