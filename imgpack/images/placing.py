"""The kernels that decode a chunk's images and fill its placements. They handle most JPEGs and PNGs, and raw pixels."""

from typing import Annotated, Any, NamedTuple

import numpy as np

from imgpack.images import stored_png
from imgpack.images.decode import as_array
from imgpack.images.facts import FACTS, Decoder
from imgpack.images.jpeg.direct import SPARE, decode_box, room_needed
from imgpack.images.jpeg.header import parse_header
from imgpack.images.jpeg.lanes import new_work
from imgpack.images.jpeg.seek import LEAST_PIXELS, walk_and_index
from imgpack.images.placements import Placements
from imgpack.images.planar import Planar, image_at
from imgpack.images.png.picture import decode_png_box
from imgpack.images.png.rows import png_work
from imgpack.images.resize.filters import Patch, resize_roi
from imgpack.images.scratch import scratch
from imgpack.kernels.arrays import Holding, Integers, Room
from imgpack.kernels.helpers import helper, inline, leaf
from imgpack.kernels.jit import U, kernel
from imgpack.kernels.making import chosen, empty, readable, zeros
from imgpack.kernels.ragged import Ragged

_JPEG = int(Decoder.JPEG)
_STORED_PNG = int(Decoder.STORED_PNG)
_RAW = int(Decoder.RAW)
_FIRST_PIXEL = stored_png.FIRST_PIXEL
_PNG_ROW_OPENING = stored_png.stride(0)


class SourceImages(NamedTuple):
    """A row for each source image of a batch. The files that this chunk does not need are empty."""

    facts: Annotated[np.ndarray, Holding(FACTS)]
    files: Ragged
    records: Ragged


class FillTasks(NamedTuple):
    """A row for each placement to fill. Placements that share a decode of one source image must be consecutive."""

    placements: Integers
    images: Integers  # the output image that each placement is in
    fills: Annotated[np.ndarray, Holding(np.uint8, 2)]  # each output image's padding colour


def largest_box(boxes: np.ndarray) -> tuple[int, int]:
    """Returns an upper bound on the decoded width and height of all the boxes."""
    sides = boxes.view(np.int64).reshape(-1, 5)
    width, height = ((sides[:, 2:4] - sides[:, :2]) // sides[:, 4:]).max(axis=0).tolist()
    return width + 1, height + 1


def with_all_records(sources: SourceImages, rows: np.ndarray) -> SourceImages:
    """Makes any missing seek records. That, plus decoding the crop, is still faster than libjpeg-turbo."""
    lacks_record = sources.records.starts[rows] == sources.records.ends[rows]
    if not (lacks_record & (sources.facts["decoder"][rows] == _JPEG)).any():
        return sources
    data, starts, ends = complete_records(sources, rows)
    return sources._replace(records=Ragged(as_array(data.data), starts, ends))


def fill_placements(
    sources: SourceImages, placements: Placements, tasks: FillTasks, largest: tuple[int, int], out: Planar
) -> np.ndarray:
    """Draws all the padding, and decodes and places the images. Returns the tasks that need another decoder."""
    most_bytes = int((sources.files.ends - sources.files.starts).max())
    work = scratch("direct", room_needed(most_bytes, *largest), new_work)
    pixels = scratch("pixels", 3 * largest[0] * largest[1] + SPARE)
    return decode_and_place(sources, placements, tasks, work, pixels, out)


@kernel
def decode_and_place(
    sources: SourceImages, placements: Placements, tasks: FillTasks, work: Room, pixels: Room, out: Planar
) -> np.ndarray:
    count = len(tasks.placements)
    is_pending = zeros(np.bool_, (count,))
    for at in range(count):
        spot = placements.spots[tasks.placements[at]]
        _fill_around(spot, tasks.fills[tasks.images[at]], image_at(out, tasks.images[at]))
        is_pending[at] = spot.width > 0
    for first in range(count):
        if not is_pending[first]:
            continue
        source = placements.spots[tasks.placements[first]].source
        box = placements.boxes[tasks.placements[first]]
        facts = sources.facts[source]
        data = sources.files.data[sources.files.starts[source] : sources.files.ends[source]]
        record = sources.records.data[sources.records.starts[source] : sources.records.ends[source]]
        if facts.decoder == _JPEG and record.size and decode_box(data, record, box, work, pixels):
            width = -((box.left - box.right) // box.scale)
            height = -((box.top - box.bottom) // box.scale)
            patch = Patch(box.left // box.scale, box.top // box.scale, width, height, 3 * width, 0)
            _place_all(readable(pixels, data), patch, placements, tasks, first, is_pending, out)
        elif facts.decoder == _RAW and data.size:
            patch = Patch(0, 0, facts.width, facts.height, 3 * facts.width, 0)
            _place_all(data, patch, placements, tasks, first, is_pending, out)
        elif facts.decoder == _STORED_PNG and data.size:
            patch = Patch(0, 0, facts.width, facts.height, 3 * facts.width + _PNG_ROW_OPENING, _FIRST_PIXEL)
            _place_all(data, patch, placements, tasks, first, is_pending, out)
    return chosen(is_pending)


def fill_from_pngs(
    sources: SourceImages, placements: Placements, tasks: FillTasks, pending: np.ndarray, is_proven: bool, out: Planar
) -> np.ndarray:
    """Fills the pending tasks whose source images are ordinary PNGs, and returns the tasks that remain."""
    rows = placements.spots["source"][tasks.placements[pending]]
    # Returning early means that a dataset of JPEGs never compiles the PNG kernel.
    if not np.count_nonzero(sources.facts["decoder"][rows] == Decoder.PILLOW):
        return pending
    return place_pngs(sources, placements, tasks, pending, is_proven, png_work(), out)


@kernel
def place_pngs(
    sources: SourceImages,
    placements: Placements,
    tasks: FillTasks,
    pending: Integers,
    is_proven: bool,
    work: Room,
    out: Planar,
) -> np.ndarray:
    is_pending = zeros(np.bool_, (len(tasks.placements),))
    for task in pending:
        is_pending[task] = True
    for first in pending:
        if not is_pending[first]:
            continue
        row = tasks.placements[first]
        source = placements.spots[row].source
        facts = sources.facts[source]
        data = sources.files.data[sources.files.starts[source] : sources.files.ends[source]]
        pixels, patch = decode_png_box(data, placements.boxes[row], facts.width, facts.height, is_proven, work)
        if pixels.size:
            _place_all(readable(pixels, data), patch, placements, tasks, first, is_pending, out)
    return chosen(is_pending)


@helper
def _place_all(
    pixels: np.ndarray,
    patch: Patch,
    placements: Placements,
    tasks: FillTasks,
    first: int,
    is_pending: np.ndarray,
    out: Planar,
) -> None:
    """Fills the task `first`, and the tasks after it that have the same source and box."""
    leader = tasks.placements[first]
    for at in range(first, len(is_pending)):
        row = tasks.placements[at]
        spot = placements.spots[row]
        if spot.source != placements.spots[leader].source:
            break
        if is_pending[at] and _are_same(placements.boxes[row], placements.boxes[leader]):
            resize_roi(pixels, patch, placements.rois[row], spot, image_at(out, tasks.images[at]))
            is_pending[at] = False


@inline
def _are_same(box: Any, other: Any) -> bool:
    has_same_sides = box.left == other.left and box.right == other.right
    return has_same_sides and box.top == other.top and box.bottom == other.bottom and box.scale == other.scale


@leaf
def _fill_around(spot: Any, fill: np.ndarray, image: np.ndarray) -> None:
    """Paints the fill colour on the part of the cell that the source image does not cover."""
    if spot.width == spot.cell_width and spot.height == spot.cell_height:
        return
    right = spot.cell_left + spot.cell_width
    for channel in range(3):
        for y in range(spot.cell_top, spot.cell_top + spot.cell_height):
            row = image[channel, y]
            value = fill[channel]
            is_beside = spot.top <= y < spot.top + spot.height
            for x in range(spot.cell_left, spot.left if is_beside else right):
                row[U(x)] = value
            for x in range(spot.left + spot.width if is_beside else right, right):
                row[U(x)] = value


@inline
def _room_for_record(file_size: int) -> int:
    return file_size // 16 + 1024


@kernel
def complete_records(sources: SourceImages, rows: Integers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Joins the seek records of these rows in one buffer, and makes a record for each JPEG that has none."""
    files = sources.files
    records = sources.records
    room = 0
    for row in rows:
        room += _room_for_record(files.ends[row] - files.starts[row]) + records.ends[row] - records.starts[row]
    joined = empty(np.uint8, (room,))
    end = 0
    starts = zeros(np.int64, files.starts.shape)
    ends = zeros(np.int64, files.starts.shape)
    for row in rows:
        data = files.data[files.starts[row] : files.ends[row]]
        starts[row] = end
        for at in range(records.starts[row], records.ends[row]):
            joined[end] = records.data[at]
            end += 1
        if end == starts[row] and data.size and sources.facts[row].decoder == _JPEG:
            header = parse_header(data)
            _, record = walk_and_index(data, header, header.width * header.height >= LEAST_PIXELS)
            if record.size <= _room_for_record(data.size):
                for at in range(record.size):
                    joined[end] = record[at]
                    end += 1
        ends[row] = end
    return joined, starts, ends
