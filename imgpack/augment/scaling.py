"""Steps that choose each image's size, as detection and segmentation do; and those that then make a batch of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Colour, Range, Size
from imgpack.augment.geometry import RESIZE_FILTERS, PaddingStep, canvas, random_corners
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError, check_at_least

GREY = 114  # that YOLO models are trained with
_MOST_BUCKET_RATIO = 4  # of a bucket's sides


def scale_by(planner: Planner, factors: np.ndarray, interpolation: Any, rounding: Any = np.floor) -> None:
    sizes = rounding(np.round(planner.sizes * factors[:, None], 6))  # so that 3 x (1 / 3) is not cut down to 0
    planner.resize(np.maximum(sizes, 1).astype(np.int64), arguments.filter_name(interpolation, *RESIZE_FILTERS))
    planner.least_side = 1


@dataclass(frozen=True)
class ScaleJitter(Step):
    """Scales the image to fit `target_size`, times a random factor. As in torchvision, that size is (width, height)."""

    target_size: Size
    scale_range: Range = (0.1, 2.0)
    interpolation: Any = "bilinear"
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        fitting = (arguments.width_and_height(self.target_size)[::-1] / planner.sizes).min(axis=1)
        factors = planner.between(*arguments.bounds("scale_range", self.scale_range, 1e-9, 100))
        scale_by(planner, fitting * factors, self.interpolation)


@dataclass(frozen=True)
class RandomShortestSize(Step):
    """The short side becomes one of `min_size`, unless the long side would then pass `max_size`."""

    min_size: int | Sequence[int]
    max_size: int | None = None
    interpolation: Any = "bilinear"
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        sides = np.ravel(self.min_size)
        check_at_least("min_size", sides.min() if sides.size else self.min_size, 1)
        factors = sides[planner.between(0, len(sides)).astype(int)] / planner.sizes.min(axis=1)
        if self.max_size is not None:
            check_at_least("max_size", self.max_size, 1)
            factors = np.minimum(factors, self.max_size / planner.sizes.max(axis=1))
        scale_by(planner, factors, self.interpolation)


@dataclass(frozen=True)
class Letterbox(Step):
    """Scales the whole image to fit `size`, and centres it there."""

    size: Size
    fill: Colour = GREY
    interpolation: Any = "bilinear"
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        size = arguments.width_and_height(self.size)
        wanted = planner.exactly(*size)
        scale_by(planner, (wanted / planner.sizes).min(axis=1), self.interpolation, np.rint)
        planner.add(canvas(-((wanted - planner.sizes) // 2), fill=self.fill), sizes=wanted)
        planner.least_side = min(size)


@dataclass(frozen=True)
class RandomZoomOut(PaddingStep):
    """Lays the image at a random place on a canvas whose sides are `side_range` times its own."""

    fill: Colour = 0
    side_range: Range = (1.0, 4.0)
    p: float = 0.5
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        factors = planner.between(*arguments.bounds("side_range", self.side_range, 1, 100))
        is_zoomed = planner.chance(self.p)
        sizes = (planner.sizes * np.where(is_zoomed, factors, 1)[:, None]).astype(np.int64)
        corners = (planner.uniform(2) * (sizes - planner.sizes)).astype(np.int64)
        self._add(planner, canvas(-corners, fill=self.fill), is_zoomed, sizes)


@dataclass(frozen=True)
class PadToBatch(Step):
    """Pads on the right and below, to the batch's largest sides and then to a multiple. After Normalize, with 0."""

    multiple: int = 32
    fill: Colour = 0
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        check_at_least("multiple", self.multiple, 1)
        unpadded = planner.sizes
        multiple = math.lcm(self.multiple, planner.grid)
        sizes = planner.each(*(-(-unpadded.max(axis=0) // multiple) * multiple))
        planner.pad_to_batch(canvas(np.zeros_like(unpadded), fill=0 if planner.is_finishing else self.fill), sizes)
        if planner.is_finishing:
            value = arguments.channels("fill", self.fill)
            for corners in (unpadded * (1, 0), unpadded * (0, 1)):
                strips = ops.Erase(corners, sizes - corners, planner.always(0), value, is_padding=True)
                planner.add(strips, (sizes > corners).all(axis=1))


@dataclass(frozen=True)
class AspectBuckets(Step):
    """Scales each image to cover the nearest of some shapes, and crops it to that. Each batch is of one shape.

    The shapes' sides are multiples of `step`, and their areas are up to that of `size` x `size`.
    """

    size: int
    step: int = 64
    random_crop: bool = False
    interpolation: Any = "bilinear"
    changes_size = True

    @property
    def shapes(self) -> np.ndarray:
        """Width and height, from the tallest to the widest."""
        check_at_least("step", self.step, 1)
        check_at_least("size", self.size, self.step)
        short = np.arange(self.step, self.size + 1, self.step)
        long = self.size**2 // short // self.step * self.step
        tall = np.column_stack([short, long])[long <= _MOST_BUCKET_RATIO * short]
        square = [[short[-1], short[-1]]]
        shapes = np.unique(np.vstack([tall, square, tall[:, ::-1]]), axis=0)
        return shapes[np.argsort(shapes[:, 0] / shapes[:, 1])]

    def buckets_of(self, sizes: np.ndarray) -> np.ndarray:
        """Each image's place in `shapes`."""
        aspects = np.log(self.shapes[:, 0] / self.shapes[:, 1])
        return np.searchsorted((aspects[1:] + aspects[:-1]) / 2, np.log(sizes[:, 0] / sizes[:, 1]))

    def _plan(self, planner: Planner) -> None:
        if planner.step_number:
            raise OptionError("AspectBuckets goes by the images' own shapes. Make it the recipe's first step.")
        planner.exactly(self.step)
        shapes = self.shapes[self.buckets_of(planner.sizes)]
        scale_by(planner, (shapes / planner.sizes).max(axis=1), self.interpolation, np.ceil)
        spare = planner.sizes - shapes
        planner.crop(random_corners(planner, spare) if self.random_crop else spare // 2, shapes)
        planner.least_side = int(self.shapes.min())
