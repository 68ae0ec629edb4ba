"""A remote file that is read from front to back in small steps, and fetched in large blocks a little ahead."""

import hashlib
import os
from abc import ABC, abstractmethod
from concurrent.futures import Future

import numpy as np

from imgpack.errors import LostFileError
from imgpack.storage.cache import Cache
from imgpack.storage.files import Files
from imgpack.storage.remote.session import threads
from imgpack.storage.remote.store import Info, Store

_FIRST_BLOCK = 1 << 16  # blocks start small, since only a file's first samples may be wanted
_DOUBLINGS = 4
BLOCK = _FIRST_BLOCK << _DOUBLINGS
_KEPT_BEHIND = 2 * BLOCK  # a scanner goes back from a sample's last member to its image


class ForwardFile(Files, ABC):
    """One file, for one thread. Going far back in it is slow or impossible."""

    is_remote = True

    def __init__(self, path: str) -> None:
        self.paths = [path]

    def read(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[bytes]:
        return list(map(self.read_one, offsets.tolist(), sizes.tolist()))

    @abstractmethod
    def read_one(self, offset: int, size: int) -> bytes: ...

    @abstractmethod
    def release(self, offset: int) -> None:
        """Says that nothing before this offset will be read again."""


class BlockFile(ForwardFile):
    def __init__(self, store: Store, name: str, info: Info, wanted: range, cache: Cache | None) -> None:
        """Only the `wanted` bytes are fetched in blocks, and ahead."""
        super().__init__(store.where(name))
        self.ahead = 0  # blocks
        self._store = store
        self._name = name
        self._info = info
        self._wanted = wanted
        self._cache = cache
        self._coming: dict[int, Future[bytes]] = {}
        self._used: dict[int, bytes] = {}  # the latest last
        self._frontier = 0  # no block from this one on has been asked for
        self._latest = b""
        self._latest_start = 0

    def read_one(self, offset: int, size: int) -> bytes:
        start = offset - self._latest_start
        if start >= 0 and start + size <= len(self._latest):
            return self._latest[start : start + size]
        if size == 0 or offset not in self._wanted or offset + size > self._wanted.stop:
            return self._fetch(offset, offset + size)
        first = self._block_at(offset)
        last = self._block_at(offset + size - 1)
        self._ask_for(first, last)
        parts = []
        for block in range(first, last + 1):
            self._latest = self._used.pop(block) if block in self._used else self._coming.pop(block).result()
            self._latest_start = self._start_of(block)
            self._used[block] = self._latest
            start = offset - self._latest_start
            parts.append(memoryview(self._latest)[max(start, 0) : start + size])
        behind = [block for block in self._used if block < last]
        while sum(len(self._used[block]) for block in behind) > _KEPT_BEHIND:
            del self._used[behind.pop(0)]
        return b"".join(parts)

    def release(self, offset: int) -> None:
        first = self._block_at(max(offset, self._wanted.start))
        for blocks in (self._used, self._coming):
            for block in [block for block in blocks if block < first]:
                del blocks[block]

    def _ask_for(self, first: int, last: int) -> None:
        """Requests these blocks and more. The read-ahead grows with the position, so a short read fetches little."""
        stop = min(last + 1 + min(self.ahead, last // 2), self._block_at(self._wanted.stop - 1) + 1)
        for block in (*range(first, last + 1), *range(max(self._frontier, last + 1), stop)):
            if block not in self._used and block not in self._coming:
                end = min(self._start_of(block + 1), self._wanted.stop)
                self._coming[block] = threads(os.getpid()).submit(self._cached, self._start_of(block), end)
        self._frontier = max(self._frontier, stop)

    def _block_at(self, offset: int) -> int:
        offset -= self._wanted.start
        return offset // BLOCK + _DOUBLINGS if offset >= BLOCK else (offset // _FIRST_BLOCK).bit_length()

    def _start_of(self, block: int) -> int:
        if block > _DOUBLINGS:
            return self._wanted.start + (block - _DOUBLINGS) * BLOCK
        return self._wanted.start + (block and _FIRST_BLOCK << block - 1)

    def _cached(self, start: int, stop: int) -> bytes:
        if self._cache is None:
            return self._fetch(start, stop)
        entry = hashlib.sha256(ascii((self.paths, self._info, start, stop)).encode()).hexdigest()[:32]
        return bytes(self._cache.through([entry], lambda _: [self._fetch(start, stop)])[0])

    def _fetch(self, start: int, stop: int) -> bytes:
        data = self._store.read(self._name, start, stop)
        if len(data) < stop - start:
            raise LostFileError(f"{self.paths[0]}: truncated before byte {stop}. Restore the file.")
        return data
