"""Finds and opens packs of every format, on a disk or at a URL."""

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset import RangeSource
from imgpack.dataset.index import concatenated, load_index, parse_index
from imgpack.dataset.manifest import INDEX_NAME, MANIFEST, PACK_PART, REPLACING, SPLIT_NAMES, STAGING, WHOLE, Manifest
from imgpack.errors import DamagedError, ImgpackError, listed
from imgpack.parallel import ordered_map
from imgpack.readers.edited import half_edited
from imgpack.readers.index_copy import StoredExtras, copied_index, damaged_index, is_large
from imgpack.storage import PIECE, Cache, LocalPlace, Place, join
from imgpack.storage.remote.failures import DeniedError
from imgpack.storage.remote.place import RemotePlace
from imgpack.storage.shared_table import TableCache


class PackSource(RangeSource):
    manifest: Manifest
    _table_cache: TableCache | None = None  # set if the index is mapped from a shared copy
    _extras: StoredExtras | None = None  # set if that copy leaves out the extras

    def __init__(
        self, place: Place, manifest: Manifest, cache: Cache | None, table_cache: TableCache | None = None
    ) -> None:
        """Without `table_cache`, even a large index is read into memory."""
        self.place = place
        self.manifest = manifest
        self._table_cache = table_cache if is_large(manifest) else None
        # An index on a disk is checked as it is read. A remote one may come from the cache instead.
        needed = manifest.data_files if isinstance(place, LocalPlace) else [*manifest.indexes, *manifest.data_files]
        sizes = place.sizes([*needed, *manifest.seek_files])
        for name in needed:
            check_size(place.path(name), sizes[name], manifest.files[name]["size"])
        index = self._load_index(cache)
        if len(index) != manifest.count:
            raise DamagedError(f"{place.path(MANIFEST)}: it does not fit the index. Delete it; run `imgpack index`.")
        super().__init__(place.root, manifest.format, index, manifest.classes, place.files(manifest.data_files))
        self.fields = manifest.fields
        self.bands = manifest.bands
        if manifest.seek_files and all(sizes[name] is not None for name in manifest.seek_files):
            self.seek_files = place.files([shard["seek"] or "" for shard in manifest.shards])

    def __getstate__(self) -> dict[str, Any]:
        """An index on a disk is left out, to keep the pickle small. Unpickling reads it again."""
        is_on_disk = isinstance(self.place, LocalPlace) or self.cache is not None or self._table_cache is not None
        return {**super().__getstate__(), "index": None if is_on_disk else self.index, "_extras": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "place" not in state:  # an earlier release's pickle
            self.place = RemotePlace(state["store"]) if "store" in state else LocalPlace(self.path)
        if self.index is None:  # loading also checks it again, since the pack may have been overwritten
            self.index = self._load_index(self.cache)

    def extras_texts(self, rows: np.ndarray) -> list[str | None]:
        return self._extras.texts(rows) if self._extras else super().extras_texts(rows)

    def _load_index(self, cache: Cache | None) -> pa.Table:
        if self._table_cache is None:
            return read_index(self.place, self.manifest, cache)
        index, self._extras = copied_index(self.place, self.manifest, self._table_cache)
        return index


def read_index(place: Place, manifest: Manifest, cache: Cache | None = None) -> pa.Table:
    return concatenated(_index_file(place, manifest, name, cache) for name in manifest.indexes)


def _index_file(place: Place, manifest: Manifest, name: str, cache: Cache | None) -> pa.Table:
    size = manifest.files[name]["size"]
    checksum = manifest.files[name]["crc32c"]
    if isinstance(place, LocalPlace):
        if (index := load_index(place.path(name), checksum)) is None:
            raise damaged_index(place, name)
        return index
    entry = f"index-{size}-{checksum:08x}-{manifest.files[manifest.data_files[0]]['crc32c']:08x}"
    data: Any = cache and cache.get(entry)
    if data is None:
        assert isinstance(place, RemotePlace)
        starts = np.arange(0, size, PIECE)
        sizes = np.minimum(size - starts, PIECE)
        data = place.files([name]).read_together(np.zeros_like(starts), starts, sizes).data.data
        if crc32c(data) != checksum:
            raise damaged_index(place, name)
        if cache:
            cache.put({entry: data})
            data = cache.get(entry) or data
    return parse_index(pa.py_buffer(data))


def read_manifest(place: Place) -> Manifest | None:
    data = place.read(MANIFEST)
    return None if data is None else Manifest.parse(data, place.path(MANIFEST))


def read_manifests(place: Place) -> dict[str, Manifest]:
    """Returns the manifests by split, even if packing has not finished. The place's own manifest is under WHOLE."""
    return {split: found for split in (WHOLE, *SPLIT_NAMES) if (found := read_manifest(place.under(split)))}


def finished_packs(place: Place) -> dict[str, Manifest]:
    """Returns the manifests of the packs here, by split or under WHOLE. Raises if a pack is incomplete."""
    is_local = isinstance(place, LocalPlace)  # at a URL each check is a request, which a server may refuse
    manifest = visible_manifest(place)
    if (is_local or (not manifest and _has_an_index(place))) and (edited := half_edited(place)):
        return edited
    if manifest:
        outer, name = place.parent()
        if is_local and name in SPLIT_NAMES and _has(outer, REPLACING):  # its siblings may not be there yet
            raise unfinished(outer.root)
        return {WHOLE: manifest}
    places = [place.under(split) for split in SPLIT_NAMES]
    found = map(visible_manifest, places) if is_local else ordered_map(visible_manifest, places, len(places))
    manifests = {split: manifest for split, manifest in zip(SPLIT_NAMES, found, strict=True) if manifest}
    if manifests or is_local:
        if _has(place, REPLACING):
            raise unfinished(place.root)
        for split in sorted(set(SPLIT_NAMES) - manifests.keys()):
            _check_has_no_remains(place.under(split))
    return manifests


def visible_manifest(place: Place) -> Manifest | None:
    with contextlib.suppress(DeniedError):  # without the right to list, a missing file is "denied"
        return read_manifest(place)
    return None


def _check_has_no_remains(place: Place) -> None:
    with contextlib.suppress(PermissionError):  # listing the images will say so
        names = place.entries("") if isinstance(place, LocalPlace) else []
        if any(map(PACK_PART.fullmatch, names)) or _has(place, INDEX_NAME.format(0)):
            raise unfinished(place.root) if STAGING in names else lost_manifest(place.root)


def _has_an_index(place: Place) -> bool:
    names = [join(split, INDEX_NAME.format(0)) for split in (WHOLE, *SPLIT_NAMES)]
    return any(ordered_map(lambda name: _has(place, name), names, len(names)))


def _has(place: Place, name: str) -> bool:
    with contextlib.suppress(DeniedError):
        return place.size(name) is not None
    return False


def check_is_no_pack(path: str, names: Collection[str]) -> None:
    """Raises if a folder with these entries and no manifest is an unfinished or damaged pack."""
    if STAGING in names:
        raise unfinished(path)
    if any(map(PACK_PART.fullmatch, names)):
        raise lost_manifest(path)


def check_holds_no_packs(path: str, keys: Collection[str]) -> None:
    if packs := sorted(key.rpartition("/")[0] for key in keys if key.endswith((f"/{MANIFEST}", f"/{STAGING}"))):
        raise ImgpackError(f"{path}: it holds packs ({listed(packs, 5)}). Open one, or a list of them.")


def unfinished(path: object) -> ImgpackError:
    return ImgpackError(f"{path}: packing has not finished. Wait for it, or run the same command again.")


def lost_manifest(path: str) -> DamagedError:
    cause = f"this is a pack without its {MANIFEST}, so it may be incomplete"
    return DamagedError(f"{path}: {cause}. Restore that file, or rebuild it with `imgpack index`.")


def check_size(path: str, size: int | None, expected: int) -> None:
    if size is None:
        raise DamagedError(f"{path}: this file of the pack is missing. Restore it, or pack again.")
    if size != expected:
        cause = "truncated" if size < expected else "not the pack's own"
        raise DamagedError(f"{path}: the file is {cause}: {size} bytes, not {expected}. Restore it, or pack again.")
