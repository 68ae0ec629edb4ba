"""Steps that leave the image alone, and tidy its boxes after the geometry."""

from dataclasses import dataclass

import numpy as np

from imgpack.augment import arguments
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError

_ROUNDING = 1e-5  # so that a box which touches the image's edge counts as whole


@dataclass(frozen=True)
class FilterBoxes(Step):
    """Drops each object whose box is a sliver at this point of the recipe, with all its other values.

    Both sides must be over `min_size` pixels, at least `min_visibility` of its area must still be in the image, and
    the ratio of its sides must be under `max_aspect`.
    """

    min_size: float = 2.0
    min_visibility: float = 0.1
    max_aspect: float = 100.0

    def _plan(self, planner: Planner) -> None:
        min_size = arguments.number("min_size", self.min_size, 0)
        min_visibility = arguments.number("min_visibility", self.min_visibility, 0, 1)
        max_aspect = arguments.number("max_aspect", self.max_aspect, 1)
        if planner.has_objects:
            drop_slivers(planner, min_size, min_visibility, max_aspect)


def drop_slivers(planner: Planner, min_size: float, min_visibility: float | np.ndarray, max_aspect: float) -> None:
    """`min_visibility` may have a number for each of the objects so far."""
    objects = planner.objects_so_far()
    left, top, right, bottom = objects.columns["boxes"].T
    width, height = right - left, bottom - top
    short = np.minimum(width, height)
    long = np.maximum(width, height)
    assert objects.visible_shares is not None
    is_visible = objects.visible_shares >= min_visibility - _ROUNDING
    planner.keep(objects, (short > min_size) & (long < max_aspect * short) & is_visible)


@dataclass(frozen=True)
class RefitBoxes(Step):
    """From here on, each box is the smallest around what is left of its object's polygons.

    Crops and rotations otherwise leave boxes too large. An object with nothing left is dropped, and one that has run
    lengths or no outline keeps its box.
    """

    def _plan(self, planner: Planner) -> None:
        if planner.active is not None:
            raise OptionError("RefitBoxes is for all samples or none. Move it out of the random choice.")
        planner.require_outlines("RefitBoxes")
        planner.refit_boxes()
