"""From a batch's bytes to each view's first window. Views of one image share a decode wherever that pays."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment.backend import Pictures
from imgpack.augment.ops import Window
from imgpack.images import Buffer, Decoder, as_array, stored_png, turn
from imgpack.images.jpeg.crops import VIEW, decode_with_libjpeg, render_directly
from imgpack.images.jpeg.seek import LEAST_PIXELS
from imgpack.images.regions import Regions, share_boxes, stored_regions
from imgpack.images.resize.filters import Patch, resize_into
from imgpack.images.scratch import scratch


class _Held(NamedTuple):
    """The outcome of one decode."""

    pixels: np.ndarray | None  # None if it failed
    patch: Patch
    scale: int = 1
    is_upright: bool = False  # and whole, and so not as the regions have it

    def serves(self, box: Any) -> bool:
        left, top, right, bottom, scale = box.tolist()
        x, y, width, height, _, _ = self.patch
        is_inside = x <= left // scale and y <= top // scale and right <= (x + width) * scale
        return self.is_upright or (scale == self.scale and is_inside and bottom <= (y + height) * scale)


class Decoding:
    def __init__(self, pictures: Pictures, windows: list[Window]) -> None:
        """`windows` has one for each view."""
        facts, settings = pictures.facts, pictures.settings
        self._pictures, self._windows = pictures, windows
        self._is_jpeg = facts["decoder"] == Decoder.JPEG
        self._is_small = self._is_jpeg & (facts["width"] * facts["height"] < LEAST_PIXELS) & settings.cut
        cubic = np.stack([window.cubic for window in windows], axis=1)
        self._sizes = np.stack([window.sizes for window in windows], axis=1)
        axes = np.stack([window.windows for window in windows], axis=1)
        self._regions = stored_regions(axes, self._sizes, facts, cubic, self._is_jpeg & settings.dct_scaling)
        share_boxes(self._regions.boxes, self._is_jpeg)

    def render(self, part: slice, items: list[Any], records: list[Buffer], out: np.ndarray | None) -> list[np.ndarray]:
        """Each view's images, N x 3 x H x W. Unless they go to `out`, they last until this thread's next call."""
        sizes, views, end = self._sizes[part.start].tolist(), np.empty(len(self._windows), VIEW), 0
        for view, (width, height) in enumerate(sizes):
            views[view] = end, width, height
            end += len(items) * 3 * height * width
        memory = scratch("windows", end)[:end] if out is None else out.reshape(-1)
        pieces = np.split(memory, views["start"][1:]) if len(views) > 1 else [memory]
        images = [piece.reshape(-1, 3, height, width) for piece, (width, height) in zip(pieces, sizes, strict=True)]
        done = self._render_directly(part, items, records, views, memory)
        for at in np.flatnonzero(~done.all(axis=1)).tolist():
            targets = {view: images[view][at] for view in np.flatnonzero(~done[at]).tolist()}
            self._render_one(part.start + at, items[at], records[at], targets)
        return images

    def _render_directly(
        self, part: slice, items: list[Any], records: list[Buffer], views: np.ndarray, out: np.ndarray
    ) -> np.ndarray:
        has_small = bool(self._is_small[part].any())
        if not (has_small or any(records)):
            return np.zeros((len(items), len(views)), bool)
        are_jpeg = self._is_jpeg[part]
        if not (all(items) and are_jpeg.all()):
            items = [item if item and is_jpeg else b"" for item, is_jpeg in zip(items, are_jpeg, strict=True)]
        return render_directly(items, records, has_small, Regions(*(each[part] for each in self._regions)), views, out)

    def _render_one(self, sample: int, data: Buffer | None, record: Buffer, targets: dict[int, np.ndarray]) -> None:
        windows, turned, cubic, boxes = (each[sample] for each in self._regions)
        held = None
        for view in sorted(targets, key=boxes["scale"].__getitem__):
            if held is None or not held.serves(boxes[view]):
                held = self._decode(sample, data, record, boxes[view])
            window = self._windows[view].windows[sample] if held.is_upright else windows[view]
            if held.pixels is None:
                targets[view][:] = 0
            else:
                is_turned = bool(turned[view]) and not held.is_upright
                resize_into(held.pixels, held.patch, window, is_turned, bool(cubic[view]), targets[view])

    def _decode(self, sample: int, data: Buffer | None, record: Buffer, box: Any) -> _Held:
        width, height, orientation, decoder = self._pictures.facts_of(sample)
        whole = Patch(0, 0, width, height, 3 * width, 0)
        if data is not None and decoder == Decoder.JPEG:
            with contextlib.suppress(ValueError):  # Pillow may take it, or will say what is wrong
                pixels, patch = decode_with_libjpeg(data, record, box, *turn(width, height, orientation))
                return _Held(as_array(pixels.data), patch, int(box["scale"]))
        elif data is not None and decoder == Decoder.STORED_PNG:
            return _Held(as_array(data), whole._replace(stride=stored_png.stride(width), offset=stored_png.FIRST_PIXEL))
        elif data is not None and decoder == Decoder.RAW:
            return _Held(as_array(data), whole)
        elif data is not None and (found := self._pictures.of_png(sample, data, box)):
            return _Held(*found)
        upright = self._pictures.upright(sample, data)
        return _Held(None if upright is None else as_array(upright.data), whole, is_upright=True)
