"""A second picture of the same scene, at the image's scale or a whole multiple or fraction of it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imgpack.errors import ImageError
from imgpack.fields.field import BlobField, Field
from imgpack.images import Frame, decode_image


@dataclasses.dataclass(frozen=True)
class Pair(BlobField):
    """A pair is stored and rendered as the image is. At least one of `larger` and `smaller` is 1."""

    larger: int = 1  # times the image's sides
    smaller: int = 1
    kind = "pair"

    @classmethod
    def fitting(cls, name: str, size: tuple[int, int], image_size: tuple[int, int]) -> "Pair | None":
        pair = cls(name, max(size[0] // image_size[0], 1), max(image_size[0] // size[0], 1))
        return pair if pair.fits(size, image_size) else None

    def scaled(self, lengths: Any) -> Any:
        """Converts lengths from the image's pixels to the pair's."""
        return lengths * self.larger // self.smaller

    def fits(self, size: tuple[int, int], image_size: tuple[int, int]) -> bool:
        return all(side * self.smaller == other * self.larger for side, other in zip(size, image_size, strict=True))

    def check_size(self, size: tuple[int, int], image_size: tuple[int, int]) -> None:
        if not self.fits(size, image_size):
            cause = "it is {} x {}, which is not {} the picture's {} x {}".format(*size, self._scale, *image_size)
            is_turned = self.fits(size[::-1], image_size)
            raise ImageError(f"{cause}; one of them may lack the other's EXIF rotation" if is_turned else cause)

    def part(self, name: str, content: bytes, frame: Frame, max_pixels: int) -> np.ndarray:
        image = decode_image(content, max_pixels)
        self.check_size(image.size, frame.size)
        return np.array(image)

    def in_words(self) -> str:
        return f"{self.name} ({self._scale} the image's size)"

    def conflict_with(self, other: "Pair") -> str | None:
        return None if self == other else f"is {self._scale} the image's size"

    @property
    def _scale(self) -> str:
        if self.smaller > 1:
            return f"1/{self.smaller} of"
        return f"{self.larger} times" if self.larger > 1 else "just"


def grid_of(fields: Sequence[Field]) -> int:
    """The side of the least square of the image's pixels that is whole pixels in every pair."""
    return math.lcm(*(field.smaller for field in fields if isinstance(field, Pair)))
