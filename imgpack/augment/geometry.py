"""Steps that crop, resize, pad and flip."""

import math
import pkgutil
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Colour, Range, Size
from imgpack.augment.limits import OF_OBJECTS, Limit
from imgpack.augment.ops import UnfitImage
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError, check_at_least, check_choice
from imgpack.fields import Outlines
from imgpack.images.regions import PADDING_MODES

RESIZE_FILTERS = ("bilinear", "bicubic", "random")  # the last is one of the two, for each image
_ATTEMPTS = 10  # as in torchvision


def random_boxes(planner: Planner, scale: Range, ratio: Range, slack: int) -> tuple[np.ndarray, np.ndarray]:
    """torchvision's search: the first of ten random sizes that fits with `slack` to spare, and whether one did."""
    small, large = arguments.bounds("scale", scale, 0)
    narrow, wide = arguments.bounds("ratio", ratio, 1e-9)
    draws = planner.uniform(2 * _ATTEMPTS)
    width, height = planner.sizes.T[:, :, None]
    area = width * height * (small + (large - small) * draws[:, :_ATTEMPTS])
    aspect = narrow * np.exp(math.log(wide / narrow) * draws[:, _ATTEMPTS:])
    across = np.rint(np.sqrt(area * aspect))
    down = np.rint(np.sqrt(area / aspect))
    fits = (across >= 1) & (across <= width - slack) & (down >= 1) & (down <= height - slack)
    first = np.arange(planner.count), fits.argmax(axis=1)
    return np.column_stack([across[first], down[first]]).astype(np.int64), fits[first]


def random_corners(planner: Planner, spare: np.ndarray) -> np.ndarray:
    return (planner.uniform(2) * (spare + 1)).astype(np.int64)


def canvas(corners: np.ndarray, mode: str = "constant", fill: Colour = 0) -> ops.Canvas:
    check_choice("padding_mode", mode, PADDING_MODES)
    return ops.Canvas(np.ascontiguousarray(corners), mode, arguments.channels("fill", fill))


def _refuse(planner: Planner, unfit: np.ndarray, remedy: str) -> None:
    if (samples := planner.narrowed(unfit.sum(axis=1) > 0)).any():
        sample = int(samples.argmax())
        width, height = planner.sizes[sample]
        raise UnfitImage(sample, f"at {width} x {height} it is {remedy}")


def resize_filter(step: Any) -> str:
    check_choice("antialias", step.antialias, (True,))
    return arguments.filter_name(step.interpolation, *RESIZE_FILTERS)


def _check_mirror(planner: Planner, mode: str, reach: np.ndarray) -> None:
    if mode in ("reflect", "symmetric"):
        planner.cannot_carry(Limit("Padding that mirrors the picture", OF_OBJECTS))
        most = planner.sizes - 1 if mode == "reflect" else planner.sizes  # "reflect" does not repeat the edge pixel
        _refuse(planner, reach > most, "too small to mirror that far. Pad less")


@dataclass(frozen=True)
class PaddingStep(Step):
    """A step that may add pixels.

    Masks are padded with `mask_fill`. Without it, they get the recipe's fill, and instance masks get 0.
    """

    mask_fill: float | None = field(default=None, kw_only=True)

    def _add(
        self, planner: Planner, op: ops.Shift, active: np.ndarray | None = None, sizes: np.ndarray | None = None
    ) -> None:
        if self.mask_fill is not None:
            op.mask_fill = arguments.number("mask_fill", self.mask_fill, 1 - 2**31, 2**31 - 1)
            if not (op.mask_fill.is_integer() and 0 <= op.mask_fill <= 255):
                cause = f"instance masks are bytes, which cannot hold its fill of {op.mask_fill:g}"
                planner.cannot_carry(Limit(type(self).__name__, (Outlines.kind,), cause, "Give another fill"))
        planner.add(op, active, sizes)


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    size: Size
    scale: Range = (0.08, 1.0)
    ratio: Range = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    antialias: bool = True
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        boxes, fits = random_boxes(planner, self.scale, self.ratio, 0)
        corners = random_corners(planner, planner.sizes - boxes)
        if not fits.all():  # the largest central crop within the ratios
            narrow, wide = arguments.bounds("ratio", self.ratio)
            width, height = planner.sizes.T
            central = np.rint(np.column_stack([np.minimum(width, height * wide), np.minimum(height, width / narrow)]))
            boxes = np.where(fits[:, None], boxes, np.maximum(central, 1).astype(np.int64))
            corners = np.where(fits[:, None], corners, (planner.sizes - boxes) // 2)
        size = arguments.width_and_height(self.size)
        planner.crop(corners, boxes)
        planner.resize(planner.exactly(*size), resize_filter(self))
        planner.least_side = min(size)


@dataclass(frozen=True)
class Resize(Step):
    """One number sets the short side; (height, width) sets both; and with None, `max_size` sets the long side."""

    size: Size | None
    interpolation: Any = "bilinear"
    max_size: int | None = None
    antialias: bool = True
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        if self.size is None:
            check_at_least("max_size", self.max_size, 1)
            sizes = planner.sizes * self.max_size // planner.sizes.max(axis=1, keepdims=True)
            planner.resize(np.maximum(sizes, 1), resize_filter(self))
            planner.least_side = 1
            return
        size = arguments.width_and_height(self.size)
        sizes = planner.exactly(*size)
        planner.least_side = min(size)
        if np.size(self.size) == 1:
            sizes = planner.sizes * size[0] // planner.sizes.min(axis=1, keepdims=True)
            if self.max_size is not None:
                check_at_least("max_size", self.max_size, size[0] + 1)
                longest = np.maximum(sizes.max(axis=1, keepdims=True), self.max_size)
                sizes = np.maximum(sizes * self.max_size // longest, 1)
                planner.least_side = 1
        elif self.max_size is not None:
            raise OptionError("max_size goes with a size that is one number. Leave it out.")
        planner.resize(sizes, resize_filter(self))


@dataclass(frozen=True)
class CenterCrop(PaddingStep):
    """A smaller image is padded with black."""

    size: Size
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        size = arguments.width_and_height(self.size)
        wanted = planner.exactly(*size)
        kept = np.minimum(wanted, planner.sizes)
        planner.crop(np.rint((planner.sizes - kept) / 2), kept)
        if planner.least_side < max(size):
            self._add(planner, canvas(-((wanted - kept) // 2)), (kept < wanted).any(axis=1), wanted)
        planner.least_side = min(size)


@dataclass(frozen=True)
class RandomCrop(PaddingStep):
    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill: Colour = 0
    padding_mode: str = "constant"
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        size = arguments.width_and_height(self.size)
        wanted = planner.exactly(*size)
        before, after = np.hsplit(planner.exactly(*arguments.margins(self.padding or 0)), 2)
        if self.pad_if_needed:
            lacking = np.maximum(wanted - planner.sizes - before - after, 0)
            before = before + lacking
            after = after + lacking
        spare = planner.sizes + before + after - wanted
        _refuse(planner, spare < 0, "smaller than RandomCrop's size. Resize first, or give pad_if_needed=True")
        _check_mirror(planner, self.padding_mode, np.maximum(before, after))
        corners = planner.on_grid(random_corners(planner, spare) - before)
        op = canvas(corners, self.padding_mode, self.fill)
        if not (self.padding or self.pad_if_needed):
            planner.crop(corners, wanted)
        else:
            if not self.padding and op.mode == "constant" and planner.has_open_roi:  # so that only it is decoded
                planner.crop(np.maximum(corners, 0), np.minimum(wanted, planner.sizes))
                op.corners = np.minimum(corners, 0)
            self._add(planner, op, sizes=wanted)
        planner.least_side = min(size)


@dataclass(frozen=True)
class Pad(PaddingStep):
    padding: Size
    fill: Colour = 0
    padding_mode: str = "constant"
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        before, after = np.hsplit(planner.exactly(*arguments.margins(self.padding)), 2)
        _check_mirror(planner, self.padding_mode, np.maximum(before, after))
        self._add(planner, canvas(-before, self.padding_mode, self.fill), sizes=planner.sizes + before + after)


@dataclass(frozen=True)
class RandomHorizontalFlip(Step):
    p: float = 0.5

    def _plan(self, planner: Planner) -> None:
        planner.flip(0, self.p)


@dataclass(frozen=True)
class RandomVerticalFlip(Step):
    p: float = 0.5

    def _plan(self, planner: Planner) -> None:
        planner.flip(1, self.p)


def __getattr__(name: str) -> Any:
    """An earlier release's pickles look for RandomRotation here."""
    if name == "RandomRotation":
        return pkgutil.resolve_name(f"imgpack.augment.turning:{name}")
    raise AttributeError(name)
