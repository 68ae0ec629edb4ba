"""The TIFFs that Pillow refuses or misreads, and the tags that it ignores."""

import io
from typing import Any

import numpy as np

from imgpack.errors import ImageError

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)  # photometric interpretations
_CMYK = 5
_YCBCR = 6
_LAB = 8
_COLOURS = {_RGB: 3, _PALETTE: 1, _CMYK: 4, _YCBCR: 3, _LAB: 3}  # grey may have three bands, which are then read
_UNSIGNED = 1  # a sample format
_FLOAT = 3  # a sample format
_SEPARATE_PLANES = 2
_UNCOMPRESSED = 1
_UNSPECIFIED = 0
_ORIENTATION = 274
_MOST_BANDS_FOR_PILLOW = 6


class Tiff:
    """A file's first page. Raises whatever tifffile does if it is damaged."""

    def __init__(self, data: bytes | memoryview) -> None:
        import tifffile

        self._file = tifffile.TiffFile(io.BytesIO(data))
        self._page: Any = self._file.pages.first
        self.size: tuple[int, int] = self._page.imagewidth, self._page.imagelength
        self.orientation: int = self._page.tags.valueof(_ORIENTATION, 1)
        self.bits = int(np.max(self._page.bitspersample))
        self.is_float: bool = self._page.sampleformat == _FLOAT
        self.has_wide_values: bool = self.bits > 8 or self._page.sampleformat != _UNSIGNED
        self.is_inverted: bool = self._page.photometric == _WHITE_IS_ZERO

    @property
    def is_stack(self) -> bool:
        """Whether more pictures follow, and not just a thumbnail."""
        return any(page.shape == self._page.shape for page in self._file.pages[1:2])

    @property
    def has_extra_bands(self) -> bool:
        """Whether there are bands beyond the colours and one alpha, such as near infrared."""
        page = self._page
        colours = _COLOURS.get(page.photometric, page.samplesperpixel)
        alphas = any(kind != _UNSPECIFIED for kind in page.extrasamples)
        return page.samplesperpixel > colours + alphas

    @property
    def narrow_palette(self) -> bytes | None:
        """The palette, if its 16-bit table holds 8-bit colours, as some writers leave it; otherwise None."""
        colours = self._page.colormap if self._page.photometric == _PALETTE else None
        return colours.T.astype(np.uint8).tobytes() if colours is not None and colours.max() < 256 else None

    @property
    def _has_alpha(self) -> bool:
        return bool(self._page.extrasamples) and self._page.extrasamples[-1] != _UNSPECIFIED

    def suits_pillow(self, exactly: bool) -> bool:
        """Pillow knows more compressions, so it gets all that it can read. Of 16-bit colours it gives only 8 bits."""
        page = self._page
        bands = self._page.samplesperpixel
        if page.photometric > _RGB:
            return True
        if bands > _MOST_BANDS_FOR_PILLOW or (self._file.is_bigtiff and self._file.byteorder == ">"):
            return False
        if self.is_float:
            return bands == 1 and self.bits == 32 and self._file.byteorder == "<"
        if bands == 1:
            return self.bits <= 16 if page.sampleformat == _UNSIGNED else self.bits in (16, 32)
        if page.photometric != _RGB or page.sampleformat != _UNSIGNED:
            return bands == 2 and self.bits == 8 and self._has_alpha
        has_bare_planes = page.planarconfig == _SEPARATE_PLANES and page.compression == _UNCOMPRESSED
        return self.bits == 8 or (self.bits == 16 and bands <= 4 and not has_bare_planes and not exactly)

    def values(self) -> np.ndarray:
        """Height x width x bands: grey or three colours, and then maybe alpha."""
        page = self._page
        bands = self._page.samplesperpixel
        colours = 3 if page.photometric == _RGB else bands - self._has_alpha
        if colours not in (1, 3) or page.imagedepth > 1:
            cause = f"it is a TIFF of {bands * page.imagedepth} bands, and 8-bit RGB takes one or three"
            raise ImageError(f"{cause}. Give --pixels native to keep them all")
        try:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        except (ValueError, NotImplementedError) as error:
            if "imagecodecs" in str(error):
                raise ImageError(f"this kind of TIFF needs `pip install imagecodecs` ({error})") from error
            raise
        values = np.concatenate(planes, axis=-1)
        return values[..., [*range(colours), -1]] if self._has_alpha else values[..., :colours]
