"""A raster for baseline JPEGs."""

from collections.abc import Sequence

import numpy as np

from imgpack.errors import ImageError
from imgpack.images.decode import Buffer, as_array, check_pixels
from imgpack.images.jpeg.crops import decode_with_libjpeg
from imgpack.images.jpeg.header import UNUSUAL, read_header
from imgpack.images.jpeg.seek import seek_record
from imgpack.images.orientation import UPRIGHT
from imgpack.images.rasters.base import Raster, Region
from imgpack.images.regions import BOX
from imgpack.storage.parts import FileParts


class JpegRaster(Raster):
    """Uses a JPEG's seek record to decode only the region that is read."""

    count = 3
    is_lossy = True

    def __init__(self, data: Buffer, record: Buffer, size: tuple[int, int]) -> None:
        self.size = size
        self.memory = len(data) + len(record)
        self._data = data
        self._record = record

    @classmethod
    def of(cls, file: FileParts, max_pixels: int) -> "JpegRaster | None":
        """Returns None if the JPEG is unusual or has EXIF rotation, or if no seek record can be made for it."""
        data = file.whole()
        header = read_header(as_array(data))
        if header.kind == UNUSUAL or header.orientation != UPRIGHT:
            return None
        check_pixels(header.width, header.height, max_pixels)
        record = file.seek_record or seek_record(as_array(data), header)[1].tobytes()
        return cls(data, record, (header.width, header.height)) if record else None

    def read(self, region: Region, bands: Sequence[int] | None = None) -> np.ndarray:
        try:
            pixels, patch = decode_with_libjpeg(self._data, self._record, np.array((*region, 1), BOX)[()], *self.size)
        except ValueError as error:
            raise ImageError(f"it cannot be decoded: {error}") from error
        planes = region.moved(-patch.left, -patch.top).of(pixels.transpose(2, 0, 1)).copy("K")
        return planes if bands is None else planes[list(bands)]
