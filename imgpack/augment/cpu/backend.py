"""The `cpu` back end: cut, libjpeg-turbo and our kernels, writing straight into the batch."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from imgpack.augment.backend import Allocate, Backend, Rendering, Settings, batch_array
from imgpack.augment.cpu.colour import convert
from imgpack.augment.cpu.ops import run_op
from imgpack.augment.plan import Plan
from imgpack.augment.recipe import Recipe
from imgpack.images import stored_png
from imgpack.images.decode import Buffer, Decoder
from imgpack.images.examine import as_array
from imgpack.images.jpeg.seek import LEAST_PIXELS
from imgpack.images.region import Regions, decode_box, render_directly, stored_regions
from imgpack.images.resize.filters import resize_into

_JPEG, _PILLOW, _RAW = int(Decoder.JPEG), int(Decoder.PILLOW), int(Decoder.RAW)


def _value_table(recipe: Recipe, dtype: str) -> np.ndarray:
    """What each channel's 256 values become. bfloat16, which NumPy lacks, is given as its bits."""
    if dtype == "uint8":
        return np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    mean, std = recipe._statistics()
    values = (np.arange(256, dtype=np.float32) / 255 - mean[:, None]) / std[:, None]
    if dtype != "bfloat16":
        return values.astype(dtype)
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


class CpuBackend(Backend):
    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        super().__init__(recipe, settings)
        # A GPU is sent bytes, and normalises them itself.
        self.table = _value_table(recipe, recipe.dtype if settings.gpu is None else "uint8")

    def start(self, plan: Plan, facts: np.ndarray, allocate: Allocate) -> Rendering:
        return _CpuRendering(self, plan, facts, allocate)


class _CpuRendering(Rendering):
    def __init__(self, backend: CpuBackend, plan: Plan, facts: np.ndarray, allocate: Allocate) -> None:
        super().__init__(plan, facts, backend.settings)
        self.head, self.channels_last = plan.ops[0], backend.recipe.channels_last
        scalable = (facts[:, 3] == _JPEG) & self.settings.dct_scaling
        self.regions = stored_regions(self.head.values, self.head.sizes, facts, self.head.setting, scalable)
        is_small = (facts[:, 3] == _JPEG) & (facts[:, 0] * facts[:, 1] < LEAST_PIXELS)
        self.is_small_jpeg = (is_small & self.settings.cut).tolist()
        self.is_uniform = all((op.sizes == op.sizes[0]).all() for op in plan.ops[:-1])
        self.images, memory = batch_array(allocate, plan, backend.table.dtype, self.channels_last)
        self.is_direct = memory.dtype == np.uint8 and not self.channels_last
        bits = f"u{memory.itemsize}"
        self.table, self.rows = backend.table.view(bits), memory.view(bits).reshape(len(memory), -1)

    def add(self, start: int, items: list[Any], records: list[Buffer]) -> None:
        step = len(items) if self.is_uniform else 1
        for at in range(0, len(items), step):
            part = slice(start + at, start + at + step)
            width, height = self.head.sizes[part.start].tolist()
            target = self.images[part]
            in_place = self.is_direct and target.shape[2:] == (height, width)
            images = target if in_place else np.empty((step, 3, height, width), np.uint8)
            self._decode(part.start, items if self.is_uniform else [items[at]], records[at : at + step], images)
            for op in self.plan.ops[1:]:
                images = run_op(op, images, part)
            if images is not target:
                convert(images, self.table, self.channels_last, self.rows[part])

    def finish(self) -> np.ndarray:
        return self.images

    def _decode(self, start: int, items: list[Any], records: list[Buffer], out: np.ndarray) -> None:
        """Fill `out` with each sample's first window."""
        part, cubic = slice(start, start + len(items)), self.head.setting
        left_over: Iterable[int] = range(len(items))
        regions = Regions(*(values[part] for values in self.regions))
        if any(self.is_small_jpeg[part]) or any(records):
            is_jpeg = (self.facts[part, 3] == _JPEG).tolist()
            jpegs = (
                items
                if all(items) and all(is_jpeg)
                else [(ok and x) or b"" for ok, x in zip(is_jpeg, items, strict=True)]
            )
            left_over = render_directly(jpegs, records, regions, cubic, out)
        for i in left_over:
            data, window, turned = items[i], regions.windows[i : i + 1], regions.turned[i : i + 1]
            width, height, orientation, decoder = self.facts[start + i].tolist()
            pixels, place = None, (0, 3 * width, 0, 0, width, height)
            if data is not None and decoder == _JPEG:
                stored = (height, width) if orientation > 4 else (width, height)
                with contextlib.suppress(ValueError):  # Pillow may take it, or will say what is wrong
                    pixels, left, top = decode_box(data, records[i], regions.boxes[i], *stored)
                    place = (0, 3 * pixels.shape[1], left, top, pixels.shape[1], len(pixels))
            elif data is not None and decoder != _PILLOW:
                pixels = as_array(data)
                if decoder != _RAW:
                    place = (stored_png.FIRST_PIXEL, stored_png.stride(width), *place[2:])
            if pixels is None:
                pixels = self._upright_pixels(start + i, data)
                window, turned = self.head.values[start + i : start + i + 1], np.zeros(1, bool)
            if pixels is None:
                out[i] = 0
            else:
                resize_into(as_array(pixels.data), np.array([place]), window, turned, cubic, out[i : i + 1])
