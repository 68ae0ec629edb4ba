"""Geometry, as fields follow it. A position is in pixels from the top left corner, so a pixel's centre is at +0.5."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from imgpack.images import MIRRORED, Frame, swaps_sides, turn
from imgpack.images.regions import CONSTANT
from imgpack.kernels.arrays import Floats, Holding, Integers


class Move(NamedTuple):
    """One change to the geometry of N pictures. What falls outside the new size is gone."""

    matrices: np.ndarray  # N x 3 x 3, from a position before to the position after
    sizes: np.ndarray  # width and height afterwards
    padding: int = CONSTANT
    mask_fill: float | None = None  # for its padding, if it has a fill of its own

    def of(self, samples: np.ndarray) -> "Move":
        return self._replace(matrices=self.matrices[samples], sizes=self.sizes[samples])


def stretches(scales: np.ndarray | float, shifts: np.ndarray) -> np.ndarray:
    """The matrices that scale x and y, and then shift them. `shifts` is N x 2."""
    cells = np.zeros((len(shifts), 9))
    cells[:, 0:5:4] = scales
    cells[:, 2:6:3] = shifts
    cells[:, 8] = 1
    return cells.reshape(-1, 3, 3)


def moved_points(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """N x P x 2 points, each row by its own matrix."""
    moved = points @ matrices[:, :2, :2].transpose(0, 2, 1) + matrices[:, None, :2, 2]
    depths = (points * matrices[:, None, 2, :2]).sum(axis=2) + matrices[:, None, 2, 2]  # 1, but for a perspective
    return moved / depths[..., None]


class Routes(NamedTuple):
    """The ways from source pictures to output images: a row for each, with the same K moves.

    An image has one route, unless it is made of several pictures. Then the first is that of the sample's own.
    """

    owners: Integers  # the output image; they rise
    sources: Integers
    matrices: Annotated[np.ndarray, Holding(np.float64, 4)]  # routes x K x 3 x 3
    sizes: Annotated[np.ndarray, Holding(np.int64, 3)]  # routes x (K + 1) x 2: at the start, and after each move
    paddings: Integers  # K
    fills: Floats  # K: what a move's padding puts in masks; NaN if it has no fill of its own

    @classmethod
    def of(cls, owners: np.ndarray, sources: np.ndarray, start_sizes: np.ndarray, moves: Sequence[Move]) -> "Routes":
        """The sizes and the moves have a row for each route."""
        matrices = np.empty((len(owners), len(moves), 3, 3))
        sizes = np.empty((len(owners), len(moves) + 1, 2), np.int64)
        sizes[:, 0] = start_sizes
        for at, move in enumerate(moves):
            matrices[:, at] = move.matrices
            sizes[:, at + 1] = move.sizes
        paddings = np.array([move.padding for move in moves], np.int64)
        fills = np.array([math.nan if move.mask_fill is None else move.mask_fill for move in moves], np.float64)
        return cls(owners, sources, matrices, sizes, paddings, fills)

    @classmethod
    def resizing(cls, size: tuple[int, int], new_size: tuple[int, int]) -> "Routes":
        """The route that resizes one picture."""
        matrices = stretches(np.divide(new_size, size), np.zeros((1, 2)))
        return cls.of(np.arange(1), np.arange(1), np.array([size]), [Move(matrices, np.array([new_size]))])

    @classmethod
    def staying(cls, size: tuple[int, int]) -> "Routes":
        return cls.of(np.arange(1), np.arange(1), np.array([size]), [])

    @classmethod
    def turning_upright(cls, frame: Frame) -> "Routes":
        """From one picture as it is stored to the picture as its EXIF tag has it shown."""
        size = np.array([frame.size])
        is_mirrored = MIRRORED[frame.orientation]
        matrices = stretches(np.where(is_mirrored, -1, 1), size * is_mirrored)
        if swaps_sides(frame.orientation):
            matrices = matrices[:, :, [1, 0, 2]]
        return cls.of(np.arange(1), np.arange(1), np.array([turn(*frame)]), [Move(matrices, size)])

    @property
    def start_sizes(self) -> np.ndarray:
        return self.sizes[:, 0]

    @property
    def end_sizes(self) -> np.ndarray:
        return self.sizes[:, -1]

    @property
    def whole_matrices(self) -> np.ndarray:
        """All the moves in one."""
        return functools.reduce(lambda so_far, move: move @ so_far, self.matrices.swapaxes(0, 1), np.eye(3))

    @property
    def mask_fills(self) -> list[float]:
        """The mask fills of the moves that have one of their own."""
        return [fill for fill in self.fills.tolist() if not math.isnan(fill)]

    def to_images(self, images: np.ndarray) -> "Routes":
        """The routes that lead to these images, which must be in rising order and are renumbered from 0."""
        rows = np.flatnonzero(np.isin(self.owners, images))
        owners = np.searchsorted(images, self.owners[rows])
        return Routes(owners, self.sources[rows], self.matrices[rows], self.sizes[rows], self.paddings, self.fills)

    def of_image(self, image: int) -> range:
        return range(*np.searchsorted(self.owners, (image, image + 1)).tolist())
