"""Byte ranges of remote files: neighbours share a request, and requests run side by side."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.errors import DamagedError
from imgpack.storage.files import Files
from imgpack.storage.remote.store import PIECE, Store

_GAP = 64 << 10  # unwanted bytes that cost less than another request


@dataclasses.dataclass
class _Run:
    number: int
    start: int
    stop: int
    members: list[tuple[int, int, int]]  # each range's place in the answer, offset and size


def _runs(numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[_Run]:
    runs: list[_Run] = []
    order = np.lexsort((offsets, numbers))
    for at, number, offset, size in np.stack([order, numbers[order], offsets[order], sizes[order]], axis=1).tolist():
        run = runs[-1] if runs else None
        if run is None or run.number != number or offset > run.stop + _GAP or offset + size > run.start + PIECE:
            runs.append(run := _Run(number, offset, offset, []))
        run.stop = max(run.stop, offset + size)
        run.members.append((at, offset, size))
    return runs


class RemoteFiles(Files):
    is_remote = True

    def __init__(self, store: Store, names: Sequence[str]) -> None:
        self.store, self.names = store, list(names)
        self.paths = [store.where(name) for name in names]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.store, self.names)

    def read(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        return [bytes(view) for view in self.view(numbers, offsets, sizes)]

    def read_together(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        return self.view(numbers, offsets, sizes)

    def view(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> list[Any]:
        runs, views = _runs(numbers, offsets, sizes), [memoryview(b"")] * len(numbers)
        for run, data in zip(runs, self.store.map(self._fetch, runs), strict=True):
            for at, offset, size in run.members:
                views[at] = data[offset - run.start : offset - run.start + size]
        return views

    def read_ahead(self, numbers: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> None:
        """There is nowhere to keep them: the loader makes the reads themselves early."""

    def _fetch(self, run: _Run) -> memoryview:
        data = self.store.read(self.names[run.number], run.start, run.stop)
        if len(data) < run.stop - run.start:
            raise DamagedError(f"{self.paths[run.number]}: truncated before byte {run.stop}. Restore the file.")
        return memoryview(data)


def pieces(size: int) -> list[tuple[int, int]]:
    """A whole file as ranges to fetch side by side."""
    return [(start, min(start + PIECE, size)) for start in range(0, size, PIECE)]
