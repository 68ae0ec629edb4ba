"""The primitive operations that steps reduce to. Each back end has one table that says how it runs them.

An op's arrays have a row for each image of the batch; or before a `Gather`, for each image that goes into them.
All else is the same for every batch of a recipe.
"""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpack.fields import Move, Pair, stretches
from imgpack.images.regions import EDGE, PADDING_MODES
from imgpack.images.resize.rois import make_rois

Fill = tuple[float, ...]  # a number for each band; three that are alike serve for any bands
RGB_ONLY = "rgb"
NATIVE_ONLY = "native"
ANY_PIXELS = "any"
WARP_FILTERS = ("nearest", "bilinear", "bicubic")
QUARTERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)])  # whether a tile lies right of the centre, and below it


class UnfitImage(Exception):
    def __init__(self, sample: int, cause: str) -> None:
        self.sample = sample
        self.cause = cause


class Op:
    """The class attributes say what it does. Checks and back ends go by those, and keep no lists of operations."""

    sizes: np.ndarray  # width and height afterwards; the planner sets both of these
    active: np.ndarray | None  # whether it applies; None if it always does
    needs_batch = False  # whether an image takes pixels from others of its batch
    mixes_labels = False
    runs_python = False  # the user's own
    pixels = RGB_ONLY  # that it can work on
    changes_units = False  # so that a value for no data would lose its meaning

    def applies(self, rows: slice | np.ndarray) -> np.ndarray:
        return np.ones(len(self.sizes), bool)[rows] if self.active is None else self.active[rows]

    def makes_images(self, sizes_before: np.ndarray) -> bool:
        """Whether it needs new images to write to, rather than changing them where they lie."""
        return False


class Geometric(Op, ABC):
    """It moves pixels, and every field follows. The other operations touch the image alone."""

    pixels = ANY_PIXELS

    def for_pair(self, pair: Pair) -> "Geometric":
        """The same, in the pixels of a picture at another scale."""
        op = copy.copy(self)
        vars(op).update(self._lengths(pair), sizes=np.maximum(pair.scaled(self.sizes), 1))
        return op

    def makes_images(self, sizes_before: np.ndarray) -> bool:
        return True

    @abstractmethod
    def _lengths(self, pair: Pair) -> dict[str, np.ndarray]:
        """The op's attributes that are measured in pixels, scaled for the pair."""


class Shift(Geometric):
    """A geometric op that makes each output image from one input image."""

    mask_fill: float | None = None  # what its padding puts in masks, if not the recipe's

    @abstractmethod
    def move(self) -> Move: ...


@dataclass
class ResizeRoi(Shift):
    rois: np.ndarray  # see images/resize/rois.py
    cubic: np.ndarray
    filter: str  # that all samples have, or "random"

    def move(self) -> Move:
        scales = self.sizes / (self.rois["end"] - self.rois["start"])
        return Move(stretches(scales, -self.rois["start"] * scales), self.sizes, EDGE)

    def _lengths(self, pair: Pair) -> dict[str, np.ndarray]:
        edges = (self.rois[name] * pair.larger / pair.smaller for name in ("start", "end", "low", "high"))
        return {"rois": make_rois(*edges)}


Window = ResizeRoi  # its name in an earlier release's pickles


@dataclass
class Canvas(Shift):
    """A crop that may reach outside the image."""

    corners: np.ndarray
    mode: str
    fill: Fill

    def move(self) -> Move:
        return Move(stretches(1, -self.corners), self.sizes, PADDING_MODES.index(self.mode))

    def _lengths(self, pair: Pair) -> dict[str, np.ndarray]:
        return {"corners": pair.scaled(self.corners)}


@dataclass
class Affine(Shift):
    matrices: np.ndarray  # 2 x 3, from an output position to its source
    bilinear: bool
    fill: Fill

    def move(self) -> Move:
        backwards = np.tile(np.eye(3), (len(self.sizes), 1, 1))
        applies = self.applies(slice(None))
        backwards[applies, :2] = self.matrices[applies]
        return Move(np.linalg.inv(backwards), self.sizes)

    def makes_images(self, sizes_before: np.ndarray) -> bool:
        return self.sizes is not sizes_before and not np.array_equal(self.sizes, sizes_before)

    def _lengths(self, pair: Pair) -> dict[str, np.ndarray]:
        return {"matrices": self.matrices * (1, 1, pair.larger / pair.smaller)}


@dataclass
class Warp(Shift):
    """Unlike `Affine`, it keeps the size, blends nothing with the fill, and may be a perspective."""

    matrices: np.ndarray  # 3 x 3, from an output position to its source
    filters: np.ndarray  # places in WARP_FILTERS
    filter: str  # that all samples have, or "random"
    fill: Fill

    def move(self) -> Move:
        backwards = np.where(self.applies(slice(None))[:, None, None], self.matrices, np.eye(3))
        return Move(np.linalg.inv(backwards), self.sizes)

    def makes_images(self, sizes_before: np.ndarray) -> bool:
        return False

    def _lengths(self, pair: Pair) -> dict[str, np.ndarray]:
        scales = np.array([pair.larger / pair.smaller] * 2 + [1])
        return {"matrices": self.matrices * scales[:, None] / scales}


class Gather(Geometric):
    """Each image is made of several. So the operations before it may have other rows than those after it."""

    partners: np.ndarray  # N x T rows of the operation before

    @property
    @abstractmethod
    def is_shown(self) -> np.ndarray:
        """Which of the partners are needed."""

    @functools.cached_property
    def shown(self) -> tuple[np.ndarray, ...]:
        """The row and the column in `partners` of each needed partner. The image's own picture comes first."""
        return self.is_shown.nonzero()

    def partners_of(self, rows: np.ndarray) -> np.ndarray:
        """The rows of the previous op that these rows need, in rising order."""
        return np.bincount(self.partners[rows][self.is_shown[rows]]).nonzero()[0]

    def moves(self, rows: np.ndarray, columns: np.ndarray) -> list[Move]:
        """The moves that the op applies to the partners at these rows and columns."""
        return []


@dataclass
class Tiles(Gather):
    """Each image is made of parts of four: top left, top right, bottom left and bottom right."""

    partners: np.ndarray
    own: np.ndarray  # the tile that is of the image itself
    corners: np.ndarray  # N x 4 x 2, in the partners; a tile may reach outside its partner
    extents: np.ndarray  # which may be 0
    places: np.ndarray  # in the result
    fill: Fill
    needs_batch: bool = True  # else the partners are from anywhere in the dataset
    is_seen: np.ndarray | None = None  # N x 4: the tiles that show. By default, all that have an extent

    @functools.cached_property
    def is_shown(self) -> np.ndarray:
        is_seen = self.extents.all(axis=2) if self.is_seen is None else self.is_seen
        return is_seen | (np.arange(4) == self.own[:, None])

    @functools.cached_property
    def shown(self) -> tuple[np.ndarray, ...]:
        rows = np.arange(len(self.own))[:, None]
        in_turn = (self.own[:, None] + np.arange(4)) % 4
        is_shown = self.is_shown[rows, in_turn]
        return is_shown.nonzero()[0], in_turn[is_shown]

    def moves(self, rows: np.ndarray, columns: np.ndarray) -> list[Move]:
        cutting = Move(stretches(1, -self.corners[rows, columns]), self.extents[rows, columns])
        return [cutting, Move(stretches(1, self.places[rows, columns]), self.sizes[rows])]

    def _lengths(self, pair: Pair) -> dict[str, np.ndarray]:
        return {name: pair.scaled(getattr(self, name)) for name in ("corners", "extents", "places")}


@dataclass
class Overlay(Gather):
    """Each image may have a second of its size laid over it: blended with it, or only where some of its objects are."""

    partners: np.ndarray  # N x 2
    is_laid: np.ndarray
    shares: np.ndarray | None  # the first image's fraction, if the two are blended
    shapes: Any = None  # else the PastedShapes, once there are objects

    @functools.cached_property
    def is_shown(self) -> np.ndarray:
        return np.column_stack([np.ones_like(self.is_laid), self.is_laid])

    def _lengths(self, pair: Pair) -> dict[str, np.ndarray]:
        return {}


@dataclass
class Adjustment(Op):
    """A change of colour, by an amount that means what it does in torchvision's function of that name."""

    amounts: np.ndarray


class Brightness(Adjustment): ...


class Contrast(Adjustment): ...


class Saturation(Adjustment): ...


class Hue(Adjustment): ...


class Sharpness(Adjustment): ...


class Posterize(Adjustment): ...


class Solarize(Adjustment): ...


class Gamma(Adjustment):
    pixels = ANY_PIXELS


class Lighten(Adjustment):
    """Adds the amount to values under 128."""


class Hsv(Adjustment):
    """Each image has three amounts: the turns that are added to its hue, and factors for its saturation and value."""


class Grey(Op):
    """Rounded, as by Pillow, so that a grey image stays as it is."""


class Autocontrast(Op): ...


class Equalize(Op): ...


@dataclass
class Stretch(Op):
    """Each band's `low` becomes 0 and its `high` 1. A pair gets it too."""

    pixels = NATIVE_ONLY
    changes_units = True
    low: Fill
    high: Fill
    by_percentiles: bool


@dataclass
class Permute(Op):
    orders: np.ndarray  # for each of the three channels, the one that it is taken from


@dataclass
class Blur(Op):
    pixels = ANY_PIXELS
    sigmas: np.ndarray
    across: int
    down: int


@dataclass
class Noise(Op):
    pixels = ANY_PIXELS
    seeds: np.ndarray
    mean: float  # out of 255
    sigma: float


@dataclass
class Mixture(Op):
    """A weighted sum of the image, and of what each chain of operations makes of it."""

    chains: list[list[Op]]
    shares: np.ndarray  # N x (1 + chains)


@dataclass
class Call(Op):
    pixels = ANY_PIXELS
    runs_python = True
    seeds: np.ndarray
    function: Callable[..., Any]
    takes_generator: bool

    def result_for(self, pixels: np.ndarray, row: int) -> np.ndarray:
        generator = [np.random.default_rng(int(self.seeds[row]))] if self.takes_generator else []
        try:
            return np.asarray(self.function(pixels, *generator))
        except Exception as error:
            raise UnfitImage(row, f"the recipe's function raised {error!r}") from error


@dataclass
class Erase(Op):
    pixels = ANY_PIXELS
    corners: np.ndarray
    extents: np.ndarray
    seeds: np.ndarray
    fill: Fill | None  # None for noise
    is_padding: bool = False  # and so is for a pair too


@dataclass
class Blend(Op):
    """Each image and label keeps the fraction `share` of itself. The rest comes from the one before it in the batch."""

    pixels = ANY_PIXELS
    needs_batch = mixes_labels = changes_units = True
    share: np.float64
    classes: int | None


@dataclass
class Paste(Blend):
    """CutMix: the other image's part is a pasted box."""

    rows: slice
    columns: slice
