"""EXIF orientations, 1 to 8: how a stored image must be turned to stand upright."""

import struct
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

UPRIGHT = 1
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# By orientation: whether the upright picture's x, and its y, run backwards in the stored image.
MIRRORED = np.array([(code in (2, 3, 6, 7), code in (3, 4, 7, 8)) for code in range(9)])
EXIF_TAG = 0x0112


class Frame(NamedTuple):
    """What a sample's fields must fit: the upright picture's size, and how its file is turned to make it."""

    width: int
    height: int
    orientation: int = UPRIGHT

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def hides_its_turn(self) -> bool:
        """Whether EXIF turns the picture but keeps its size, so that a mask's size cannot show if it was turned too."""
        return self.orientation != UPRIGHT and turn(*self) == self.size


def swaps_sides(orientation: Any) -> Any:
    return orientation > 4


def turn(x: int, y: int, orientation: int) -> tuple[int, int]:
    """An upright image's two sides as they are stored, or the reverse."""
    return (y, x) if swaps_sides(orientation) else (x, y)


def orientation_of(image: Image.Image) -> int:
    """The rotation still to apply. XMP's copy is ignored, as DALI and browsers ignore it."""
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif") or b"")
        value = exif.get(EXIF_TAG, UPRIGHT)
    except (SyntaxError, ValueError, struct.error):
        return UPRIGHT
    return value if value in TRANSPOSES else UPRIGHT


def upright_size(image: Image.Image) -> tuple[int, int]:
    return turn(*image.size, orientation_of(image))
