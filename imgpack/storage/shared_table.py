"""An Arrow table that one process makes and all on the machine map. It lies in a cache, and is never rewritten."""

import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from imgpack.errors import ImgpackError, warn
from imgpack.storage.cache import Cache
from imgpack.storage.files import file_stamp
from imgpack.storage.ledger import on_disk
from imgpack.storage.locks import file_lock
from imgpack.storage.place import sync

_TABLE = "table.arrow"
_STAMP = "stamp"  # the table's size and time, once it is whole and on the disk
_STAMP_SIZE = 48


class TableCache(NamedTuple):
    """The cache that holds such tables. Nothing is written there until one is asked for."""

    folder: str | os.PathLike[str]
    limit: int

    def table(self, name: str, make: Callable[[], pa.Table], path: str) -> pa.Table:
        """The table cached as `name`, which must identify what `make` returns. If it cannot be cached, this warns."""
        made = None
        is_making = False
        try:
            cache = Cache(self.folder, self.limit)
            entry = _PinnedFolder(cache, name)
            with file_lock(entry.folder / _STAMP) as stamp_file:  # one rank makes it, and the others find it done
                if os.pread(stamp_file, _STAMP_SIZE, 0) != entry.stamp():
                    is_making = True
                    made = make()
                    is_making = False
                    entry.store(made)
                    os.pwrite(stamp_file, entry.stamp(), 0)
                return entry.mapped()
        except (OSError, ImgpackError) as error:
            if is_making:
                raise
            cause = f"its index cannot be kept in {self.folder} ({getattr(error, 'strerror', None) or error})"
            remedy = "Raise cache_size, or set XDG_CACHE_HOME or cache_dir to a local disk with room."
            warn(f"{path}: {cause}, so each process reads all of it at each open. {remedy}")
        return make() if made is None else made


class _PinnedFolder:
    """A cache entry that is not evicted while this object lives."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._cache = cache
        self.folder = Path(cache.folder, name)
        self._path = self.folder / _TABLE
        weakref.finalize(self, os.close, cache.pin(name))

    def stamp(self) -> bytes:
        found = file_stamp(str(self._path))
        return (b"%d %d" % (found.size, found.modified) if found else b"").ljust(_STAMP_SIZE)

    def store(self, table: pa.Table) -> None:
        self._path.unlink(missing_ok=True)  # since another process may have it mapped
        size = _write(table, pa.MockOutputStream())
        wanted = on_disk(size) + on_disk(_STAMP_SIZE)
        try:
            with self._cache.room(wanted if wanted <= self._cache.limit else 0) as granted:
                if granted < wanted:
                    raise ImgpackError(f"it needs {wanted:,} bytes")
                self._path.touch()
                os.truncate(self._path, size)  # so that it counts against the limit from the start
            with self._path.open("r+b") as file:
                _write(table, pa.PythonFile(file, "w"))
            sync(self._path)
            self._path.chmod(self._path.stat().st_mode & 0o444)
        except BaseException:
            self._path.unlink(missing_ok=True)
            raise

    def mapped(self) -> pa.Table:
        with self._path.open("rb") as file:
            mapping = _PinningMap(file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.entry = self
        return pa.ipc.open_file(pa.py_buffer(mapping)).read_all()


class _PinningMap(mmap.mmap):
    entry: _PinnedFolder


def _write(table: pa.Table, file: pa.NativeFile) -> int:
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    return int(file.tell())
