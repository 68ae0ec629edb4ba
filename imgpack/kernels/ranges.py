"""Where samples are stored, in the form that the reading kernels take. It needs no Numba.

The arrays have an entry for every row of a source, and are mostly views of its index. So a call passes only the rows.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from imgpack.kernels.arrays import Data, Holding, Integers

Column = Annotated[np.ndarray, Holding(np.int64, writable=False)]
FileNumbers = Annotated[np.ndarray, Holding(np.int32, writable=False)]
Checksums = Annotated[np.ndarray, Holding(np.uint32, writable=False)]  # CRC32Cs; empty if none are to be checked


def fixed(values: Any, dtype: Any = np.int64) -> np.ndarray:
    """Contiguous and read-only, with no copy if none is needed. None gives an empty array."""
    view = np.ascontiguousarray(() if values is None else values, dtype).view()
    view.setflags(write=False)
    return view


class Ranges(NamedTuple):
    numbers: FileNumbers
    offsets: Column
    sizes: Column
    checksums: Checksums

    @classmethod
    def of(cls, numbers: Any, offsets: Any, sizes: Any, checksums: Any = None) -> "Ranges":
        return cls(fixed(numbers, np.int32), fixed(offsets), fixed(sizes), fixed(checksums, np.uint32))


class Paths(NamedTuple):
    """A file's path is `start`, and then its name."""

    start: Data
    names: Data  # end to end
    edges: Column  # where each name starts, and where the last ends

    @classmethod
    def of(cls, start: bytes, names: Any, edges: Any) -> "Paths":
        return cls(np.frombuffer(start, np.uint8), fixed(np.frombuffer(names, np.uint8), np.uint8), fixed(edges))


class FileTable(NamedTuple):
    paths: Paths
    descriptors: Integers  # -1 for a file that is to be opened for each read
    versions: Column  # each file's size, then its time in nanoseconds; empty if those are not to be checked
