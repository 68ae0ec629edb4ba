"""Renders native pixels: reads each image's visible source regions, runs the later ops, and writes the batch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imgpack.augment import ops
from imgpack.augment.cpu.decoding import FirstStage
from imgpack.augment.erasing import erase_on_host
from imgpack.augment.native.ops import GATHERERS, RUNNERS, FloatImage, filled, is_a_crop, resized_roi
from imgpack.augment.pixel_types import as_type
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, statistics
from imgpack.augment.rendering import Allocate, BackendOptions, Chunk, Renderer, batch_array
from imgpack.errors import DamagedError, ImageError, OptionError, warn
from imgpack.images import UPRIGHT
from imgpack.images.placements import place
from imgpack.images.rasters import Raster, Region, native_raster
from imgpack.images.rasters.resampling import STORED_TYPES, as_floats, has_gaps, write_cropped, write_normalised


class NativeBackend:
    """Runs plans on images that keep their own bands and bit depth."""

    def __init__(self, recipes: Sequence[Recipe], options: BackendOptions) -> None:
        self._recipes = recipes
        self._options = options
        self._has_warned = False

    def start(self, plans: list[Plan], facts: np.ndarray, allocate: Allocate) -> Renderer:
        facts = facts.copy()
        facts["orientation"] = UPRIGHT  # rasters are already upright
        batches = [
            _NativeBatch(recipe, plan, facts, self._options, allocate, self._warn_of_gaps)
            for recipe, plan in zip(self._recipes, plans, strict=True)
        ]
        return _NativeRenderer(batches, facts, self._options)

    def _warn_of_gaps(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            cause = "Some pictures have pixels with no data, or with NaN, which no step spreads to other pixels"
            warn(f"{cause}. They become 0 in a batch that is normalised, stretched or mixed; else they are kept.")


class _NativeRenderer(Renderer):
    """Renders one batch for every recipe, and records the source images that could not be read."""

    def __init__(self, batches: list["_NativeBatch"], facts: np.ndarray, options: BackendOptions) -> None:
        self._batches = batches
        self._facts = facts
        self._options = options
        self.failures = {}

    def render(self, chunk: Chunk) -> None:
        for image in range(chunk.images.start, chunk.images.stop):
            raster_of = functools.cache(functools.partial(self._raster, chunk))  # the recipes share one decode
            for batch in self._batches:
                batch.write(image, functools.partial(self._read, raster_of))

    def finish(self) -> list[Any]:
        return [batch.images for batch in self._batches]

    def _raster(self, chunk: Chunk, source: int) -> Raster:
        raster = self._options.bands.of(chunk.raster(source, native_raster))
        if raster.size != self._facts[["width", "height"]][source].tolist():
            raise ImageError("its size is not the one that its header or the index gives")
        return raster

    def _read(self, raster_of: Callable[[int], Raster], source: int, region: Region) -> tuple[np.ndarray, float | None]:
        """Returns a region's values and the raster's no-data value. On failure, records the error and returns zeros."""
        try:
            raster = raster_of(source)
            return raster.read(region), raster.nodata
        except (ImageError, DamagedError) as error:
            self.failures[source] = error
            return np.zeros((self._options.bands.count, *region.size[::-1]), np.uint8), None


def _in_range(values: np.ndarray, type_name: str) -> np.ndarray:
    """Converts the values to the batch's dtype. A value that would overflow to infinity raises OptionError."""
    try:
        with np.errstate(over="raise"):
            return as_type(values, type_name)
    except FloatingPointError as error:
        cause = f"An image has the value {values.flat[np.nanargmax(np.abs(values))]:,.0f}, which float16 cannot hold"
        raise OptionError(f"{cause}. Add Normalize or ValueRange to the recipe, or choose another dtype.") from error


_Read = Callable[[int, Region], tuple[np.ndarray, float | None]]


class _NativeBatch:
    """Holds and renders the images of one recipe for one batch."""

    def __init__(
        self,
        recipe: Recipe,
        plan: Plan,
        facts: np.ndarray,
        options: BackendOptions,
        allocate: Allocate,
        on_gaps: Callable[[], None],
    ) -> None:
        self._first = first = FirstStage.of(plan)
        roi = first.roi
        self._placements = place(roi.rois, roi.sizes, roi.cubic, facts, first.cells, dct_scaling=False)
        self._count = options.bands.count
        self._type_name = recipe.dtype
        self._mean, self._std = (np.resize(values, self._count) for values in statistics(recipe))
        self._erasures = plan.early_finishing if options.gpu is None else []
        self._on_gaps = on_gaps
        changes_units = any(op.changes_units for op in plan.all_ops) or self._mean.any() or (self._std != 1).any()
        self._keeps_gaps = not changes_units
        dtype = as_type(np.zeros(0, np.float32), recipe.dtype).dtype
        self.images, _ = batch_array(allocate, plan, dtype, recipe.channels_last, self._count)

    def write(self, image: int, read: _Read) -> None:
        target = self.images[image]
        is_direct = target.dtype == np.float32 and target.flags.c_contiguous
        out = target if is_direct else np.empty(target.shape, np.float32)
        if self._first.later_ops or not self._write_crop(image, read, out):
            marks: list[float | None] = []  # the no-data value of each source image that had missing pixels
            planes = np.ascontiguousarray(self._after(len(self._first.later_ops), image, read, marks).planes)
            write_normalised(planes, self._mean, self._std, self._gap_for(marks), out)
        if not is_direct:
            target[...] = _in_range(out, self._type_name)
        rows = slice(image, image + 1)
        for erasure in self._erasures:
            erase_on_host(self.images[rows], self._type_name, erasure, rows)

    def _gap_for(self, marks: list[float | None]) -> float:
        """Returns the value that replaces NaN in the batch. If `marks` is empty, any NaN is padding and becomes 0."""
        if not (self._keeps_gaps and marks):
            return 0.0
        return next((mark for mark in marks if mark is not None), np.nan)

    def _write_crop(self, row: int, read: _Read, out: np.ndarray) -> bool:
        """Writes the image in one pass if it is a plain crop of one source image. Returns whether it was."""
        if not (self._is_one_picture(row) and (region := self._cropped_region(row))):
            return False
        spot, roi, _ = (column[row] for column in self._placements)
        values, nodata = read(int(spot["source"]), region)
        if values.dtype not in STORED_TYPES:
            values = as_floats(values, nodata)
        values = np.ascontiguousarray(values).view()
        values.flags.writeable = False
        mark = np.nan if nodata is None else nodata
        flips = roi["end"] < roi["start"]
        if write_cropped(values, flips, mark, self._mean, self._std, self._gap_for([nodata]), out):
            self._on_gaps()
        return True

    def _is_one_picture(self, row: int) -> bool:
        """Whether one source image fills the output with no padding. If so, `row` also indexes its placement."""
        spots = self._placements.spots
        is_alone = self._first.cells.partners.shape[1] == 1
        return is_alone and [spots[row]["width"], spots[row]["height"]] == self._first.sizes[row].tolist()

    def _cropped_region(self, placement: int) -> Region | None:
        """Returns the source region that a placement copies pixel for pixel, or None if the placement resamples."""
        spot, roi, _ = (column[placement] for column in self._placements)
        if not all(map(is_a_crop, roi, (spot["roi_width"], spot["roi_height"]))):
            return None
        directions = np.sign(roi["end"] - roi["start"])
        start = roi["start"] + directions * (spot["skip_x"], spot["skip_y"])
        end = start + directions * (spot["width"], spot["height"])
        return Region(*np.concatenate([np.minimum(start, end), np.maximum(start, end)]).astype(int).tolist())

    def _after(self, count: int, row: int, read: _Read, marks: list[float | None]) -> FloatImage:
        """Renders a row through the first stage and the first `count` of the later ops."""
        if count == 0:
            return FloatImage(self._placed(row, read, marks))
        op = self._first.later_ops[count - 1]
        if isinstance(op, ops.Gather):
            shown = np.flatnonzero(op.is_shown[row]).tolist()
            partners = {at: self._after(count - 1, op.partners[row, at], read, marks) for at in shown}
            planes = GATHERERS[type(op)](op, row, {at: image.planes for at, image in partners.items()})
            return partners[shown[0]]._replace(planes=planes)
        image = self._after(count - 1, row, read, marks)
        if op.active is not None and not op.active[row]:
            return image
        return FloatImage(RUNNERS[type(op)](op, row, image), image.is_stretched or isinstance(op, ops.Stretch))

    def _placed(self, row: int, read: _Read, marks: list[float | None]) -> np.ndarray:
        """Renders a row's first stage, by drawing each of its placements over the fill value."""
        if self._is_one_picture(row):
            return self._shown(row, read, marks)
        out = filled(self._first.fill, self._count, self._first.sizes[row])
        cells = self._first.cells.partners.shape[1]
        for placement in range(row * cells, (row + 1) * cells):
            if (spot := self._placements.spots[placement])["width"]:
                region = Region(0, 0, spot["width"], spot["height"]).moved(spot["left"], spot["top"])
                region.of(out)[...] = self._shown(placement, read, marks)
        return out

    def _shown(self, placement: int, read: _Read, marks: list[float | None]) -> np.ndarray:
        """Reads and resizes the visible part of a placement."""
        spot, roi, box = (column[placement] for column in self._placements)
        region = self._cropped_region(placement) or Region(*box.tolist()[:4])  # the box adds the filter's margin
        values, nodata = read(int(spot["source"]), region)
        planes = as_floats(values, nodata)
        if (nodata is not None or values.dtype.kind == "f") and has_gaps(planes):
            marks.append(nodata)
            self._on_gaps()
        size = spot["roi_width"], spot["roi_height"]
        outputs = [spot["skip_x"] + np.arange(spot["width"]), spot["skip_y"] + np.arange(spot["height"])]
        return resized_roi(planes, region[:2], roi, size, outputs, spot["cubic"])
