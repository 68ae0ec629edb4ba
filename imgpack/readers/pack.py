"""Opens a pack through its manifest and index. The same few lines serve every format."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from imgpack.dataset.index import map_index
from imgpack.dataset.manifest import MANIFEST, Manifest
from imgpack.dataset.source import RangeSource
from imgpack.errors import DamagedError
from imgpack.storage import Files, file_checksum


class PackSource(RangeSource):
    def __init__(self, folder: Path) -> None:
        self.manifest = manifest = Manifest.parse((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))
        data = [shard["data"] for shard in manifest.shards]
        for name in (*manifest.indexes, *data):
            _check_size(folder / name, manifest.files[name]["size"])
        for name in manifest.indexes:
            if file_checksum(folder / name) != manifest.files[name]["crc32c"]:
                raise DamagedError(
                    f"{folder / name}: the index is damaged or belongs to another pack. Rebuild it: `imgpack index`."
                )
        files = Files([str(folder / name) for name in data])
        super().__init__(str(folder), manifest.format, _map(folder, manifest), manifest.classes, files)
        seeks = [folder / (shard["seek"] or "") for shard in manifest.shards]
        if any(shard["seek"] for shard in manifest.shards) and all(path.exists() for path in seeks):
            self.seek_files = Files([str(path) for path in seeks])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "index": None}  # mapped again, so that processes share its pages

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.index = _map(Path(self.path), self.manifest)


def _map(folder: Path, manifest: Manifest) -> pa.Table:
    return pa.concat_tables(map_index(folder / name) for name in manifest.indexes)


def _check_size(path: Path, expected: int) -> None:
    if not path.is_file():
        raise DamagedError(f"{path}: this file of the pack is missing. Restore it, or pack again.")
    if (size := path.stat().st_size) != expected:
        cause = "truncated" if size < expected else "not the pack's own"
        raise DamagedError(f"{path}: the file is {cause}: {size} bytes, not {expected}. Restore it, or pack again.")
