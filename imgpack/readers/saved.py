"""Indexes that `imgpack index` saves for data that is not a pack. They are never written among the data."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from imgpack.dataset.index import load_index, write_index
from imgpack.errors import warn
from imgpack.options import PathLike
from imgpack.storage import Files, file_checksum, file_stamp, user_cache

VERSION = 2  # used only to index a pack's data files that have fields; other indexes are still version 1
SEEK = "index.seek"
UNPACKED = "unpacked.bin"
_INDEX = "index.arrow"
_SUMMARY = "saved.json"


def stamp(paths: Iterable[str], count: int = 0) -> str:
    """A digest of the files' names, sizes and modification times."""
    digest = hashlib.sha256(b"%d" % count)
    for path in paths:
        if found := file_stamp(path):
            digest.update(b"%s\0%d %d\0" % (os.fsencode(path), found.size, found.modified))
    return digest.hexdigest()


class Saved(NamedTuple):
    folder: Path
    index: pa.Table
    notes: dict[str, Any]

    def seek_files(self, shards: int) -> Files | None:
        """One file serves every shard."""
        return Files([str(self.folder / SEEK)] * shards) if (self.folder / SEEK).exists() else None


class Slot:
    """The folder for one source's index. `reading` is whatever else decides what the source's rows are."""

    def __init__(self, path: str, index_dir: PathLike | None, *reading: Any) -> None:
        root = os.path.abspath(os.path.expanduser(index_dir or os.path.join(user_cache(), "indexes")))
        digest = hashlib.sha256(json.dumps([path, *reading]).encode()).hexdigest()[:16]
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", os.path.basename(path))[:40]
        self.path = path
        self.reading = reading
        self.folder = Path(root, f"{name}-{digest}")

    def within(self, index_dir: PathLike | None) -> "Slot":
        return Slot(self.path, index_dir, *self.reading)

    def load(self, current_stamp: Callable[[], str] | None) -> Saved | None:
        """Returns the saved index if it is intact and up to date.

        Without `current_stamp`, the caller must check its age.
        """
        found = self._read(current_stamp) if os.path.exists(self.folder / _SUMMARY) else None
        if isinstance(found, str) and current_stamp:
            warn(f"{self.path}: its saved index {found}, so it is not used. Run `imgpack index` on it again.")
        return found if isinstance(found, Saved) else None

    def _read(self, current_stamp: Callable[[], str] | None) -> Saved | str:
        """The saved index, or what is wrong with it."""
        try:
            summary = json.loads((self.folder / _SUMMARY).read_bytes())
            if summary["version"] not in range(1, VERSION + 1):
                return "is of another version of imgpack"
            if current_stamp and summary["stamp"] != current_stamp():
                return "is older than a change to the data"
            index = load_index(self.folder / _INDEX, summary["crc32c"])
            if index is None or summary["files"] != _sizes(self.folder):
                return "is damaged"
            return Saved(self.folder, index.replace_schema_metadata(), json.loads(index.schema.metadata[b"notes"]))
        except (OSError, ValueError, KeyError, TypeError):
            return "is damaged"

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{self.folder.name}-", dir=self.folder.parent) as holder:
            (stage := Path(holder, "new")).mkdir()  # with the user's own permissions, so that it can be shared
            yield stage

    def publish(self, stage: Path, index: pa.Table, data_stamp: str, notes: dict[str, Any]) -> None:
        write_index(index.replace_schema_metadata({"notes": json.dumps(notes)}), stage / _INDEX)
        version = VERSION if "fields" in notes else 1
        summary = {"version": version, "path": self.path, "stamp": data_stamp, "files": _sizes(stage)}
        (stage / _SUMMARY).write_text(json.dumps({**summary, "crc32c": file_checksum(stage / _INDEX)}, indent=1) + "\n")
        shutil.rmtree(self.folder, ignore_errors=True)
        stage.rename(self.folder)


def _sizes(folder: Path) -> dict[str, int]:
    return {name: (folder / name).stat().st_size for name in (_INDEX, SEEK, UNPACKED) if (folder / name).exists()}
