"""YOLO's mosaic, random affine map, flips, mixup and copy-paste, planned as one step so that only what shows is read.

An image is made of one or more *layers*: a mosaic that is moved into the frame; another from which objects are
pasted; and for mixup a second such pair. Positions on a layer count from the middle of its mosaic, whose sides are
twice the image's. Arrays have a row for each layer of each sample, with the batch's first layers first.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from imgpack.augment import arguments, ops
from imgpack.augment.arguments import Range, Size
from imgpack.augment.box_steps import FilterBoxes, drop_slivers
from imgpack.augment.limits import OF_ONE_PICTURE, Limit
from imgpack.augment.pasting import choose_pasted
from imgpack.augment.planner import Planner, Step
from imgpack.augment.scaling import GREY
from imgpack.errors import OptionError, check_choice
from imgpack.fields import Mask, Pair, stretches
from imgpack.images.resize.rois import make_rois

_FILL = (float(GREY),) * 3
_CORNERS = np.column_stack([ops.QUARTERS, np.ones(4)])
_DRAWS = 11  # random numbers for each layer
_MARGIN = 2  # pixels around what a turned frame shows, for its filter
# Mixup's fractions follow Beta(32, 32), which is all but this normal distribution.
_FRACTIONS = np.array([NormalDist(0.5, math.sqrt(1 / 260)).inv_cdf((step + 0.5) / 1024) for step in range(1024)])
_LEAST_VISIBLE = 0.1
_LEAST_VISIBLE_REFITTED = 0.01


class _Layers(NamedTuple):
    """The random parameters of each layer."""

    is_mosaic: np.ndarray
    centres: np.ndarray  # where its four pictures meet
    scales: np.ndarray
    shifts: np.ndarray  # where its middle goes in the image
    angles: np.ndarray
    shears: np.ndarray  # x and y, as slopes
    perspectives: np.ndarray


@dataclass(frozen=True)
class YoloGeometry(Step):
    """`augment.yolo` describes its arguments."""

    size: Size
    mosaic: float
    scale: Range
    translate: float
    degrees: float
    shear: float
    perspective: float
    flipud: float
    fliplr: float
    mixup: float
    copy_paste: float
    copy_paste_mode: str
    changes_size = True

    @property
    def picks(self) -> tuple[int, ...]:
        """A pasted layer that is a mirror image shows the same pictures again."""
        layers = range(self._mixed * self._pasted)
        tiles = self._tiles
        source_layers = [layer - layer % self._pasted if self._pastes_mirror_image else layer for layer in layers]
        return tuple(layer * tiles + tile for tile in range(tiles) for layer in source_layers)

    @property
    def _tiles(self) -> int:
        return 4 if self.mosaic else 1

    @property
    def _mixed(self) -> int:
        return 2 if self.mixup else 1

    @property
    def _pasted(self) -> int:
        return 2 if self.copy_paste else 1

    @property
    def _pastes_mirror_image(self) -> bool:
        return self.copy_paste_mode == "flip"

    def _plan(self, planner: Planner) -> None:
        self._declare(planner)
        size = np.array(arguments.width_and_height(self.size))
        layers = self._draw(planner, size)
        flips = np.column_stack([planner.chance(self.fliplr), planner.chance(self.flipud)])
        flips = np.tile(flips, (self._mixed * self._pasted, 1))
        gains = layers.scales[:, None] * np.ones(2)
        if self.copy_paste and self._pastes_mirror_image:
            gains.reshape(self._mixed, 2, -1, 2)[:, 1, :, 0] *= -1
        sizes = np.tile(size, (len(gains), 1))
        if self.degrees or self.shear or self.perspective:
            self._add_turned(planner, layers, gains, flips, sizes)
        else:
            shifts = np.where(flips, size - layers.shifts, layers.shifts)
            self._add_placed(planner, layers, np.where(flips, -gains, gains), shifts, sizes)

        planner.refit_boxes()
        if planner.has_objects:
            drop_slivers(planner, FilterBoxes.min_size, _least_visible(planner), FilterBoxes.max_aspect)
        if self.copy_paste:
            self._add_pasting(planner)
        if self.mixup:
            partners = np.arange(2 * planner.count).reshape(2, -1).T
            fractions = _FRACTIONS[planner.between(0, len(_FRACTIONS)).astype(int)]
            planner.add_for_rows(ops.Overlay(partners, planner.chance(self.mixup), fractions), sizes[: planner.count])
        planner.least_side = int(size.min())

    def _declare(self, planner: Planner) -> None:
        if planner.step_number or planner.active is not None:
            raise OptionError("yolo's geometry reads the pictures itself. Make it the recipe's first step.")
        check_choice("copy_paste_mode", self.copy_paste_mode, ("flip", "mixup"))
        for name in ("mosaic", "translate", "flipud", "fliplr", "mixup", "copy_paste"):
            arguments.number(name, getattr(self, name), 0, 1)
        planner.cannot_carry(Limit("yolo", (Pair.kind,), remedy="Use another recipe"))
        if len(self.picks) > 1:
            planner.cannot_carry(Limit("yolo", OF_ONE_PICTURE, "it mixes pictures", "Use another recipe"))
        for name in ("mixup", "copy_paste"):
            if getattr(self, name):
                planner.cannot_carry(Limit(f"yolo's {name}", (Mask.kind,), remedy="Set it to 0"))
        if self.copy_paste:
            planner.require_outlines("yolo's copy_paste")
        if self.fliplr or self.flipud or (self.copy_paste and self._pastes_mirror_image):
            planner.note_mirroring()

    def _draw(self, planner: Planner, size: np.ndarray) -> _Layers:
        count = self._mixed * self._pasted
        draws: np.ndarray = planner.uniform(_DRAWS * count).reshape(-1, self._mixed, self._pasted, _DRAWS)
        if self._pastes_mirror_image:
            draws = draws[:, :, :1].repeat(self._pasted, axis=2)
        draws = draws.transpose(1, 2, 0, 3).reshape(-1, _DRAWS)
        signed = 2 * draws - 1
        low, high = self._scale_range()
        return _Layers(
            is_mosaic=draws[:, 0] < self.mosaic,
            centres=signed[:, 1:3] * size / 2,
            scales=low + (high - low) * draws[:, 3],
            shifts=(0.5 + self.translate * signed[:, 4:6]) * size,
            angles=np.radians(arguments.number("degrees", self.degrees, 0, 360) * signed[:, 6]),
            shears=np.tan(np.radians(arguments.number("shear", self.shear, 0, 89) * signed[:, 7:9])),
            perspectives=arguments.number("perspective", self.perspective, 0, 0.01) * signed[:, 9:11],
        )

    def _scale_range(self) -> tuple[float, float]:
        if np.ndim(self.scale):
            return arguments.bounds("scale", self.scale, 1e-3, 100)
        gain = arguments.number("scale", self.scale, 0, 1)  # type: ignore[arg-type]
        return max(1 - gain, 1e-3), 1 + gain

    def _add_placed(
        self, planner: Planner, layers: _Layers, gains: np.ndarray, shifts: np.ndarray, sizes: np.ndarray
    ) -> None:
        """Each layer, scaled or mirrored by its `gains` and then shifted, in an image of these sizes."""
        size = np.array(arguments.width_and_height(self.size))
        source_sizes = planner.sizes.reshape(self._tiles, -1, 2)
        fitted = source_sizes * (size / source_sizes).min(axis=2, keepdims=True)
        centres = np.where(layers.is_mosaic[:, None], layers.centres, fitted[0] / 2)  # a picture alone is centred
        starts = centres - fitted * (1 - ops.QUARTERS[: self._tiles, None])
        edges = np.stack([starts, starts + fitted])
        shown = np.rint(np.clip(edges.clip(-size, size) * gains + shifts, 0, sizes)).astype(np.int64)
        corners = np.minimum(*shown)
        extents = np.abs(shown[1] - shown[0])
        is_seen = extents.all(axis=2)
        is_seen[1:] &= layers.is_mosaic

        # A picture that is not seen still needs an ROI. It gets one pixel, which lies outside the image.
        first_edges, last_edges = edges * gains + shifts
        corners = np.where(is_seen[..., None], corners, np.rint(np.minimum(first_edges, last_edges)).astype(np.int64))
        extents = np.where(is_seen[..., None], extents, 1)
        steps = source_sizes / (last_edges - first_edges)
        roi_starts = (corners - first_edges) * steps
        whole = planner.sizes
        rois = make_rois(roi_starts.reshape(-1, 2), (roi_starts + extents * steps).reshape(-1, 2), 0, whole)
        planner.start_with(ops.ResizeRoi(rois, np.zeros(len(rois), bool), "bilinear"), extents.reshape(-1, 2))
        if self._tiles == 1:
            planner.add_for_rows(ops.Canvas(-corners[0], "constant", _FILL), sizes)
        else:
            meeting = np.rint(np.clip(centres * gains + shifts, 0, sizes)).astype(np.int64)
            planner.add_for_rows(_tiles(corners, is_seen, meeting, gains < 0, sizes), sizes)

    def _add_turned(
        self, planner: Planner, layers: _Layers, gains: np.ndarray, flips: np.ndarray, sizes: np.ndarray
    ) -> None:
        """The part of each layer that will show is placed at its final scale, and then warped."""
        backwards = np.linalg.inv(_turns(layers, flips, sizes))
        corners = backwards @ (_CORNERS * (*sizes[0], 1)).T
        reach = layers.scales[:, None] * sizes  # of the mosaic
        is_bounded = (corners[:, 2] > 0).all(axis=1, keepdims=True)  # else the frame shows the horizon
        points = corners[:, :2] / np.where(is_bounded[..., None], corners[:, 2:], 1)
        low = np.floor(np.where(is_bounded, (points.min(axis=2) - _MARGIN).clip(-reach, reach), -reach))
        high = np.ceil(np.where(is_bounded, (points.max(axis=2) + _MARGIN).clip(-reach, reach), reach))
        least = sizes if self.perspective else 1  # that warp keeps the size, and so is cropped afterwards
        canvas_sizes = np.maximum(high - low, least).astype(np.int64)
        self._add_placed(planner, layers, gains, -low, canvas_sizes)
        backwards = stretches(1, -low) @ backwards
        if not self.perspective:
            planner.add_for_rows(ops.Affine(backwards[:, :2], True, _FILL), sizes)
            return
        bilinear = np.full(len(sizes), ops.WARP_FILTERS.index("bilinear"))
        planner.add_for_rows(ops.Warp(backwards, bilinear, "bilinear", _FILL), canvas_sizes)
        planner.add_for_rows(ops.Canvas(np.zeros_like(sizes), "constant", _FILL), sizes)

    def _add_pasting(self, planner: Planner) -> None:
        partners = np.arange(len(planner.sizes)).reshape(self._mixed, 2, -1).swapaxes(1, 2).reshape(-1, 2)
        chances, roundings = (
            planner.uniform(2 * self._mixed).reshape(-1, 2, self._mixed).transpose(1, 2, 0).reshape(2, -1)
        )
        fractions = self.copy_paste * (self._pastes_mirror_image | (chances < self.copy_paste))
        planner.add_for_rows(choose_pasted(planner, partners, fractions, roundings), planner.sizes[partners[:, 0]])


def _least_visible(planner: Planner) -> float | np.ndarray:
    """The fraction of each box that must stay visible.

    It is lower for a refitted box, since a small part of that still shows the object, while a small part of another box
    is mostly an empty corner.
    """
    if planner.outlines is None:
        return _LEAST_VISIBLE
    has_polygons, _ = planner.objects_so_far().outline_kinds(planner.routes_so_far(), planner.outlines)
    return np.where(has_polygons, _LEAST_VISIBLE_REFITTED, _LEAST_VISIBLE)


def _tiles(
    corners: np.ndarray, is_seen: np.ndarray, meeting: np.ndarray, is_mirrored: np.ndarray, sizes: np.ndarray
) -> ops.Tiles:
    """`corners` and `is_seen` are by picture and then by layer. A mirror puts each picture in another quarter."""
    own_tiles = is_mirrored @ (1, 2)
    pictures = np.arange(4) ^ own_tiles[:, None]
    layers = np.arange(len(own_tiles))[:, None]
    places = ops.QUARTERS * meeting[:, None]
    extents = np.where(ops.QUARTERS, sizes[:, None] - places, meeting[:, None])
    is_seen = is_seen[pictures, layers]
    is_placed = is_seen | (pictures == 0)  # the sample's own keeps its true place, for `batch.matrices`
    corners = np.where(is_placed[..., None], places - corners[pictures, layers], 1)
    partners = pictures * len(own_tiles) + layers
    return ops.Tiles(partners, own_tiles, corners, extents, places, _FILL, needs_batch=False, is_seen=is_seen)


def _turns(layers: _Layers, flips: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """From each scaled layer to its image: the perspective, the rotation, the shear, the shift and the flips."""
    count = len(sizes)
    perspectives, rotations, shears = np.tile(np.eye(3), (3, count, 1, 1))
    perspectives[:, 2, :2] = layers.perspectives / layers.scales[:, None]
    cos = np.cos(layers.angles)
    sin = np.sin(layers.angles)
    rotations[:, :2, :2] = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2)
    shears[:, [0, 1], [1, 0]] = layers.shears
    flipping = stretches(np.where(flips, -1, 1), flips * sizes)
    return flipping @ stretches(1, layers.shifts) @ shears @ rotations @ perspectives
