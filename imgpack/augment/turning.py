"""Steps that rotate, shear and tilt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Colour, Range
from imgpack.augment.geometry import PaddingStep
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError


def affine(matrices: np.ndarray, interpolation: Any, fill: Colour | None) -> ops.Affine:
    bilinear = arguments.filter_name(interpolation, "nearest", "bilinear") == "bilinear"
    return ops.Affine(matrices, bilinear, arguments.channels("fill", fill or 0))


def warp(planner: Planner, matrices: np.ndarray, interpolation: Any, fill: Colour | None) -> ops.Warp:
    name = arguments.filter_name(interpolation, *ops.WARP_FILTERS, "random")
    filters = planner.are_cubic(name) + int(name != "nearest")
    return ops.Warp(matrices, filters, name, arguments.channels("fill", fill or 0))


def rotations(degrees: np.ndarray) -> np.ndarray:
    """For anticlockwise turns, the 2 x 2 matrices that take an output position to its source."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)


def about(matrices: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The 2 x 3 matrices that take the output's point `target` to the input's point `source`."""
    return np.concatenate([matrices, source[..., None] - matrices @ target[..., None]], axis=2)


def _angles(planner: Planner, name: str, span: Any, most: float = np.inf) -> np.ndarray:
    """Draws an angle for each sample. A single number n means the range from -n to n."""
    return planner.between(*arguments.bounds(name, span if np.ndim(span) else (-span, span), -most, most))


@dataclass(frozen=True)
class RandomRotation(PaddingStep):
    degrees: Range
    interpolation: Any = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Colour = 0

    @property
    def changes_size(self) -> bool:  # type: ignore[override]
        return self.expand

    def _plan(self, planner: Planner) -> None:
        matrices = rotations(_angles(planner, "degrees", self.degrees))
        sizes = planner.sizes
        source = target = sizes / 2 if self.center is None or self.expand else planner.each(*self.center)
        if self.expand:
            reach = np.round((np.abs(matrices) @ source[..., None])[..., 0], 4)
            sizes = (np.ceil(source + reach) - np.floor(source - reach)).astype(np.int64)
            target = sizes / 2
            planner.least_side = 1
        self._add(planner, affine(about(matrices, source, target), self.interpolation, self.fill), sizes=sizes)


@dataclass(frozen=True)
class RandomRotate90(Step):
    """With probability `p`, 0 to 3 quarter turns."""

    p: float = 1.0
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        turns = planner.between(0, 4).astype(np.int64) * planner.chance(self.p)
        sizes = np.where(turns[:, None] % 2, planner.sizes[:, ::-1], planner.sizes)
        matrices = about(np.rint(rotations(90.0 * turns)), planner.sizes / 2, sizes / 2)
        planner.add(affine(matrices, "nearest", 0), turns > 0, sizes)


@dataclass(frozen=True)
class RandomAffine(PaddingStep):
    """`translate` is the most in x and y, as fractions of the image. `shear` is in degrees: x's range, and then y's."""

    degrees: Range
    translate: Sequence[float] | None = None
    scale: Range | None = None
    shear: Range | None = None
    interpolation: Any = "nearest"
    fill: Colour = 0
    center: Sequence[float] | None = None

    def _plan(self, planner: Planner) -> None:
        if self.translate is not None and np.shape(self.translate) != (2,):
            raise OptionError(f"translate is {self.translate!r}; expected two fractions of the image, for x and y.")
        turns = rotations(-_angles(planner, "degrees", self.degrees))  # here torchvision turns clockwise
        most = [arguments.number("translate", fraction, 0, 1) for fraction in self.translate or (0, 0)]
        shifts = np.rint((2 * planner.uniform(2) - 1) * most * planner.sizes)
        scales = planner.between(*arguments.bounds("scale", 1 if self.scale is None else self.scale, 1e-9))
        shear: Any = self.shear or 0
        spans = (shear[:2], shear[2:]) if np.size(shear) == 4 else (shear, 0)
        across, down = (np.tan(np.radians(_angles(planner, "shear", span, 89))) for span in spans)
        shears = np.stack([1 + across * down, across, down, np.ones_like(down)], axis=1).reshape(-1, 2, 2)
        centres = planner.sizes / 2 if self.center is None else planner.each(*self.center)
        matrices = about(shears @ turns / scales[:, None, None], centres, centres + shifts)
        self._add(planner, affine(matrices, self.interpolation, self.fill))


@dataclass(frozen=True)
class RandomPerspective(PaddingStep):
    """Each corner moves inwards by up to `distortion_scale` of half the image."""

    distortion_scale: float = 0.5
    p: float = 0.5
    interpolation: Any = "bilinear"
    fill: Colour = 0

    def _plan(self, planner: Planner) -> None:
        most = np.floor(arguments.number("distortion_scale", self.distortion_scale, 0, 1) * (planner.sizes // 2))
        outwards = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        corners = outwards * (planner.sizes[:, None] - 1.0)
        moved = corners + (1 - 2 * outwards) * np.floor(planner.uniform(8).reshape(-1, 4, 2) * (most[:, None] + 1))
        matrices, is_sound = homographies(moved, corners)
        self._add(planner, warp(planner, matrices, self.interpolation, self.fill), planner.chance(self.p) & is_sound)


def homographies(points: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrices that take each set of four points to `images`, and whether each exists.

    None does if three of the points lie on a line.
    """
    first, second = (np.concatenate([quads, np.ones((len(quads), 4, 1))], axis=2) for quads in (points, images))
    areas = (np.linalg.det(np.delete(quads, corner, axis=1)) for quads in (first, second) for corner in range(4))
    is_sound = np.all([area > 0.5 for area in areas], axis=0)  # of whole pixels, and all turning the same way

    def from_basis(four: np.ndarray) -> np.ndarray:
        columns = np.where(is_sound[:, None, None], four, np.eye(4, 3) + np.eye(4)[:, 3:]).transpose(0, 2, 1)
        return columns[..., :3] * np.linalg.solve(columns[..., :3], columns[..., 3:]).transpose(0, 2, 1)

    matrices = from_basis(second) @ np.linalg.inv(from_basis(first))
    return matrices, is_sound
