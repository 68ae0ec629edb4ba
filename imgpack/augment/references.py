"""The classes of torchvision's reference scripts, which people copy into their own projects.

A copy may have been edited, so one is converted only if it also behaves as the original does on test pictures.
"""

import contextlib
import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from imgpack import hashing
from imgpack.augment import arguments
from imgpack.augment.arguments import Colour, Size
from imgpack.augment.counterparts import Form, fills_of, kind_of
from imgpack.augment.geometry import PaddingStep, canvas
from imgpack.augment.own_transforms import as_own_step, tried_target
from imgpack.augment.planner import Planner, Step
from imgpack.errors import OptionError

_TRIES = 100  # of a wrapper, which might skip its transforms now and then
_OVERSIZES = ((-5, -3), (0, 0), (9, -2), (-2, 9), (40, 40), (40, 40))  # of the test pictures, in width and height


@dataclass(frozen=True)
class PadIfSmaller(PaddingStep):
    """Pads on the right and below, up to `size`."""

    size: Size
    fill: Colour = 0
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        size = arguments.width_and_height(self.size)
        sizes = np.maximum(planner.sizes, planner.exactly(*size))
        is_smaller = (sizes > planner.sizes).any(axis=1)
        self._add(planner, canvas(np.zeros_like(sizes), fill=self.fill), is_smaller, sizes)
        planner.least_side = max(planner.least_side, min(size))


@dataclass(frozen=True)
class FixedSizeCrop(PadIfSmaller):
    """Crops a larger image to `size` first. One random number places the crop in both directions."""

    def _plan(self, planner: Planner) -> None:
        size = arguments.width_and_height(self.size)
        kept = np.minimum(planner.sizes, planner.exactly(*size))
        planner.crop(((planner.sizes - kept) * planner.uniform(1)).astype(np.int64), kept)
        super()._plan(planner)
        planner.least_side = min(size)


def wrapped_by(preset: Any) -> Any:
    """The Compose of an object that only hands its arguments on to `self.transforms`; or else None.

    One that can run as the user's own step is left whole, since its parts may not convert one by one.
    """
    inner = getattr(preset, "transforms", None)
    if kind_of(preset) or kind_of(inner) != "Compose":
        return None
    with contextlib.suppress(OptionError):
        as_own_step(preset, Form(), cause="")
        return None
    stand_in = copy.copy(preset)
    vars(stand_in)["transforms"] = lambda *given: [*map(id, given)]
    # Bare objects fail if it does anything with them. Real ones show what it does only to their types.
    trials = [object(), object()], [Image.new("RGB", (8, 8)), tried_target(8, 8)]
    for argument_count in (2, 1):
        if all(_hands_on(stand_in, given[:argument_count]) for given in trials):
            return inner
    return None


def _hands_on(stand_in: Any, given: list[Any]) -> bool:
    try:
        with hashing.seeded(0):
            return all(stand_in(*given) == [*map(id, given)] for _ in range(_TRIES))
    except Exception:  # it does more with its arguments, or takes another number of them
        return False


def reference_step(transform: Any, form: Form) -> Step | None:
    try:
        if type(transform).__name__ == "PadIfSmaller":
            fill, mask_fill = fills_of(transform.fill, form)
            step = PadIfSmaller(transform.size, fill, mask_fill=mask_fill)
            tried_fill, _ = fills_of(transform.fill, Form())
        elif type(transform).__name__ == "FixedSizeCrop":
            size = transform.crop_height, transform.crop_width
            step = FixedSizeCrop(size, fills_of(transform.fill, form)[0], mask_fill=0)
            tried_fill = transform.fill
        else:
            return None
        with hashing.seeded(0):
            is_alike = all(_does_as(transform, step, tried_fill, oversize) for oversize in _OVERSIZES)
    except Exception:  # it is the user's code
        return None
    return step if is_alike else None


def _does_as(transform: Any, step: PadIfSmaller, fill: Colour, oversize: tuple[int, int]) -> bool:
    """Whether the transform gives the picture and the masks that the step would, for some draw."""
    size = np.array(arguments.width_and_height(step.size))
    width, height = np.maximum(size + oversize, 1).tolist()
    pixels = np.random.randint(0, 256, (height, width, 3), np.uint8)
    fields = tried_target(height, width)
    target = {key: fields[key] for key in ("boxes", "labels", "masks")}
    masks = target["masks"].permute(1, 2, 0).numpy().copy()
    picture, result = transform(Image.fromarray(pixels), target)

    def padded(values: np.ndarray, start: int, fill: Any) -> np.ndarray:
        if isinstance(step, FixedSizeCrop):
            left, top = np.minimum(start, np.maximum(oversize, 0))
            values = values[top : top + size[1], left : left + size[0]]
        out = np.full((*np.maximum(values.shape[:2], size[::-1]), values.shape[2]), fill).astype(np.uint8)
        out[: values.shape[0], : values.shape[1]] = values
        return out

    for start in range(max(*oversize, 1)):
        if np.array_equal(picture, padded(pixels, start, fill)):
            kept = masks[..., result["labels"].numpy()]  # the labels count the objects, of which a crop may lose some
            return np.array_equal(result["masks"].permute(1, 2, 0), padded(kept, start, step.mask_fill or 0))
    return False
