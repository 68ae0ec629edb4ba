"""The first stage of the `cpu` back end: from a chunk's files to images, by way of placements."""

import contextlib
import itertools
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment import ops
from imgpack.augment.plan import Plan
from imgpack.augment.rendering import Chunk, LibraryDecoder
from imgpack.errors import DamagedError, ImageError
from imgpack.images import Buffer, Decoder, as_array, extension, turn
from imgpack.images.jpeg.crops import decode_with_libjpeg
from imgpack.images.placements import Cells, Placements, place
from imgpack.images.placing import (
    FillTasks,
    SourceImages,
    fill_from_pngs,
    fill_placements,
    largest_box,
    with_all_records,
)
from imgpack.images.planar import Planar
from imgpack.images.rasters import LARGE, Region, rgb_raster
from imgpack.images.regions import share_boxes
from imgpack.images.resize.filters import Patch, resize_into
from imgpack.images.scratch import scratch

_SURELY_TILED = 16 * LARGE  # pixels


class FirstStage(NamedTuple):
    """The start of a plan that is done while decoding: its first ROI, and any padding or tiling right after it."""

    roi: ops.ResizeRoi
    cells: Cells
    fill: ops.Fill
    sizes: np.ndarray  # of the images that it makes
    later_ops: list[ops.Op]

    @classmethod
    def of(cls, plan: Plan) -> "FirstStage":
        roi = plan.first_roi
        following = plan.ops[1:]
        op = following[0] if following else None
        if isinstance(op, ops.Tiles):
            cells = Cells(op.partners, op.corners, op.extents, op.places)
        elif isinstance(op, ops.Canvas) and op.mode == "constant":
            cells = Cells.single(op.corners, op.sizes)
        else:
            return cls(roi, Cells.single(np.zeros_like(roi.sizes), roi.sizes), (0, 0, 0), roi.sizes, following)
        return cls(roi, cells, op.fill, op.sizes, following[1:])


class _LibraryPixels(NamedTuple):
    """The outcome of one decode by a library."""

    source: int
    pixels: np.ndarray | None  # None if it failed
    patch: Patch
    scale: int = 1
    is_upright: bool = False  # and whole, and so not as the placements have it

    def serves(self, source: int, box: Any) -> bool:
        left, top, right, bottom, scale = box.tolist()
        x, y, width, height, _, _ = self.patch
        is_inside = x <= left // scale and y <= top // scale and right <= (x + width) * scale
        has_box = self.is_upright or (scale == self.scale and is_inside and bottom <= (y + height) * scale)
        return source == self.source and has_box


class Decoding:
    """Decodes one batch, with a first stage for each recipe. The stages share a picture's decode where that pays."""

    def __init__(self, library: LibraryDecoder, stages: list[FirstStage]) -> None:
        facts = library.facts
        options = library.options
        self._library = library
        self._stages = stages
        tables = [
            place(stage.roi.rois, stage.roi.sizes, stage.roi.cubic, facts, stage.cells, options.dct_scaling)
            for stage in stages
        ]
        self._firsts = [0, *itertools.accumulate(len(table.spots) for table in tables)]  # each stage's first placement
        self._placements = tables[0] if len(tables) == 1 else self._shared(tables)
        self._largest_box = largest_box(self._placements.boxes)
        self._fills = np.array([stage.fill for stage in stages]).astype(np.uint8)

    def place(self, chunk: Chunk, rows: list[np.ndarray], memory: np.ndarray | None) -> list[Planar]:
        """Makes these rows of each stage. Unless they go to `memory`, they last only until this thread's next call."""
        sizes = np.concatenate([stage.sizes[stage_rows] for stage, stage_rows in zip(self._stages, rows, strict=True)])
        out = Planar.over(scratch("placed", Planar.bytes_for(sizes)) if memory is None else memory, sizes)
        sources = SourceImages(self._library.facts, chunk.files, chunk.records)
        if self._library.options.cut:
            sources = with_all_records(sources, chunk.sources)
        tasks = self._tasks(rows)
        pending = fill_placements(sources, self._placements, tasks, self._largest_box, out)
        if len(pending):
            pending = fill_from_pngs(sources, self._placements, tasks, pending, self._library.options.is_proven, out)
        if len(pending):
            self._place_by_library(chunk, tasks.placements[pending], tasks.images[pending], out)
        if len(rows) == 1:
            return [out]
        ends = itertools.pairwise([0, *itertools.accumulate(map(len, rows))])
        return [Planar.over(out.data[out.starts[start] :], sizes[start:end]) for start, end in ends]

    def _shared(self, tables: list[Placements]) -> Placements:
        whole = Placements(*map(np.concatenate, zip(*tables, strict=True)))
        facts = self._library.facts
        if all(stage.cells.partners.shape == (len(facts), 1) for stage in self._stages):
            decodes_crops = (facts["decoder"] == Decoder.JPEG) | (facts["width"] * facts["height"] > _SURELY_TILED)
            share_boxes(whole.boxes.reshape(len(tables), -1).T, decodes_crops)
        return whole

    def _tasks(self, rows: list[np.ndarray]) -> FillTasks:
        placements = []
        images = []
        count = 0
        for stage, first, stage_rows in zip(self._stages, self._firsts, rows, strict=False):
            cells = stage.cells.partners.shape[1]
            placements.append((first + cells * stage_rows[:, None] + np.arange(cells)).reshape(-1))
            images.append(np.arange(count, count + len(stage_rows)).repeat(cells))
            count += len(stage_rows)
        fills = self._fills.repeat(list(map(len, rows)), axis=0)
        if len(rows) == 1:
            return FillTasks(placements[0], images[0], fills)
        chosen = np.concatenate(placements)
        by_source = np.argsort(self._placements.spots["source"][chosen], kind="stable")
        return FillTasks(chosen[by_source], np.concatenate(images)[by_source], fills)

    def _place_by_library(self, chunk: Chunk, placements: np.ndarray, images: np.ndarray, out: Planar) -> None:
        spots, rois, boxes = self._placements
        in_order = np.lexsort((boxes["scale"][placements], spots["source"][placements]))
        decoded = None
        for row, image in zip(placements[in_order].tolist(), images[in_order].tolist(), strict=True):
            spot = spots[row]
            roi = rois[row]
            source = int(spot["source"])
            if decoded is None or not decoded.serves(source, boxes[row]):
                decoded = self._decode(source, chunk, boxes[row])
            if decoded.is_upright:
                stage = self._stages[np.searchsorted(self._firsts, row, side="right") - 1]
                spot = spot.copy()
                roi = stage.roi.rois[source]
                spot["turned"] = False
            if decoded.pixels is None:
                out.image(image)[...] = 0
            else:
                resize_into(decoded.pixels, decoded.patch, roi, spot, out.image(image))

    def _decode(self, source: int, chunk: Chunk, box: Any) -> _LibraryPixels:
        width, height, orientation, decoder = self._library.facts_of(source)
        data = chunk.files.item(source)
        if decoder == Decoder.JPEG:
            with contextlib.suppress(ValueError):  # Pillow may take it, or will say what is wrong
                stored_size = turn(width, height, orientation)
                pixels, patch = decode_with_libjpeg(data, chunk.records.item(source), box, *stored_size)
                return _LibraryPixels(source, as_array(pixels.data), patch, int(box["scale"]))
        if decoder == Decoder.PILLOW and (len(data) == 0 or _is_large_tiff(data, width * height, self._library)):
            return self._decode_part(source, chunk, Region(*box.tolist()[:4]))
        upright = self._library.upright(source, data)
        pixels_or_none = None if upright is None else as_array(upright.data)
        return _LibraryPixels(source, pixels_or_none, Patch(0, 0, width, height, 3 * width, 0), is_upright=True)

    def _decode_part(self, source: int, chunk: Chunk, region: Region) -> _LibraryPixels:
        patch = Patch(region.left, region.top, *region.size, 3 * region.size[0], 0)
        try:
            raster = chunk.raster(source, rgb_raster)
            if raster.size != self._library.facts_of(source)[:2]:
                raise ImageError("its size is not the one that its header or the index gives")
            pixels = np.ascontiguousarray(raster.read(region).transpose(1, 2, 0))
        except (ImageError, DamagedError) as error:
            self._library.failures[source] = error
            return _LibraryPixels(source, None, patch)
        return _LibraryPixels(source, as_array(pixels.data), patch)


def _is_large_tiff(data: Buffer, pixels: int, library: LibraryDecoder) -> bool:
    return pixels > min(LARGE - 1, library.options.max_pixels) and extension(data) == "tiff"
