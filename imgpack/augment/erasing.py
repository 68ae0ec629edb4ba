"""Erases boxes in a batch that has its final type: with a kernel in the CPU's memory, and with no loop on a GPU."""

import functools
from typing import Annotated, Any, NamedTuple

import numpy as np

from imgpack.augment import noise
from imgpack.augment.ops import Erase
from imgpack.augment.pixel_types import as_type
from imgpack.kernels.arrays import Flags, Floats, Holding, Pairs
from imgpack.kernels.helpers import helper
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import chosen, empty

_Bits = Annotated[np.ndarray, Holding((np.uint16, np.uint32))]
_Batch = Annotated[np.ndarray, Holding((np.uint16, np.uint32), 4)]
_Singles = Annotated[np.ndarray, Holding(np.uint32)]


class _Boxes(NamedTuple):
    corners: Pairs
    extents: Pairs
    seeds: Floats
    active: Flags

    @classmethod
    def of(cls, op: Erase, rows: Any) -> "_Boxes":
        corners, extents = (np.ascontiguousarray(pairs[rows], np.int64) for pairs in (op.corners, op.extents))
        return cls(corners, extents, op.seeds[rows], op.applies(rows))


@functools.lru_cache(16)
def _table(fill: tuple[float, ...] | None, dtype: str, channels: int) -> np.ndarray:
    """A value for each channel, or else noise's quantiles. As bits, so that one kernel serves all types of a size."""
    values = noise.quantiles(0, 1, np.float32) if fill is None else np.resize(np.array(fill, np.float32), channels)
    values = as_type(values, dtype)
    return values.view(f"u{values.itemsize}")


def erase_on_host(images: np.ndarray, dtype: str, op: Erase, rows: Any) -> None:
    """`images` is N x C x H x W, perhaps with the channels last in memory. `rows` are their places in the plan."""
    table = _table(op.fill, dtype, images.shape[1])
    channels_last = not images.flags.c_contiguous
    memory = images.transpose(0, 2, 3, 1) if channels_last else images
    erase_boxes(memory.view(table.dtype), channels_last, _Boxes.of(op, rows), table)


def erase_on_device(images: Any, op: Erase, rows: np.ndarray, upload: Any) -> None:
    """For a tensor. `upload` puts an array on its device."""
    boxes = _Boxes.of(op, rows)
    sides = boxes.extents * boxes.active[:, None]
    edges = upload(np.hstack([boxes.corners, boxes.corners + sides]))[:, :, None]
    ys, xs = (upload(np.arange(side)) for side in images.shape[2:])
    in_rows = (edges[:, 1] <= ys) & (ys < edges[:, 3])
    in_columns = (edges[:, 0] <= xs) & (xs < edges[:, 2])
    is_erased = (in_rows[:, :, None] & in_columns[:, None, :])[:, None]
    channels = images.shape[1]
    values = np.empty(channels * int(sides[:, 0] @ sides[:, 1]), np.float32)
    draw_boxes(boxes, channels, _table(op.fill, "float32", channels), values.view(np.uint32))
    images.masked_scatter_(is_erased, upload(values).to(images.dtype))


@kernel
def erase_boxes(batch: _Batch, channels_last: bool, boxes: _Boxes, table: _Bits) -> None:
    rows, columns = (batch.shape[1], batch.shape[2]) if channels_last else (batch.shape[2], batch.shape[3])
    channels = batch.shape[3] if channels_last else batch.shape[1]
    for i in chosen(boxes.active):
        (left, top) = boxes.corners[i]
        (width, height) = boxes.extents[i]
        if min(left, top) < 0 or left + width > columns or top + height > rows:
            raise ValueError("a box is not within its image")
        values = _values(boxes, i, channels, table)
        for channel in range(channels):
            for y in range(height):
                line = values[(channel * height + y) * width :]
                if channels_last:
                    for x in range(width):
                        batch[i, top + y, U(left + x), channel] = line[x]
                else:
                    for x in range(width):
                        batch[i, channel, top + y, U(left + x)] = line[x]


@kernel
def draw_boxes(boxes: _Boxes, channels: int, table: _Singles, out: _Singles) -> None:
    """Writes the values that fill the active boxes to `out`, end to end."""
    at = 0
    for i in chosen(boxes.active):
        values = _values(boxes, i, channels, table)
        for k in range(channels * boxes.extents[i, 0] * boxes.extents[i, 1]):
            out[at] = values[k]
            at += 1


@helper
def _values(boxes: _Boxes, i: int, channels: int, table: np.ndarray) -> np.ndarray:
    """The values that fill one box, channel by channel."""
    area = boxes.extents[i, 0] * boxes.extents[i, 1]
    values = empty(table.dtype, (channels * area + 4,))
    if len(table) != channels:
        noise.fill_with_noise(boxes.seeds[i], table, values)
        return values
    for channel in range(channels):
        for k in range(channel * area, (channel + 1) * area):
            values[U(k)] = table[channel]
    return values
