"""uint8 images of any sizes in one buffer, each as three planes, so that one kernel call serves a whole chunk."""

from typing import NamedTuple

import numpy as np

from imgpack.kernels.arrays import Integers, Pairs, Room
from imgpack.kernels.helpers import helper
from imgpack.kernels.making import shaped


class Planar(NamedTuple):
    data: Room
    starts: Integers
    sizes: Pairs  # width and height

    @classmethod
    def over(cls, memory: np.ndarray, sizes: np.ndarray) -> "Planar":
        """Lays the images end to end, from the start of `memory`."""
        lengths = 3 * sizes[:, 0] * sizes[:, 1]
        return cls(memory, lengths.cumsum() - lengths, np.ascontiguousarray(sizes, np.int64))

    @staticmethod
    def bytes_for(sizes: np.ndarray) -> int:
        return 3 * int(sizes[:, 0] @ sizes[:, 1])

    def image(self, at: int) -> np.ndarray:
        """3 x H x W."""
        width, height = self.sizes[at].tolist()
        return self.data[self.starts[at] :][: 3 * height * width].reshape(3, height, width)

    def stacked(self) -> np.ndarray:
        """N x 3 x H x W, for images of one size that lie end to end."""
        width, height = self.sizes[0].tolist()
        return self.data[self.starts[0] :][: len(self.sizes) * 3 * height * width].reshape(-1, 3, height, width)


@helper
def image_at(images: Planar, at: int) -> np.ndarray:
    """`Planar.image`, for kernels."""
    return shaped(images.data[images.starts[at] :], (3, images.sizes[at, 1], images.sizes[at, 0]))
