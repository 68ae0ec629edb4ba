"""The `cpu` back end: decodes each image's first window, runs the other operations, and writes into the batch."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from imgpack.augment.backend import Allocate, Rendering, Settings, batch_array
from imgpack.augment.cpu.colour import convert
from imgpack.augment.cpu.ops import RUNNERS, tiles
from imgpack.augment.ops import Op, Tiles
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe, statistics
from imgpack.images import Buffer, Decoder, as_array, stored_png, turn
from imgpack.images.jpeg.crops import decode_with_libjpeg, render_directly
from imgpack.images.jpeg.seek import LEAST_PIXELS
from imgpack.images.regions import Regions, stored_regions
from imgpack.images.resize.filters import Patch, resize_into


def _value_table(recipe: Recipe, dtype: str) -> np.ndarray:
    """What each channel's 256 values become. bfloat16, which NumPy lacks, is given as its bits."""
    if dtype == "uint8":
        return np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    mean, std = statistics(recipe)
    values = (np.arange(256, dtype=np.float32) / 255 - mean[:, None]) / std[:, None]
    if dtype != "bfloat16":
        return values.astype(dtype)
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)  # rounded to the nearest, ties to even


def _run(ops: list[Op], images: np.ndarray, part: slice) -> np.ndarray:
    for op in ops:
        result = RUNNERS[type(op)](op, images, part)
        images = images if result is None else result
    return images


class CpuBackend:
    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        self.recipe, self.settings = recipe, settings
        # A GPU is sent bytes, and normalises them itself.
        self.table = _value_table(recipe, recipe.dtype if settings.gpu is None else "uint8")

    def start(self, plan: Plan, facts: np.ndarray, allocate: Allocate) -> Rendering:
        return _CpuRendering(self, plan, facts, allocate)


class _CpuRendering(Rendering):
    def __init__(self, backend: CpuBackend, plan: Plan, facts: np.ndarray, allocate: Allocate) -> None:
        super().__init__(plan, facts, backend.settings)
        self.first = first = plan.first_window
        self.is_jpeg = facts["decoder"] == Decoder.JPEG
        scalable = self.is_jpeg & self.settings.dct_scaling
        self.regions = stored_regions(first.windows, first.sizes, facts, first.cubic, scalable)
        self.needs_no_record = self.is_jpeg & (facts["width"] * facts["height"] < LEAST_PIXELS) & self.settings.cut
        self.is_uniform = all((op.sizes == op.sizes[0]).all() for op in plan.ops[:-1])
        self.tiles = next((op for op in plan.ops if isinstance(op, Tiles)), None)
        self.combines = self.tiles is not None
        cut = next((at for at, op in enumerate(plan.ops) if op is self.tiles), len(plan.ops))
        self.before_tiles, self.after_tiles = plan.ops[1:cut], plan.ops[cut + 1 :]
        self.waiting: dict[int, np.ndarray] = {}  # images that are yet to be tiles
        self.channels_last = backend.recipe.channels_last
        self.images, memory = batch_array(allocate, plan, backend.table.dtype, self.channels_last)
        bits = f"u{memory.itemsize}"  # so that one kernel converts to every type of that size
        self.table, self.rows = backend.table.view(bits), memory.view(bits).reshape(len(memory), -1)

    def add(self, start: int, items: list[Any], records: list[Buffer]) -> None:
        if self.is_uniform:
            self._render(slice(start, start + len(items)), items, records)
        else:  # operations take images of one size
            for at, (item, record) in enumerate(zip(items, records, strict=True), start):
                self._render(slice(at, at + 1), [item], [record])

    def combine(self, part: slice) -> None:
        assert self.tiles
        for sample in range(len(self.facts))[part]:
            one = slice(sample, sample + 1)
            images = _run(self.after_tiles, tiles(self.tiles, self.waiting, sample), one)
            convert(images, self.table, self.channels_last, self.rows[one])

    def finish(self) -> np.ndarray:
        return self.images

    def _render(self, part: slice, items: list[Any], records: list[Buffer]) -> None:
        width, height = self.first.sizes[part.start].tolist()
        target, shape = self.images[part], (len(items), 3, height, width)
        is_in_place = target.dtype == np.uint8 and not self.channels_last and target.shape == shape
        images = target if is_in_place and not self.combines else np.empty(shape, np.uint8)
        for at in self._decode_directly(part, items, records, images):
            self._decode_one(part.start + at, items[at], records[at], images[at])
        images = _run(self.before_tiles, images, part)
        if self.combines:
            self.waiting.update(enumerate(images, part.start))
        elif images is not target:
            convert(images, self.table, self.channels_last, self.rows[part])

    def _decode_directly(self, part: slice, items: list[Any], records: list[Buffer], out: np.ndarray) -> Iterable[int]:
        """Returns the places in `items` that are left to do."""
        if not any(records) and not self.needs_no_record[part].any():
            return range(len(items))
        if not (all(items) and self.is_jpeg[part].all()):
            items = [item if item and is_jpeg else b"" for item, is_jpeg in zip(items, self.is_jpeg[part], strict=True)]
        return render_directly(items, records, Regions(*(each[part] for each in self.regions)), self.first.cubic, out)

    def _decode_one(self, sample: int, data: Buffer | None, record: Buffer, out: np.ndarray) -> None:
        width, height, orientation, decoder = self.facts_of(sample)
        window, turned, box = (each[sample] for each in self.regions)
        pixels, patch = None, Patch(0, 0, width, height, 3 * width, 0)
        if data is not None and decoder == Decoder.JPEG:
            with contextlib.suppress(ValueError):  # Pillow may take it, or will say what is wrong
                pixels, patch = decode_with_libjpeg(data, record, box, *turn(width, height, orientation))
        elif data is not None and decoder != Decoder.PILLOW:
            pixels = as_array(data)
            if decoder == Decoder.STORED_PNG:
                patch = Patch(0, 0, width, height, stored_png.stride(width), stored_png.FIRST_PIXEL)
        if pixels is None:
            pixels = self.upright_pixels(sample, data)
            window, turned = self.first.windows[sample], False
        if pixels is None:
            out[:] = 0
        else:
            resize_into(as_array(pixels.data), patch, window, turned, self.first.cubic, out)
