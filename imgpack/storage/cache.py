"""A bounded folder of fetched bytes that processes share. Each entry is a file that ends with its own checksum."""

import contextlib
import fcntl
import mmap
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from crc32c import crc32c

from imgpack.errors import explained, warn
from imgpack.storage.locks import file_lock

_OWN_FOLDER = "imgpack-cache"  # nothing outside it is ever removed
_LEDGER, _INCOMING = ".ledger", ".incoming"
_BLOCK = 4096  # what a file takes on a disk is a multiple of this
_MAP_FROM = 16 << 20  # large entries, such as indexes, share their pages between processes


class Cache:
    """It makes room only from entries that nobody has used since it was opened, oldest first.

    An epoch reads every sample once, so evicting one of a dataset's samples for another gains nothing.
    """

    def __init__(self, folder: str | os.PathLike[str], limit: int) -> None:
        self.folder = os.path.join(os.path.abspath(os.path.expanduser(folder)), _OWN_FOLDER)
        self.limit, self._opened, self._is_full = limit, time.time(), False
        with explained(folder, "Give a cache_dir that you may write to."), self.room(0):
            pass  # which evicts if the limit is lower than last time

    def through(self, names: Sequence[str], fetch: Callable[[list[int]], list[Any]]) -> list[Any]:
        """The named entries. `fetch` gets the places of those that are absent or damaged, and returns their bytes."""
        items = [self.get(name) for name in names]
        if missing := [at for at, item in enumerate(items) if item is None]:
            for at, item in zip(missing, fetch(missing), strict=True):
                items[at] = item
            self.put({names[at]: items[at] for at in missing})
        return items

    def get(self, name: str) -> memoryview | None:
        try:
            descriptor = os.open(f"{self.folder}/{name}", os.O_RDONLY)
        except OSError:
            return None
        try:
            status = os.fstat(descriptor)
            if status.st_size < _MAP_FROM:
                entry = memoryview(os.read(descriptor, status.st_size))
            else:
                entry = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
            if entry[-4:] != _seal(name, entry[:-4]):
                os.unlink(f"{self.folder}/{name}")
                return None
            if status.st_mtime < self._opened:
                with contextlib.suppress(PermissionError):
                    os.utime(descriptor)
            return entry[:-4]
        except OSError:
            return None
        finally:
            os.close(descriptor)

    def put(self, entries: dict[str, Any]) -> None:
        """Store as many as fit. Failing to is no error, since they can be fetched again."""
        costs = {name: on_disk(len(data) + 4) for name, data in entries.items() if len(data)}
        costs = {name: cost for name, cost in costs.items() if cost <= self.limit}
        if self._is_full or not costs:
            return
        try:
            with self.room(sum(costs.values())) as granted:
                for name, cost in costs.items():
                    if cost > granted:
                        self._is_full = True
                        continue
                    granted -= cost
                    with open(f"{self.folder}/{_INCOMING}", "wb") as file:
                        file.writelines((entries[name], _seal(name, entries[name])))
                    os.replace(file.name, f"{self.folder}/{name}")
        except OSError as error:
            self._is_full = True
            warn(f"{self.folder}: {error.strerror}, so no more is cached. Free some space, or lower cache_size.")

    @contextlib.contextmanager
    def room(self, wanted: int) -> Iterator[int]:
        """Hold the cache's lock, and give how many of the wanted bytes may be added meanwhile."""
        os.makedirs(self.folder, exist_ok=True)
        with file_lock(f"{self.folder}/{_LEDGER}") as ledger:
            # The ledger is charged before anything is written, so after a crash it errs on the high side.
            noted = os.pread(ledger, 20, 0)
            used = int(noted) if noted.isdigit() else None
            if used is None or used + wanted > self.limit:
                used = self._evict(wanted)
            granted = max(min(wanted, self.limit - used), 0)
            os.pwrite(ledger, b"%020d" % (used + granted), 0)
            yield granted

    def _evict(self, wanted: int) -> int:
        """Count what is there, make room, and return the bytes in use."""
        with os.scandir(self.folder) as found:
            entries = sorted(filter(None, (_weighed(entry) for entry in found if entry.name[0] != ".")))
        used = sum(size for _, size, _ in entries)
        if used + wanted <= self.limit:
            return used
        for last_use, size, name in entries:  # a tenth more than is needed, so that counting is rare
            if used + wanted <= 0.9 * self.limit or (last_use >= self._opened and used <= self.limit):
                break
            used -= size if _remove(f"{self.folder}/{name}") else 0
        return used


def user_cache() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "imgpack")


def on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _seal(name: str, data: Any) -> bytes:
    return crc32c(data, crc32c(name.encode())).to_bytes(4, "little")


def _weighed(entry: os.DirEntry[str]) -> tuple[float, int, str] | None:
    try:
        files = [path for path in Path(entry).rglob("*") if path.is_file()] if entry.is_dir() else [entry]
        return entry.stat().st_mtime, sum(on_disk(os.stat(file).st_size) for file in files), entry.name
    except FileNotFoundError:
        return None


def _remove(path: str) -> bool:
    """A folder stays while a reader holds a lock on it."""
    if not os.path.isdir(path):
        Path(path).unlink(missing_ok=True)
        return True
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True
