"""Other tools store raw pixels as grey, planar or BGR. The loader takes them as RGB."""

import numpy as np

from imgpack.dataset import RangeSource
from imgpack.images import Buffer
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import fixed
from imgpack.readers.formats.records import BGR, PLANAR
from imgpack.storage import RowReader
from imgpack.storage.chunks import if_matching

_RGB = 3  # the layout that the loader takes as it is


class LaidOutSource(RangeSource):
    """Its index may have a `layout` for each row."""

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        items = super().fetch(rows)
        layouts = self.values("layout", rows)
        for at in np.flatnonzero(_needs_converting(layouts)).tolist():
            items[at] = as_rgb(np.frombuffer(items[at], np.uint8)[None], int(layouts[at])).tobytes()
        return items

    def new_reader(self, checksums: np.ndarray | None) -> RowReader | None:
        layouts = self.column("layout")
        if layouts is None or not _needs_converting(layouts).any():
            return super().new_reader(checksums)
        stored = self.files.row_reader(self.ranges("offset", "size", None), checks_versions=checksums is None)
        return _RgbReader(stored, layouts, checksums)


class _RgbReader(RowReader):
    """For raw pixels that are grey, planar or BGR. An index's checksums are of the pixels as RGB."""

    def __init__(self, stored: RowReader, layouts: np.ndarray, checksums: np.ndarray | None) -> None:
        self._stored = stored
        self._layouts = layouts
        self._checksums = fixed(checksums, np.uint32)

    def read(self, rows: np.ndarray) -> Ragged | None:
        """It takes only images of one size and layout, as those of such files nearly always are."""
        layouts = self._layouts[rows]
        if len(rows) == 0 or not _needs_converting(layouts[0]) or (layouts != layouts[0]).any():
            return None
        chunk = self._stored.read(rows)
        if chunk is None or (chunk.ends - chunk.starts != chunk.ends[0]).any():
            return None
        pixels = as_rgb(chunk.data.reshape(len(rows), -1), int(layouts[0]))
        edges = np.arange(len(rows) + 1) * pixels[0].size
        return if_matching(Ragged(fixed(pixels.reshape(-1), np.uint8), edges[:-1], edges[1:]), self._checksums, rows)

    def read_ahead(self, rows: np.ndarray) -> None:
        self._stored.read_ahead(rows)


def _needs_converting(layouts: np.ndarray) -> np.ndarray:
    return (layouts != 0) & (layouts != _RGB)


def as_rgb(images: np.ndarray, layout: int) -> np.ndarray:
    """Converts raw pixels to RGB. `images` has a row of bytes for each image."""
    count = len(images)
    channels = layout % PLANAR
    if layout & PLANAR:
        planes = images.reshape(count, channels, -1)
    else:
        planes = images.reshape(count, -1, channels).swapaxes(1, 2)
    colours = (2, 1, 0) if layout & BGR else (0, 1, 2)
    order = (0, 0, 0) if channels == 1 else colours
    return np.stack([planes[:, channel] for channel in order], axis=2)
