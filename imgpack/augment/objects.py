"""Steps that are made for pictures with objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgpack import hashing
from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Colour, Size
from imgpack.augment.limits import OF_ONE_PICTURE, Limit
from imgpack.augment.planner import Planner, Step
from imgpack.augment.scaling import GREY, scale_by
from imgpack.errors import OptionError, check_at_least

_OVERLAPS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)  # torchvision's; 1 means to leave the image as it is
_ROUNDS = 16  # torchvision goes on for ever, but few images get this far


@dataclass(frozen=True)
class RandomIoUCrop(Step):
    """SSD's crop, which must overlap some box by a random amount. Objects whose centres it lacks are dropped."""

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Sequence[float] | None = None
    trials: int = 40
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        arguments.bounds("the scales", (self.min_scale, self.max_scale), 1e-9, 1)
        arguments.bounds("the aspect ratios", (self.min_aspect_ratio, self.max_aspect_ratio), 0)
        check_at_least("trials", self.trials, 1)
        options = np.array([arguments.number("an option", x, 0) for x in self.sampler_options or _OVERLAPS])
        if planner.has_gathered:
            raise OptionError(f"{self!r} goes by each image's own boxes. Put it before Mosaic.")
        planner.require_objects()
        keys = planner.seeds().astype(np.uint64)
        objects = planner.objects_so_far()
        crops = np.hstack([np.zeros_like(planner.sizes), planner.sizes])
        is_open = np.isin(np.arange(planner.count), objects.owners)
        for number in range(_ROUNDS):
            if not is_open.any():
                break
            samples = np.flatnonzero(is_open)
            count = 1 + 4 * self.trials
            draws = hashing.uniform(keys[samples, None], np.arange(count) + number * count)
            least = options[(draws[:, 0] * len(options)).astype(int)]
            tried = self._crops(planner.sizes[samples], draws[:, 1:].reshape(len(samples), -1, 4), planner.grid)
            pending = objects[is_open[objects.owners]]
            overlaps = _best_overlaps(tried, pending.columns["boxes"], np.searchsorted(samples, pending.owners))
            fits = (overlaps >= least[:, None]) & self._has_the_shape(tried) & (least < 1)[:, None]
            has_fit = fits.any(axis=1)
            crops[samples[has_fit]] = tried[has_fit, fits[has_fit].argmax(axis=1)]
            is_open[samples[has_fit | (least >= 1)]] = False
        planner.keep(objects, _has_centre(crops[objects.owners], objects.columns["boxes"]))
        planner.crop(crops[:, :2], crops[:, 2:] - crops[:, :2])
        planner.least_side = 1

    def _crops(self, sizes: np.ndarray, draws: np.ndarray, grid: int) -> np.ndarray:
        """Samples x trials x 4 corners."""
        scales = self.min_scale + (self.max_scale - self.min_scale) * draws[..., :2]
        extents = (sizes[:, None] * scales).astype(np.int64) // grid * grid
        corners = ((sizes[:, None] - extents) * draws[..., 2:]).astype(np.int64) // grid * grid
        return np.concatenate([corners, corners + extents], axis=2)

    def _has_the_shape(self, crops: np.ndarray) -> np.ndarray:
        width, height = (crops[..., 2:] - crops[..., :2]).transpose(2, 0, 1)
        return (self.min_aspect_ratio * height <= width) & (width <= self.max_aspect_ratio * height)


def _has_centre(crops: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    return np.asarray(((crops[..., :2] < centres) & (centres < crops[..., 2:])).all(axis=-1))


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(axis=-1)


def _best_overlaps(tried: np.ndarray, boxes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each crop's greatest IoU with a box whose centre it holds, or -1 if it holds none. Every sample has a box."""
    crops = tried[owners]
    boxes = boxes[:, None]
    shared = _area(np.concatenate([np.maximum(crops, boxes)[..., :2], np.minimum(crops, boxes)[..., 2:]], axis=2))
    overlaps = np.where(_has_centre(crops, boxes), shared / (_area(crops) + _area(boxes) - shared), -1)
    return np.maximum.reduceat(overlaps, np.searchsorted(owners, np.arange(len(tried))))


@dataclass(frozen=True)
class Mosaic(Step):
    """With probability `p`, an image and the next three of its batch meet at a random point near the middle.

    With `size`, each is first scaled to fit that, and so is the result. Without, it is of the image's own size.
    """

    size: Size | None = None
    p: float = 1.0
    fill: Colour = GREY
    changes_size = True

    def _plan(self, planner: Planner) -> None:
        if planner.has_gathered:
            raise OptionError("A recipe can have only one Mosaic. Leave out the other.")
        planner.cannot_carry(Limit("Mosaic", OF_ONE_PICTURE))
        sizes = planner.sizes
        samples = np.arange(planner.count)
        if self.size is not None:
            sizes = planner.exactly(*arguments.width_and_height(self.size))
            scale_by(planner, (sizes / planner.sizes).min(axis=1), "bilinear", np.rint)
            planner.least_side = int(sizes.min())
        is_mosaic = planner.chance(self.p)
        own_tiles = np.where(is_mosaic, planner.between(0, 4).astype(np.int64), 0)
        centres = planner.on_grid((sizes * (0.25 + 0.5 * planner.uniform(2))).astype(np.int64))
        centres = np.where(is_mosaic[:, None], centres, sizes)[:, None]  # else its first tile is all there is
        partners = (samples[:, None] + (np.arange(4) - own_tiles[:, None]) % 4) % planner.count
        extents = np.where(ops.QUARTERS, sizes[:, None] - centres, centres)
        corners = np.where(ops.QUARTERS, 0, planner.sizes[partners] - centres)
        corners[~is_mosaic, 0] = planner.on_grid((planner.sizes - sizes) // 2)[~is_mosaic]
        fill = arguments.channels("fill", self.fill)
        planner.add(ops.Tiles(partners, own_tiles, corners, extents, ops.QUARTERS * centres, fill), sizes=sizes)
