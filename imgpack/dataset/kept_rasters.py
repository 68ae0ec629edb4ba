"""The large pictures that a source opened last, since parsing a slide's header takes longer than reading a patch."""

from collections.abc import Hashable

from imgpack.images.rasters import Raster

_BUDGET = 128 << 20  # bytes
_LEAST_COST = 1 << 20  # since each may keep a file open


class KeptRasters:
    """Safe across threads and forks with no lock: at worst, two threads open the same picture."""

    def __init__(self) -> None:
        self._rasters: dict[Hashable, Raster] = {}  # the one that was used last comes last

    def get(self, name: Hashable) -> Raster | None:
        if raster := self._rasters.pop(name, None):
            self._rasters[name] = raster
        return raster

    def keep(self, name: Hashable, raster: Raster) -> Raster:
        if raster.is_large:
            room = _BUDGET - raster.memory
            for other, earlier in reversed(self._rasters.copy().items()):
                room -= max(earlier.memory, _LEAST_COST)
                if room < 0:
                    self._rasters.pop(other, None)
            self._rasters[name] = raster
        return raster
