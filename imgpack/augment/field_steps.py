"""Steps that leave the image alone and act on its fields. `from_transform` makes them."""

from dataclasses import dataclass

from imgpack.augment import arguments
from imgpack.augment.limits import BOXES, Limit
from imgpack.augment.planner import Planner, Step
from imgpack.fields import BOX_FORMATS


@dataclass(frozen=True)
class SanitizeBoundingBoxes(Step):
    """Drops each object whose box is too small at this point of the recipe, with all its other values."""

    min_size: float = 1.0
    min_area: float = 1.0

    def _plan(self, planner: Planner) -> None:
        min_size = arguments.number("min_size", self.min_size, 0)
        min_area = arguments.number("min_area", self.min_area, 0)
        if planner.has_objects:
            objects = planner.objects_so_far()
            boxes = objects.columns["boxes"]
            sides = boxes[:, 2:] - boxes[:, :2]
            planner.keep(objects, (sides.min(axis=1) >= min_size) & (sides.prod(axis=1) >= min_area))


@dataclass(frozen=True)
class ConvertBoundingBoxFormat(Step):
    """Boxes are moved as corners whatever their format, and converted when they are delivered."""

    format: str

    def _plan(self, planner: Planner) -> None:
        name = type(self).__name__
        if self.format not in BOX_FORMATS:
            planner.cannot_carry(Limit(name, (BOXES,), f"they are upright, and {self.format} is for rotated ones"))
        elif planner.active is not None:
            planner.cannot_carry(Limit(name, (BOXES,), "it would apply to only some samples of a batch"))
        else:
            planner.deliver_boxes_as(self.format)


@dataclass(frozen=True)
class CastFields(Step):
    """Fields of these kinds are delivered with this type."""

    kinds: tuple[str, ...]
    dtype: str

    def _plan(self, planner: Planner) -> None:
        planner.cast(self.kinds, self.dtype)


@dataclass(frozen=True)
class Unconverted(Step):
    """Stands for a transform that leaves the image alone, and changes some fields in a way that imgpack cannot."""

    limit: Limit

    def _plan(self, planner: Planner) -> None:
        planner.cannot_carry(self.limit)
