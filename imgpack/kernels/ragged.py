"""Many byte strings in one buffer, which is how a chunk's files reach a kernel with no Python for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack.kernels.arrays import Data, Integers


class Ragged(NamedTuple):
    """The strings may lie in any order, with gaps between them. One that could not be read is empty."""

    data: Data
    starts: Integers
    ends: Integers

    @classmethod
    def of(cls, items: Sequence[Any]) -> "Ragged":
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        ends = sizes.cumsum()
        return cls(np.frombuffer(b"".join(items), np.uint8), ends - sizes, ends)

    @classmethod
    def blank(cls, count: int) -> "Ragged":
        nowhere = np.zeros(count, np.int64)
        return cls(np.frombuffer(b"", np.uint8), nowhere, nowhere)

    def item(self, at: int) -> memoryview:
        return self.data[self.starts[at] : self.ends[at]].data

    def take(self, places: np.ndarray) -> "Ragged":
        """Selects some of the strings, without copying their bytes."""
        return Ragged(self.data, self.starts[places], self.ends[places])


def ranges(starts: np.ndarray | int, counts: np.ndarray) -> np.ndarray:
    """Concatenates `range(start, start + count)` for each start and count."""
    ends = counts.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) + (starts + counts - ends).repeat(counts)
