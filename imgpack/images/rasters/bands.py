"""Says how a dataset's images are decoded: to 8-bit RGB, or to their own bands and bit depth."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from imgpack.errors import ImageError, OptionError, counted
from imgpack.images.rasters.base import CutRaster, Raster


@dataclasses.dataclass(frozen=True)
class Bands:
    """The bands of a dataset with native pixels. `Bands()` stands for 8-bit RGB, and is false in an `if`."""

    stored: int = 0  # the number of bands in each file
    chosen: tuple[int, ...] | None = None  # the bands to read, or None for all
    nodata: float | None = None  # overrides the no-data value that the files declare

    def __bool__(self) -> bool:
        return self.stored > 0

    @property
    def count(self) -> int:
        """The number of bands in a decoded image."""
        if self.chosen:
            return len(self.chosen)
        return self.stored or 3

    def choosing(self, bands: Sequence[int] | None, path: str) -> "Bands":
        """Narrows the selection. The numbers in `bands` index the bands that are already chosen."""
        if bands is None:
            return self
        if not self:
            raise OptionError(f"{path}: bands chooses among a picture's own. Open it with pixels='native'.")
        if max(bands) >= self.count:
            cause = f"its pictures have {counted(self.count, 'band')}, so there is no band {max(bands)}"
            raise OptionError(f"{path}: {cause}. Bands are numbered from 0.")
        return dataclasses.replace(self, chosen=tuple(self.chosen[band] if self.chosen else band for band in bands))

    def of(self, raster: Raster) -> Raster:
        """Applies the chosen bands and the no-data value. Raises ImageError if the raster's band count is wrong."""
        if raster.count != self.stored:
            raise ImageError(f"it has {counted(raster.count, 'band')}, but the other pictures have {self.stored}")
        if self.chosen is None and self.nodata is None:
            return raster
        narrowed = CutRaster(raster, raster.extent, self.chosen)
        narrowed.is_lossy = raster.is_lossy
        narrowed.nodata = raster.nodata if self.nodata is None else self.nodata
        return narrowed

    def in_words(self) -> str:
        if not self:
            return "8-bit RGB"
        chosen = f", of which {', '.join(map(str, self.chosen))} are read" if self.chosen else ""
        nodata = "" if self.nodata is None else f"; {self.nodata:g} is no data"
        return f"native, {counted(self.stored, 'band')}{chosen}{nodata}"

    def noted(self) -> dict[str, Any]:
        """Returns the notes for a pack's manifest. The pack's files hold only the chosen bands."""
        if not self:
            return {}
        notes: dict[str, Any] = {"pixels": "native", "band_count": self.count}
        if self.nodata is not None:
            notes["nodata"] = self.nodata
        return notes

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> "Bands":
        match notes.get("band_count", 0), notes.get("nodata"):
            case int(count), None | int() | float() as nodata if count >= 0:
                return cls(count, None, nodata)
        raise ValueError("its note of the bands is malformed")


RGB = Bands()
