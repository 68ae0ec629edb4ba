"""Opens a pack through its manifest and index. The same few lines serve every format."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from imgpack.dataset.index import map_index
from imgpack.dataset.manifest import MANIFEST, REPLACING, SPLIT_NAMES, Manifest
from imgpack.dataset.source import RangeSource
from imgpack.errors import DamagedError, ImgpackError
from imgpack.storage import Files, file_checksum


class PackSource(RangeSource):
    def __init__(self, folder: Path) -> None:
        if folder.name in SPLIT_NAMES and (folder.parent / REPLACING).exists():  # its siblings may not be there yet
            raise ImgpackError(
                f"{folder.parent}: packing has not finished. Wait for it, or run the same command again."
            )
        self.manifest = manifest = Manifest.parse((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))
        data = [shard["data"] for shard in manifest.shards]
        for name in data:
            _check_size(folder / name, manifest.files[name]["size"])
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
    """Checked after unpickling too: the pack may have been overwritten since."""
    for name in manifest.indexes:
        if not (folder / name).is_file() or file_checksum(folder / name) != manifest.files[name]["crc32c"]:
            raise damaged_index(str(folder / name))
    return pa.concat_tables(map_index(folder / name) for name in manifest.indexes)


def damaged_index(path: str) -> DamagedError:
    return DamagedError(f"{path}: the index is missing, damaged or another pack's. Rebuild it: `imgpack index`.")


def _check_size(path: Path, expected: int) -> None:
    if not path.is_file():
        raise DamagedError(f"{path}: this file of the pack is missing. Restore it, or pack again.")
    if (size := path.stat().st_size) != expected:
        cause = "truncated" if size < expected else "not the pack's own"
        raise DamagedError(f"{path}: the file is {cause}: {size} bytes, not {expected}. Restore it, or pack again.")
