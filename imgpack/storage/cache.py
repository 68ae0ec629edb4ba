"""A bounded folder of fetched bytes that processes share. Each entry is a file that ends with its own checksum."""

import contextlib
import fcntl
import mmap
import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from crc32c import crc32c

from imgpack.errors import explained, warn
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import Paths, fixed
from imgpack.storage.chunks import if_sound, merged, reading_kernels
from imgpack.storage.ledger import Ledger, on_disk

_OWN_FOLDER = "imgpack-cache"  # nothing outside it is ever removed
_INCOMING = ".incoming"
_MAP_FROM = 16 << 20  # large entries, such as indexes, share their pages between processes


class Cache:
    """A disk cache that evicts only entries that nobody has used since it was opened, the oldest first.

    An epoch reads every sample once, so evicting one of a dataset's samples for another gains nothing.
    """

    def __init__(self, folder: str | os.PathLike[str], limit: int) -> None:
        self.folder = os.path.join(os.path.abspath(os.path.expanduser(folder)), _OWN_FOLDER)
        self.limit = limit
        self._opened = time.time()
        self._is_full = False
        with explained(folder, "Give a cache_dir that you may write to."), self.room(0):
            pass  # which evicts if the limit is lower than last time

    def through(self, names: Sequence[str], fetch: Callable[[list[int]], list[Any]]) -> list[Any]:
        """Returns the named entries. `fetch` gets the indices of absent or damaged ones, and returns their bytes."""
        items = [self.get(name) for name in names]
        if missing := [at for at, item in enumerate(items) if item is None]:
            for at, item in zip(missing, fetch(missing), strict=True):
                items[at] = item
            self.put({names[at]: items[at] for at in missing})
        return items

    def chunk_through(
        self, names: np.ndarray, sizes: np.ndarray, fetch: Callable[[np.ndarray], Ragged]
    ) -> Ragged | None:
        """As `through`, for the loader. Each row of `names` is a name's bytes. None if an entry is damaged."""
        count, width = names.shape
        paths = Paths.of(os.fsencode(self.folder + "/"), names, np.arange(0, (count + 1) * width, width))
        opened = int(self._opened * 1e9)
        found = if_sound(*reading_kernels().read_entries(paths, fixed(sizes), np.arange(count), opened))
        if found is None:
            return None
        missing = np.flatnonzero(found.ends - found.starts != sizes)
        if len(missing) == 0:
            return found
        fetched = fetch(missing)
        if not self._is_full:
            self.put({names[place].tobytes().decode(): fetched.item(at) for at, place in enumerate(missing.tolist())})
        return fetched if len(missing) == count else merged([(np.arange(count), found), (missing, fetched)], count)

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
            if entry[-4:] != _checksum(name, entry[:-4]):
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
        """Stores as many entries as fit. A failure is not an error, since they can be fetched again."""
        costs = {name: on_disk(len(data) + 4) for name, data in entries.items() if len(data)}
        costs = {name: cost for name, cost in costs.items() if cost <= self.limit}
        if self._is_full or not costs:
            return
        try:
            with self.room(sum(costs.values())) as granted:
                written = []
                for name, cost in costs.items():
                    if cost > granted:
                        self._is_full = True
                        continue
                    granted -= cost
                    with open(f"{self.folder}/{_INCOMING}", "wb") as file:
                        file.writelines((entries[name], _checksum(name, entries[name])))
                    os.replace(file.name, f"{self.folder}/{name}")
                    written.append(name)
                Ledger(self.folder).enqueue(written)
        except OSError as error:
            self._is_full = True
            warn(f"{self.folder}: {error.strerror}, so no more is cached. Free some space, or lower cache_size.")

    def pin(self, name: str) -> int:
        """Make an entry that is a folder, if there is none. It is not evicted until the descriptor is closed."""
        path = os.path.join(self.folder, name)
        with self.room(0), contextlib.ExitStack() as on_failure:
            os.makedirs(path, exist_ok=True)
            descriptor = os.open(path, os.O_RDONLY)
            on_failure.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.utime(path)
            on_failure.pop_all()
        return descriptor

    def room(self, wanted: int) -> contextlib.AbstractContextManager[int]:
        """Hold the cache's lock, and give how many of the wanted bytes may be added meanwhile."""
        return Ledger(self.folder).room(wanted, self.limit, self._opened)


def user_cache() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "imgpack")


def _checksum(name: str, data: Any) -> bytes:
    return crc32c(data, crc32c(name.encode())).to_bytes(4, "little")
