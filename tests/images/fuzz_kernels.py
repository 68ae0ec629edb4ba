"""Feeds the kernels damaged files and seek records: `NUMBA_BOUNDSCHECK=1 python -m tests.images.fuzz_kernels ROUNDS`.

An access out of bounds is then an IndexError. Work space is as small as the loader may ever make it.
"""

import io
import json
import sys
import zipfile
import zlib
from collections import Counter

import msgspec
import numpy as np
from PIL import Image, ImageFile, ImageOps

from imgpack.errors import ImageError
from imgpack.fields import as_run_lengths
from imgpack.fields.drawing import draw_objects
from imgpack.fields.outline_table import parse_outlines
from imgpack.fields.png_masks import MaskReading, paint_pngs
from imgpack.images import placing
from imgpack.images.decode import as_array, decode_image
from imgpack.images.examine import examine, probe, probe_chunk
from imgpack.images.facts import FACTS
from imgpack.images.jpeg.baseline import as_baseline
from imgpack.images.jpeg.cut import cut, work_size
from imgpack.images.placements import Cells, place
from imgpack.images.png import picture as png_picture
from imgpack.images.png import rows as png_inflating
from imgpack.images.regions import BOX
from imgpack.images.resize.rois import make_rois
from imgpack.images.scratch import scratch
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import fixed
from imgpack.kernels.reading import strip_zip_headers
from tests.support import encoded, error_between, picture
from tests.support.images import KINDS, placed, png_file, png_rows, several_scans
from tests.support.outlines import random_polygons, random_route

rng = np.random.default_rng(0)
SIDES = (1, 5, 8, 9, 16, 17, 33, 95, 96, 97, 131, 150, 255, 400)  # around whole MCUs, and the least that is indexed
SCRATCH = 16 << 20
BATCH = 3  # neighbours in one buffer, so that reading past one's end would spoil the next


def damaged(data, others):
    data, way = bytearray(data), rng.integers(7)
    reach = min(len(data), 700) if rng.random() < 0.5 else len(data)  # headers deserve half the attention
    for at in rng.integers(0, reach, rng.integers(1, 5)):
        if way < 2:
            data[at] ^= 1 << rng.integers(8)
        elif way == 2:
            data[at] = rng.choice([0, 0xFF, 0xD9, 0xD0, 0xC4, 0x11, 0x44])
        elif way == 3:
            data[at : at + 40] = rng.choice([rng.bytes(40), b"\xff\x00" * 20]).ljust(40)
    if way == 4:
        del data[at : at + rng.choice([1, 9, len(data)])]
    return others[rng.integers(len(others))] if way == 5 else bytes(data)


def new_jpeg():
    ImageFile.MAXBLOCK = 1 << 22  # Pillow's guess at an optimised file's size is too low for noise with restarts
    width, height = (int(rng.choice(SIDES)) if rng.random() < 0.7 else int(rng.integers(1, 300)) for _ in range(2))
    if rng.random() < 0.02:  # rows of many runs
        width, height = int(rng.integers(4000, 4200)), min(height, 33)
    pixels = picture(int(rng.integers(1000)), width, height, 40)
    style = {"subsampling": int(rng.integers(3)), "optimize": rng.random() < 0.5, "quality": int(rng.integers(60, 95))}
    style |= {"restart_marker_blocks": int(rng.choice([0, 0, 1, 23])), "orientation": int(rng.integers(1, 9))}
    data = encoded(pixels[..., 0] if rng.random() < 0.15 else pixels, **style)
    return data, examine(data)


def random_crop(facts):
    (left, right), (top, bottom) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in facts[:2])
    return left, top, right, bottom


def by_pillow(data, facts, crop, size, cubic):
    """With the two passes in the stored image's order, unless bicubic enlarges both ways."""
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB").crop(crop)
    kind, enlarges = Image.BICUBIC if cubic else Image.BILINEAR, size[0] > image.width and size[1] > image.height
    halfway = (image.width, size[1]) if facts.orientation > 4 and not (cubic and enlarges) else (size[0], image.height)
    return np.asarray(image.resize(halfway, kind).resize(size, kind)).transpose(2, 0, 1)


def crop_round(jpegs, seen):
    chosen = [jpegs[at] for at in rng.integers(len(jpegs), size=BATCH)]
    items, records = [data for data, _ in chosen], [found.seek for _, found in chosen]
    if rng.random() < 0.5:
        items[0] = damaged(items[0], [data for data, _ in jpegs])
    if records[0] and rng.random() < 0.5:
        records[0] = damaged(records[0], [found.seek for _, found in jpegs])
    try:
        records[0] = (rng.random() < 0.3 and examine(items[0], 1 << 22).seek) or records[0]
    except ImageError:
        seen["rejected"] += 1

    boxes = np.array([random_crop(found.facts) for _, found in chosen])
    is_exact = rng.random() < 0.3  # at the last crop's own size, so that its pixels must be equal
    size = tuple((boxes[-1, 2:] - boxes[-1, :2] if is_exact else rng.integers(1, rng.choice([16, 90]), 2)).tolist())
    rois, cubic = make_rois(boxes[:, :2], boxes[:, 2:], boxes[:, :2], boxes[:, 2:]), bool(rng.integers(2))
    facts, out = np.array([found.facts for _, found in chosen], FACTS), np.empty((BATCH, 3, *size[::-1]), np.uint8)
    sizes = np.full((BATCH, 2), size)
    cells = Cells.single(np.zeros_like(sizes), sizes)
    regions = place(rois, sizes, np.full(BATCH, cubic), facts, cells, dct_scaling=not is_exact)
    refused = placed(items, records, facts, regions, out)
    seen["scaled"] += int(regions.boxes["scale"][0] > 1 and 0 not in refused)
    seen["not decoded" if 0 in refused else "decoded"] += 1
    work = np.empty(work_size(len(items[0])), np.uint8)
    piece = cut(as_array(items[0]), as_array(records[0]), regions.boxes[0], True, work)
    seen["cut" if piece.size else "not cut"] += 1

    (data, found), crop = chosen[-1], tuple(boxes[-1].tolist())
    if regions.boxes["scale"][-1] > 1:  # which changes pixels slightly
        return
    if BATCH - 1 in refused:
        stored_width = Image.open(io.BytesIO(data)).width
        lacks_record = not found.seek and found.facts.width * found.facts.height >= 96 * 96
        assert lacks_record or stored_width <= 4
        return
    seen["compared"] += 1
    error = error_between(out[-1], by_pillow(data, found.facts, crop, size, cubic))
    assert error <= (0 if is_exact else 0.7 if out[-1].size > 300 else 2), (found.facts, crop, size, error)


def png_round(seen):
    """Most damage is done before the checksums are made, or it would get no further than them."""
    (colour, depth), (width, height) = KINDS[rng.integers(len(KINDS))], rng.integers(1, 40, 2).tolist()
    rows = png_rows(rng, colour, depth, width, height)
    if rng.random() < 0.3:
        rows = damaged(rows, [b"", rows + rows])
    if rng.random() < 0.1:
        colour, depth = KINDS[rng.integers(len(KINDS))]
    data = png_file(rng, rows, colour, depth, width, height)
    is_sound = rng.random() < 0.7
    (left, top, right, bottom), is_proven = random_crop((width, height)), rng.random() < 0.5
    box = np.array((left, top, right, bottom, 1), BOX)[()]
    found = png_picture.decode_png(data if is_sound else damaged(data, [b""]), box, (width, height), is_proven)
    seen["PNG decoded" if found else "PNG refused"] += 1
    if found and not is_proven:
        assert np.array_equal(found[1].of(found[0]), np.asarray(decode_image(data))[top:bottom, left:right])


def mask_round(seen):
    (colour, depth), (width, height) = KINDS[rng.integers(len(KINDS))], rng.integers(1, 90, 2).tolist()
    rows = png_rows(rng, colour, depth, width, height)
    data = png_file(rng, damaged(rows, [b""]) if rng.random() < 0.2 else rows, colour, depth, width, height)
    files = Ragged.of([damaged(data, [b""]) if rng.random() < 0.2 else data])
    greys = np.arange(rng.choice([0, 0, 9, 256])) * 0x010101
    reading = MaskReading(greys, bool(rng.integers(2)), 1 << 20)
    route, out = random_route(rng, (width, height), (70, 50)), np.empty((1, 50, 70), np.int32)
    refused = paint_pngs(files, reading, route, np.arange(1), -1.0, np.empty(0, np.uint8), out)
    seen["mask refused" if len(refused) else "mask painted"] += 1


def outline_round(seen):
    width, height = rng.integers(1, 90, 2).tolist()
    runs = as_run_lengths(rng.random((height, width)) < 0.1)
    content = msgspec.json.encode([random_polygons(rng, width, height), runs])
    route = random_route(rng, (width, height), (70, 50))
    table, errors = parse_outlines(Ragged.of([damaged(content, [content])]), route.start_sizes)
    draw_objects(table, np.arange(1), route, np.zeros(3, np.int64), np.arange(3), np.empty((3, 50, 70), np.uint8))
    seen["outlines refused" if errors else "outlines drawn"] += 1


def scans_round(files, seen):
    data, is_sound = files[rng.integers(len(files))], rng.random() < 0.1
    rewritten = as_baseline(data if is_sound else damaged(data, files), 1 << 20)
    seen["rewritten" if rewritten else "not rewritten"] += 1
    assert not is_sound or decode_image(rewritten).tobytes() == decode_image(data).tobytes()


def headers_round(files, seen):
    chosen = [files[at] for at in rng.integers(len(files), size=BATCH)]
    chosen[0] = damaged(chosen[0], [b""])
    facts, errors = probe_chunk(Ragged.of(chosen), 1 << 22)
    seen["not probed" if errors else "probed"] += 1
    assert 0 in errors or facts[0].tolist() == probe(chosen[0], 1 << 22)


def zip_round(seen):
    data, file = rng.bytes(rng.integers(40)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("name", data)
    chunk = Ragged.of([damaged(file.getvalue()[: 40 + len(data)], [b""])])
    sums = (fixed([zlib.crc32(each)], np.uint32) for each in (b"name", data))
    is_sound = strip_zip_headers(chunk, fixed([len(data)]), *sums, np.arange(1))
    seen["unzipped" if is_sound else "not unzipped"] += 1
    assert not is_sound or chunk.item(0) == data


def exactly(name, size, make=None):
    """Just the size asked for, of space that earlier damage has been through."""
    whole = scratch(name, SCRATCH, make)
    return whole[: len(whole) - SCRATCH + size]


def main(rounds):
    placing.scratch = png_inflating.scratch = exactly
    seen, jpegs = Counter(), [new_jpeg() for _ in range(max(rounds // 10, 40))]
    progressive = [several_scans(rng, *rng.integers(1, 70, 2).tolist()) for _ in range(40)]
    pngs = [png_file(rng, png_rows(rng, *kind, 7, 5), *kind, 7, 5) for kind in KINDS]
    for _ in range(rounds):
        headers_round(pngs + progressive[:10], seen)
        zip_round(seen)
        crop_round(jpegs, seen)
        png_round(seen)
        mask_round(seen)
        outline_round(seen)
        scans_round(progressive, seen)
    names = ["rejected", "cut", "not cut", "decoded", "not decoded", "scaled", "compared"]
    names += ["PNG decoded", "PNG refused", "rewritten", "not rewritten"]
    names += ["probed", "not probed", "unzipped", "not unzipped"]
    names += ["mask painted", "mask refused", "outlines drawn", "outlines refused"]
    print(json.dumps({name: seen[name] for name in names}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
