"""The packs that a place already holds, read without touching their data files."""

import os
from typing import Any

import pyarrow as pa
from crc32c import crc32c

from imgpack.dataset.manifest import MANIFEST, SPLIT_NAMES, Manifest
from imgpack.options import PathLike
from imgpack.readers.api import WHOLE
from imgpack.readers.pack import damaged_index
from imgpack.readers.remote import is_url
from imgpack.storage.place import LocalPlace, Place, join
from imgpack.storage.remote.place import RemotePlace


def open_place(where: PathLike, storage_options: dict[str, Any] | None = None) -> Place:
    text = os.fspath(where).removeprefix("file://")
    return RemotePlace(text, storage_options) if is_url(text) else LocalPlace(text)


def read_manifests(place: Place) -> dict[str, Manifest]:
    """By split; under WHOLE, that of the place itself."""
    found = {split: place.read(join(split, MANIFEST)) for split in (WHOLE, *SPLIT_NAMES)}
    return {
        split: Manifest.parse(data, place.path(join(split, MANIFEST)))
        for split, data in found.items()
        if data is not None
    }


def read_index(place: Place, split: str, manifest: Manifest) -> pa.Table:
    tables = []
    for name in manifest.indexes:
        data = place.read(join(split, name))
        if data is None or crc32c(data) != manifest.files[name]["crc32c"]:
            raise damaged_index(place.path(join(split, name)))
        tables.append(pa.ipc.open_file(pa.py_buffer(data)).read_all())
    return pa.concat_tables(tables)
