"""Geometry, as fields follow it. A position is in pixels from the top left corner, so a pixel's centre is at +0.5."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from imgpack.images import MIRRORED, Frame, swaps_sides, turn
from imgpack.images.regions import CONSTANT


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
    matrices = np.tile(np.eye(3), (len(shifts), 1, 1))
    matrices[:, [0, 1], [0, 1]] = scales
    matrices[:, :2, 2] = shifts
    return matrices


def depths(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """What a perspective divides each point by. For other moves it is 1."""
    return (points * matrices[:, None, 2, :2]).sum(axis=2) + matrices[:, None, 2, 2]


def moved_points(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """N x P x 2 points, each row by its own matrix."""
    moved = points @ matrices[:, :2, :2].transpose(0, 2, 1) + matrices[:, None, :2, 2]
    return moved / depths(points, matrices)[..., None]


@dataclasses.dataclass
class Route:
    """How N output pictures come from N source pictures."""

    sources: np.ndarray  # for each output, its source's place in the batch
    start_sizes: np.ndarray  # of those sources
    moves: list[Move]

    @classmethod
    def resizing(cls, size: tuple[int, int], new_size: tuple[int, int]) -> "Route":
        matrices = stretches(np.divide(new_size, size), np.zeros((1, 2)))
        return cls(np.arange(1), np.array([size]), [Move(matrices, np.array([new_size]))])

    @classmethod
    def turning_upright(cls, frame: Frame) -> "Route":
        """From a picture as it is stored to the picture as its EXIF tag has it shown."""
        size, is_mirrored = np.array([frame.size]), MIRRORED[frame.orientation]
        matrices = stretches(np.where(is_mirrored, -1, 1), size * is_mirrored)
        if swaps_sides(frame.orientation):
            matrices = matrices[:, :, [1, 0, 2]]
        return cls(np.arange(1), np.array([turn(*frame)]), [Move(matrices, size)])

    @property
    def sizes(self) -> np.ndarray:
        return self.moves[-1].sizes

    @property
    def matrices(self) -> np.ndarray:
        """All the moves in one."""
        return functools.reduce(lambda so_far, move: move.matrices @ so_far, self.moves, np.eye(3))

    @functools.cached_property
    def mask_fills(self) -> dict[int, float]:
        """Of the moves that have their own, by their places."""
        return {at: move.mask_fill for at, move in enumerate(self.moves) if move.mask_fill is not None}

    def painter(self, sample: int, with_fills: bool = False) -> "Painter":
        """With fills, it also paints the padding of the moves that have a `mask_fill`."""
        inverses, sizes = self._backwards
        return Painter(inverses[sample], sizes[sample], self._paddings, self.mask_fills if with_fills else {})

    @functools.cached_property
    def _backwards(self) -> tuple[np.ndarray, np.ndarray]:
        inverses = np.linalg.inv(np.stack([move.matrices for move in self.moves], axis=1))
        sizes = np.stack([self.start_sizes, *(move.sizes for move in self.moves)], axis=1)
        return np.ascontiguousarray(inverses), sizes.astype(np.int64)

    @functools.cached_property
    def _paddings(self) -> np.ndarray:
        return np.array([move.padding for move in self.moves], np.int64)


class Painter:
    """Takes masks along one picture's route, with the nearest pixel at every move."""

    def __init__(self, inverses: np.ndarray, sizes: np.ndarray, paddings: np.ndarray, fills: dict[int, float]) -> None:
        from imgpack.fields import nearest

        self.shape = int(sizes[-1, 1]), int(sizes[-1, 0])
        self._source_shape = int(sizes[0, 1]), int(sizes[0, 0])
        is_turned = inverses[:, (0, 1, 2, 2), (1, 0, 0, 1)].any() or (inverses[:, 2, 2] != 1).any()
        trace, self._copy = (nearest.trace_pixels, nearest.copy_pixels) if is_turned else nearest.BY_AXES
        self._traced = trace(inverses, sizes, paddings)
        self._padded = self._padded_areas(fills) if fills else []

    def _padded_areas(self, fills: dict[int, float]) -> list[tuple[np.ndarray, float]]:
        columns, rows = self._traced
        # Where one move pads a column and another a row, the later move has the last word.
        traced = columns if columns.ndim == 2 else np.minimum(columns, rows[:, None], dtype=np.int32)
        areas = [(traced == -1 - move, fill) for move, fill in fills.items()]
        return [(area, fill) for area, fill in areas if area.any()]

    def paint(self, mask: np.ndarray, out: np.ndarray) -> None:
        """The pixels of `out` that come neither from the mask nor from a move's own fill are left as they are."""
        assert mask.shape == self._source_shape and out.shape == self.shape  # the kernels do not check
        bits = f"u{out.itemsize}"  # so that one kernel serves every type of that size
        source = np.ascontiguousarray(mask, out.dtype).view(bits)
        source.flags.writeable = False
        self._copy(source, *self._traced, out.view(bits))
        for area, fill in self._padded:
            np.copyto(out, fill, "unsafe", where=area)

    def painted(self, mask: np.ndarray) -> np.ndarray:
        out = np.zeros(self.shape, mask.dtype)
        self.paint(mask, out)
        return out
