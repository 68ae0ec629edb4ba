"""The packs that a place already holds, read without touching their data files."""

import os
import re
from typing import Any

import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset.manifest import MANIFEST, SPLIT_NAMES, Manifest
from imgpack.options import PathLike
from imgpack.packers.store import LocalStore, Store, join
from imgpack.readers.api import WHOLE
from imgpack.readers.pack import damaged_index


def open_store(place: PathLike, storage_options: dict[str, Any] | None = None) -> Store:
    text = os.fspath(place).removeprefix("file://")
    if not re.match(r"[\w+:.-]+://", text):
        return LocalStore(text)
    from imgpack.packers.remote_store import RemoteStore

    return RemoteStore(text, storage_options)


def read_manifests(store: Store) -> dict[str, Manifest]:
    """By split; under WHOLE, that of the place itself."""
    found = {split: store.read(join(split, MANIFEST)) for split in (WHOLE, *SPLIT_NAMES)}
    return {
        split: Manifest.parse(data, store.path(join(split, MANIFEST)))
        for split, data in found.items()
        if data is not None
    }


def read_index(store: Store, split: str, manifest: Manifest) -> pa.Table:
    tables = []
    for name in manifest.indexes:
        data = store.read(join(split, name))
        if data is None or crc32c(data) != manifest.files[name]["crc32c"]:
            raise damaged_index(store.path(join(split, name)))
        tables.append(pa.ipc.open_file(pa.py_buffer(data)).read_all())
    return pa.concat_tables(tables)
