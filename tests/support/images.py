"""Makes image files of kinds that Pillow does not write, and calls the direct decoder alone."""

import itertools
import struct
import zlib

import numpy as np
from PIL import Image, ImageFile

from imgpack.images import FACTS, Decoder, Facts, placing
from imgpack.images.jpeg import segments as jpeg
from imgpack.images.jpeg.seek import LEAST_PIXELS
from imgpack.images.placements import Placements
from imgpack.images.planar import Planar
from imgpack.images.png.chunks import CHANNELS
from imgpack.images.resize.rois import SPOT, make_rois
from imgpack.kernels.ragged import Ragged
from tests.support import encoded, picture

KINDS = [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (3, 1), (3, 2), (3, 4), (3, 8)]
KINDS += itertools.product((4, 6), (8, 16))  # PNG's colour types and depths


def placed(items, records, facts, placements, out):
    """Fill a placement for each file and each image of `out`. Returns the files that the kernel does not take."""
    is_small = facts["width"] * facts["height"] < LEAST_PIXELS  # which have no stored record
    sources = placing.SourceImages(facts, Ragged.of(items), Ragged.of(records))
    sources = placing.with_all_records(sources, np.arange(len(items))) if is_small.any() else sources
    each = np.arange(len(items))
    tasks = placing.FillTasks(each, each, np.zeros((len(items), 3), np.uint8))
    images = Planar.over(out.reshape(-1), np.tile(out.shape[:1:-1], (len(items), 1)))
    return placing.fill_placements(sources, placements, tasks, placing.largest_box(placements.boxes), images)


def decoded_directly(items, records, box):
    """That box of each, as H x W x 3 or None."""
    count, scale = len(items), box["scale"]
    low, high = np.array([box["left"], box["top"]]) // scale, -(-np.array([box["right"], box["bottom"]]) // scale)
    spots = np.zeros(count, SPOT)
    spots["source"] = range(count)
    for side, length in zip(("width", "height"), high - low, strict=True):
        spots[side] = spots[f"cell_{side}"] = spots[f"roi_{side}"] = length
    placements = Placements(spots, make_rois(low, np.tile(high, (count, 1)), low, high), np.full(count, box))
    out = np.empty((count, 3, *(high - low)[::-1]), np.uint8)
    refused = placed(items, records, np.array([Facts(1, 1, decoder=Decoder.JPEG)] * count, FACTS), placements, out)
    return [None if at in refused else pixels.transpose(1, 2, 0) for at, pixels in enumerate(out)]


def png_rows(rng, colour, depth, width, height, filters=range(5)):
    """Any bytes are some picture once they are unfiltered. Zeros make the flat stretches that masks have."""
    rows = rng.integers(0, 256, (height, 1 + -(-width * depth * CHANNELS[colour] // 8)), np.uint8)
    rows *= rng.random(rows.shape) < rng.choice([0.05, 1])
    rows[:, 0] = rng.choice(filters, height)
    return rows.tobytes()


def png_file(rng, rows, colour, depth, width, height):
    """A palette may be shorter than the numbers need, and a colour may be marked transparent."""
    stream = zlib.compress(rows)
    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))]
    if colour == 3:
        chunks.append((b"PLTE", rng.bytes(3 * int(rng.choice([1 << depth, rng.integers(1 << depth) + 1])))))
    if colour in (0, 2, 3) and rng.random() < 0.3:
        chunks.append((b"tRNS", bytes(1 if colour == 3 else 2 * CHANNELS[colour])))
    chunks += [(b"tEXt", b"a\0b"), (b"IDAT", stream[:9]), (b"IDAT", stream[9:]), (b"IEND", b"")]
    framed = (struct.pack(">I", len(x)) + kind + x + struct.pack(">I", zlib.crc32(kind + x)) for kind, x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def scan_for_each_component(pixels, across, down):
    """Three grey JPEGs' scans in one frame."""
    height, width, _ = pixels.shape
    luma, *chroma = Image.fromarray(pixels).convert("YCbCr").split()
    planes = [luma, *(plane.resize((-(-width // across), -(-height // down))) for plane in chroma)]
    files = [{each.marker: each for each in jpeg.segments_of(encoded(plane))} for plane in planes]
    tables = [
        each for each in jpeg.segments_of(encoded(luma)) if each.marker in (jpeg.QUANT_TABLES, jpeg.HUFFMAN_TABLES)
    ]
    frame = struct.pack(">BHHB", 8, height, width, 3) + bytes([1, across << 4 | down, 0, 2, 0x11, 0, 3, 0x11, 0])
    scans = [file[jpeg.SCAN]._replace(payload=bytes([1, name, 0, 0, 63, 0])) for name, file in enumerate(files, 1)]
    parts = [files[0][jpeg.JFIF], *tables, jpeg.Segment(jpeg.BASELINE_FRAME, frame), *scans, files[0][jpeg.IMAGE_END]]
    return b"\xff\xd8" + b"".join(part.to_bytes() for part in parts)


def several_scans(rng, width, height):
    """A JPEG of a random kind that is not one baseline scan."""
    ImageFile.MAXBLOCK = 1 << 22  # Pillow's guess at a progressive file's size is too low for noise
    pixels = picture(int(rng.integers(1000)), width, height, rng.choice([0, 12, 200]))
    if rng.random() < 0.2:
        return scan_for_each_component(pixels, *rng.integers(1, 3, 2).tolist())
    style = {"quality": int(rng.integers(1, 101)), "restart_marker_blocks": int(rng.choice([0, 0, 1, 5]))}
    image = Image.fromarray(pixels).convert(rng.choice(["RGB", "RGB", "RGB", "L", "CMYK"]))
    return encoded(image, progressive=True, subsampling=int(rng.integers(3)), **style)
