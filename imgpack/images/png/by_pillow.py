"""Ways around what Pillow does with some PNGs."""

import io

import numpy as np
from PIL import Image, PngImagePlugin

from imgpack.images.stored_png import SIGNATURE

_COMPRESSED_NOTES = (b"zTXt", b"iTXt", b"iCCP")  # Pillow refuses the picture if one inflates to over 1 MB
_BIT_DEPTH_AT = 24
_GREY_WITH_ALPHA = 4  # as its type of colour, which follows
_FRAMING = 12  # bytes around a chunk's data: length, type and checksum


def without_notes(data: bytes | memoryview) -> bytes | memoryview:
    """Removes a PNG's compressed text and colour profile, which imgpack does not use."""
    view = memoryview(data)
    kept = []
    start = 0
    at = len(SIGNATURE)
    while at < len(view) and view[at + 4 : at + 8] != b"IEND":
        end = at + _FRAMING + int.from_bytes(view[at : at + 4], "big")
        if view[at + 4 : at + 8] in _COMPRESSED_NOTES:
            kept.append(view[start:at])
            start = end
        at = end
    return b"".join([*kept, view[start:]]) if kept else data


def bit_depth(data: bytes | memoryview) -> int:
    return data[_BIT_DEPTH_AT]


def has_16_bits(data: bytes | memoryview) -> bool:
    return bit_depth(data) == 16


def is_grey_with_alpha(data: bytes | memoryview) -> bool:
    return data[_BIT_DEPTH_AT + 1] == _GREY_WITH_ALPHA


def all_16_bits(data: bytes | memoryview, image: Image.Image) -> np.ndarray:
    """Pillow gives a colour picture's high bytes. Told that the byte order is the other, it gives the low ones."""
    low = PngImagePlugin.PngImageFile(io.BytesIO(without_notes(data)))
    (tile,) = low.tile
    # Grey with alpha has four bytes a pixel, which are then taken as they are.
    is_grey = tile[3] == "LA;16B"
    raw_mode = "RGBA" if is_grey else str(tile[3]).replace("16B", "16L")
    low.tile = [tile._replace(args=raw_mode) if hasattr(tile, "args") else (*tile[:3], raw_mode)]  # type: ignore[list-item]
    return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)[..., [1, 1, 1, 3] if is_grey else slice(None)]
