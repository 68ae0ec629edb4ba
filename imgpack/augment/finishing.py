"""Normalising, and the steps that may follow it: erasing and mixing."""

import math
import pkgutil
import random
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Colour, Range, Size
from imgpack.augment.geometry import random_boxes, random_corners
from imgpack.augment.limits import ANY_FIELD, Limit
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError, check_at_least

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Normalize(Step):
    """(pixel / 255 - mean) / std. Native pixels are not divided by 255, and take a number for each band."""

    mean: Colour = IMAGENET_MEAN
    std: Colour = IMAGENET_STD
    changes_size = True  # so that RandomApply refuses it: it must apply to all images or none

    def _plan(self, planner: Planner) -> None:
        if planner.is_finishing:
            raise OptionError("Normalize comes once, before MixUp and CutMix. Reorder the recipe.")
        planner.start_finishing()


def _erase(planner: Planner, corners: np.ndarray, boxes: np.ndarray, active: np.ndarray, value: Colour | str) -> None:
    if value == "random" and not planner.is_finishing:
        raise OptionError('value="random" draws normalised values. Put this step after Normalize.')
    colour = None if value == "random" else arguments.channels("value", value)  # type: ignore[arg-type]
    planner.add(ops.Erase(corners, boxes, planner.seeds(), colour), active)


@dataclass(frozen=True)
class RandomErasing(Step):
    """`value` is out of 255 before Normalize, and in normalised units (or "random") after it."""

    p: float = 0.5
    scale: Range = (0.02, 0.33)
    ratio: Range = (0.3, 3.3)
    value: Colour | str = 0

    def _plan(self, planner: Planner) -> None:
        tall, flat = arguments.bounds("ratio", self.ratio, 1e-9)[::-1]  # here torchvision's ratio is height to width
        boxes, fits = random_boxes(planner, self.scale, (1 / tall, 1 / flat), 1)
        corners = random_corners(planner, planner.sizes - boxes)
        _erase(planner, corners, boxes, fits & planner.chance(self.p), self.value)


@dataclass(frozen=True)
class Cutout(Step):
    """Erases a box of fixed size around a random point; the image's edge may clip it. `value` as in RandomErasing."""

    size: Size
    p: float = 1.0
    value: Colour | str = 0

    def _plan(self, planner: Planner) -> None:
        size = planner.each(*arguments.width_and_height(self.size))
        corners = random_corners(planner, planner.sizes - 1) - size // 2
        low = np.maximum(corners, 0)
        high = np.minimum(corners + size, planner.sizes)
        _erase(planner, low, high - low, planner.chance(self.p), self.value)


@dataclass(frozen=True)
class Mix(Step):
    """Mixes each image with the one before it in the batch, and labels into rows of class probabilities.

    One set of parameters serves the batch. `num_classes` defaults to the dataset's.
    """

    alpha: float = 1.0
    num_classes: int | None = None

    def _fraction(self, planner: Planner) -> float:
        if self.num_classes is not None:
            check_at_least("num_classes", self.num_classes, 1)
        alpha = arguments.number("alpha", self.alpha, 1e-9)
        planner.cannot_carry(Limit("MixUp and CutMix", (ANY_FIELD,)))
        planner.start_finishing()
        return random.Random(int(planner.seeds()[0])).betavariate(alpha, alpha)


@dataclass(frozen=True)
class MixUp(Mix):
    def _plan(self, planner: Planner) -> None:
        planner.add(ops.Blend(np.float64(self._fraction(planner)), self.num_classes))


@dataclass(frozen=True)
class CutMix(Mix):
    def _plan(self, planner: Planner) -> None:
        size = planner.sizes[0]
        half = (0.5 * math.sqrt(1 - self._fraction(planner)) * size).astype(np.int64)
        centre = random_corners(planner, planner.sizes - 1)[0]
        low = np.maximum(centre - half, 0)
        high = np.minimum(centre + half, size)
        columns, rows = map(slice, low.tolist(), high.tolist())
        fraction = 1 - (high - low).prod() / size.prod()
        planner.add(ops.Paste(fraction, self.num_classes, rows, columns))


def __getattr__(name: str) -> Any:
    """An earlier release's pickles look for RandomChoice here."""
    if name == "RandomChoice":
        return pkgutil.resolve_name(f"imgpack.augment.choices:{name}")
    raise AttributeError(name)
