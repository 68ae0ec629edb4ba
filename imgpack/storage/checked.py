"""Checks any part of a file for damage, although only the whole file's checksum is stored.

One pass records the running CRC at the end of each block. If the last CRC matches the file's checksum, all the CRCs are
right. To check some blocks later, continue the CRC from the value before those blocks, and compare the result with the
value after them.
"""

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack.errors import LostFileError
from imgpack.storage.files import Files

BLOCK = 16 << 10


def running_checksums(pieces: Iterable[bytes | memoryview]) -> np.ndarray:
    """Returns 0, and then the CRC at the end of each block. Every piece but the last must consist of whole blocks."""
    running = array("I", [0])
    for piece in pieces:
        for start in range(0, len(piece), BLOCK):
            running.append(crc32c(memoryview(piece)[start : start + BLOCK], running[-1]))
    return np.frombuffer(running, np.uint32)


def blocks_around(start: int, stop: int, size: int) -> tuple[int, int]:
    """Widens a byte range to whole blocks, so that it can be checked. `size` is the file's size."""
    return start - start % BLOCK, min(stop + -stop % BLOCK, size)


def are_sound(blocks: Any, start: int, running: np.ndarray) -> bool:
    """Whether these blocks, read from the range that `blocks_around` gave, pass their checksum."""
    return crc32c(blocks, int(running[start // BLOCK])) == running[-(-(start + len(blocks)) // BLOCK)]


class CheckedFile:
    """A file whose byte ranges are checked against its running CRCs whenever they are read."""

    def __init__(self, path: str, size: int, running: np.ndarray) -> None:
        self.size = size
        self._running = running
        self._files = Files([path])
        self.read(0, 0)  # opens the file now, so that it stays readable if it is replaced

    def read(self, start: int, stop: int) -> pa.Buffer:
        if not 0 <= start <= stop <= self.size:
            raise ValueError("it points outside itself")
        offset, end = blocks_around(start, stop, self.size)
        (data,) = self._files.read(np.array([0]), np.array([offset]), np.array([end - offset]))
        if not are_sound(data, offset, self._running):
            remedy = "Open the pack again, and check it with `imgpack verify`."
            raise LostFileError(f"{self._files.paths[0]}: it is damaged, or has changed since it was opened. {remedy}")
        return pa.py_buffer(data).slice(start - offset, stop - start)
