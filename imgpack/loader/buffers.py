"""Batch memory that is used again only once nothing refers to it. Fresh memory costs a page fault per 4 kB."""

import contextlib
import mmap
import weakref
from collections import deque

import numpy as np

_LARGE = 1 << 20  # bytes


def lend(memory: memoryview, on_release: "deque", token: object) -> np.ndarray:
    """An array over `memory`; when it and every view and tensor of it are gone, `token` joins `on_release`."""
    array = np.frombuffer(memory, np.uint8)
    weakref.finalize(array, on_release.append, token).atexit = False
    return array


class Buffers:
    def __init__(self, spare: int) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=spare)

    def allocate(self, size: int) -> np.ndarray:
        memory = self._reuse(size)
        return lend(memory.data[:size], self._free, memory)

    def _reuse(self, size: int) -> np.ndarray:
        for _ in range(len(self._free)):
            try:
                memory = self._free.pop()  # the latest is the likeliest to be in the CPU's cache
            except IndexError:
                break
            if size <= memory.size <= 2 * size:
                return memory
            self._free.appendleft(memory)
        return self._create(size)

    def _create(self, size: int) -> np.ndarray:
        """NumPy holds the interpreter lock while it frees memory, as at every epoch's end. `mmap` does not."""
        if size < _LARGE:
            return np.empty(size, np.uint8)
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
            memory.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(memory, np.uint8)


class PinnedBuffers(Buffers):
    """For batches that go to a GPU, which reads them with no copy on the host."""

    def _create(self, size: int) -> np.ndarray:
        import torch

        return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()
