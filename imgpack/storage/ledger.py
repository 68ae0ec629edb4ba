"""Tracks how much a cache holds, and which entries to evict next, for all the processes that use it.

Listing a folder of a million entries takes many seconds. So the entries wait in a queue on disk, the oldest first, and
the folder is listed only when the queue runs out. One process lists it, without holding the cache's lock.
"""

import contextlib
import fcntl
import os
import shutil
import struct
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from imgpack.storage.locks import file_lock

_BLOCK = 4096  # what a file takes on a disk is a multiple of this
_PROGRESS = struct.Struct("<dq")  # when the folder was last listed, and how many bytes of the queue are done with
_LONG_QUEUE = 1 << 20  # bytes


def on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


class Ledger:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._total = f"{folder}/.ledger"  # the bytes in use. The lock on this file is the cache's lock
        self._queue = f"{folder}/.queue"  # a line for each entry: its last use, and its name
        self._progress = f"{folder}/.progress"  # whoever evicts holds the lock on this file

    @contextlib.contextmanager
    def room(self, wanted: int, limit: int, opened: float) -> Iterator[int]:
        """Reserves up to `wanted` bytes, and yields how many it got. The cache's lock is held meanwhile.

        Entries that were used after the time `opened` are evicted only while the folder is over its limit.
        """
        os.makedirs(self._folder, exist_ok=True)
        may_evict = True
        while True:  # since another process may take the room that this one has made
            with file_lock(self._total) as total:
                used = _number_in(total)
                if used is not None and (used + wanted <= limit or not may_evict):
                    granted = max(min(wanted, limit - used), 0)
                    _note(total, used + granted)  # before anything is written, so that a crash leaves it too high
                    yield granted
                    return
            may_evict = self._make_room(wanted, limit, opened)

    def enqueue(self, names: Iterable[str]) -> None:
        """Adds entries that have just been written to the eviction queue."""
        now = time.time()
        with open(self._queue, "ab") as queue:
            queue.writelines(_line(now, name) for name in names)

    def _make_room(self, wanted: int, limit: int, opened: float) -> bool:
        with file_lock(self._progress) as progress:
            listed, done = _PROGRESS.unpack(os.pread(progress, _PROGRESS.size, 0).ljust(_PROGRESS.size, b"\0"))
            if self._used() is None or not self._is_worth_keeping(done):
                listed = self._list()
                done = 0
            has_room, done = self._evict(done, wanted, limit, opened)
            if not has_room and listed < opened:  # the queue may have lost entries, and the total may be too high
                listed = self._list()
                has_room, done = self._evict(0, wanted, limit, opened)
            os.pwrite(progress, _PROGRESS.pack(listed, done), 0)
        return has_room

    def _is_worth_keeping(self, done: int) -> bool:
        """The queue file only grows, so it is rebuilt once most of it has been consumed."""
        size = os.path.getsize(self._queue) if os.path.exists(self._queue) else -1
        return 0 <= done <= size and done < max(size // 2, _LONG_QUEUE)

    def _evict(self, done: int, wanted: int, limit: int, opened: float) -> tuple[bool, int]:
        """Returns whether there is room, and how much of the queue is now done with."""
        used = self._used() or 0
        with open(self._queue, "rb") as queue:
            queue.seek(done)
            while used + wanted > limit and (line := queue.readline()).endswith(b"\n"):
                last_use, name = _parsed(line)
                if last_use >= opened and used <= limit:
                    break
                done += len(line)
                if name:
                    used = self._remove_if_unused(name, last_use)
        return used + wanted <= limit, done

    def _remove_if_unused(self, name: str, since: float) -> int:
        """Returns the bytes in use."""
        path = Path(self._folder, name)
        with file_lock(self._total) as total:
            used = _number_in(total) or 0
            if (found := _weighed(path)) and found[0] <= since and _remove(path):
                used = max(used - found[1], 0)
                _note(total, used)
        return used

    def _list(self) -> float:
        """Count what is there, and queue all of it. Returns the time at which it began."""
        started = time.time()
        before = self._used() or 0
        with os.scandir(self._folder) as listing:
            found = ((_weighed(entry), entry.name) for entry in listing if entry.name[0] != ".")
            entries = sorted((*weight, name) for weight, name in found if weight)
        with open(self._queue, "wb") as queue:
            queue.writelines(_line(last_use, name) for last_use, _, name in entries)
        with file_lock(self._total) as total:
            added_meanwhile = max((_number_in(total) or 0) - before, 0)
            _note(total, sum(size for _, size, _ in entries) + added_meanwhile)
        return started

    def _used(self) -> int | None:
        with file_lock(self._total) as total:
            return _number_in(total)


def _number_in(total: int) -> int | None:
    noted = os.pread(total, 20, 0)
    return int(noted) if noted.isdigit() else None


def _note(total: int, used: int) -> None:
    os.pwrite(total, b"%020d" % used, 0)


def _line(last_use: float, name: str) -> bytes:
    return b"%r %s\n" % (last_use, os.fsencode(name))


def _parsed(line: bytes) -> tuple[float, str]:
    """The name is empty if the line is damaged. It cannot lead outside the folder."""
    last_use, _, name = os.fsdecode(line[:-1]).partition(" ")
    with contextlib.suppress(ValueError):
        if "/" not in name and "\0" not in name and not name.startswith("."):
            return float(last_use), name
    return 0.0, ""


def _weighed(entry: Path | os.DirEntry[str]) -> tuple[float, int] | None:
    """The time of an entry's last use, and its size on disk. None if it is gone."""
    try:
        files = [path for path in Path(entry).rglob("*") if path.is_file()] if entry.is_dir() else [entry]
        return entry.stat().st_mtime, sum(on_disk(file.stat().st_size) for file in files)
    except FileNotFoundError:
        return None


def _remove(path: Path) -> bool:
    """A folder stays while a reader holds a lock on it."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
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
