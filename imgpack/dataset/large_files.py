"""What a source remembers about the large files that it reads in parts.

Parsing a slide's header takes longer than reading a patch of it, so each file is examined only once.
"""

import contextlib
from collections.abc import Callable, Hashable

import numpy as np

from imgpack.errors import DamagedError
from imgpack.images import Buffer
from imgpack.images.decode import TELLING_HEAD
from imgpack.images.rasters import Raster, has_parts
from imgpack.storage.parts import FilePlace

_BUDGET = 128 << 20  # bytes, for all open rasters
_LEAST_COST = 1 << 20  # of one raster, since each may keep a file open


class LargeFiles:
    """Safe across threads and forks with no lock: at worst, two threads examine the same file."""

    def __init__(self) -> None:
        self._has_parts: dict[int, bool] = {}  # by row
        self._running_checksums: dict[int, np.ndarray] = {}  # by row
        self._rasters: dict[Hashable, Raster] = {}  # the one that was used last comes last

    def has_parts(self, row: int, place_of: Callable[[int], FilePlace | None]) -> bool:
        """Whether the row's file is in a format whose regions can be read separately."""
        if row not in self._has_parts:
            found = False
            with contextlib.suppress(DamagedError):  # reading the file whole will report the damage
                if place := place_of(row):
                    (head,) = place.read([(0, min(TELLING_HEAD, place.size))])
                    found = has_parts(head)
            self._has_parts[row] = found
        return self._has_parts[row]

    def running_checksums(self, row: int, place: FilePlace, seek_record: Buffer) -> np.ndarray:
        """A packed file's seek record holds them. Without a record, one pass over the file computes them."""
        if len(seek_record):
            return np.frombuffer(seek_record, np.uint32)
        if row not in self._running_checksums:
            self._running_checksums[row] = place.running_checksums()
        return self._running_checksums[row]

    def raster(self, name: Hashable, open_raster: Callable[[], Raster]) -> Raster:
        """Opens a raster, unless it is one of the large ones that were used most recently."""
        raster = self._rasters.pop(name, None)
        if raster is None:
            raster = open_raster()
            if not raster.is_large:
                return raster
            self._make_room(raster.memory)
        self._rasters[name] = raster
        return raster

    def _make_room(self, needed: int) -> None:
        room = _BUDGET - needed
        for name, raster in reversed(self._rasters.copy().items()):
            room -= max(raster.memory, _LEAST_COST)
            if room < 0:
                self._rasters.pop(name, None)
