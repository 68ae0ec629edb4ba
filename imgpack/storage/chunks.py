"""The loader's quick way to bytes: a chunk of rows in one buffer, read and checked with no Python for each row.

Kernels are imported when they are first needed, since a program that has no loader does without Numba.
"""

import functools
import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import Paths, fixed

CAN_ADVISE = hasattr(os, "posix_fadvise")


class RowReader(ABC):
    """Reads chunks of one source's rows. Row numbers are passed as a writable array of int64."""

    @abstractmethod
    def read(self, rows: np.ndarray) -> Ragged | None:
        """Returns None on any fault. The source then reads the rows one by one, and names the faulty sample."""

    def read_into(self, rows: np.ndarray, memory: np.ndarray, edges: np.ndarray) -> bool:
        """As `read`, but into `memory`, from each edge to the next. False on any fault, or if this reader cannot."""
        return False

    def read_ahead(self, rows: np.ndarray) -> None:  # noqa: B027
        """Asks the system to start fetching these rows into its page cache."""


class LooseFileReader(RowReader):
    def __init__(self, paths: Paths, sizes: np.ndarray, checksums: np.ndarray | None) -> None:
        self._paths = paths
        self._sizes = fixed(sizes)
        self._checksums = fixed(checksums, np.uint32)

    def read(self, rows: np.ndarray) -> Ragged | None:
        return if_sound(*reading_kernels().read_files(self._paths, self._sizes, self._checksums, rows))

    def read_ahead(self, rows: np.ndarray) -> None:
        if CAN_ADVISE:
            reading_kernels().advise_files(self._paths, rows)


@functools.cache
def reading_kernels() -> Any:
    return importlib.import_module("imgpack.kernels.reading")


def if_sound(is_sound: bool, data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Ragged | None:
    """Turns a reading kernel's result into a `Ragged`, or into None if the read failed."""
    data.setflags(write=False)
    return Ragged(data, starts, ends) if is_sound else None


def if_matching(chunk: Ragged, checksums: np.ndarray, rows: np.ndarray) -> Ragged | None:
    """The chunk, if its strings have their rows' checksums or there are none to check."""
    from imgpack.kernels.checksums import all_match

    return chunk if len(checksums) == 0 or all_match(chunk, checksums, rows) else None


def merged(parts: Sequence[tuple[np.ndarray, Ragged]], count: int) -> Ragged:
    """Merges several chunks into one of `count` strings. Each chunk comes with its strings' indices in the result."""
    sizes = np.zeros(count, np.int64)
    for places, part in parts:
        sizes[places] = part.ends - part.starts
    ends = sizes.cumsum()
    starts = ends - sizes
    data = np.empty(ends[-1] if count else 0, np.uint8)
    for places, part in parts:
        reading_kernels().copy_strings(part, data, starts[places])
    return Ragged(fixed(data, np.uint8), starts, ends)
