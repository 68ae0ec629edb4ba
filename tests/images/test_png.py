"""Our own reading of PNG rows, against Pillow's."""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from imgpack.images import numbers
from imgpack.images.png.chunks import CHANNELS, parse_png
from imgpack.images.png.rows import unfiltered_rows

KINDS = [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (2, 8), (2, 16), (3, 1), (3, 2), (3, 4), (3, 8)]
KINDS += itertools.product((4, 6), (8, 16))


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def random_png(rng, colour, depth, width, height):
    """Any bytes are some picture once they are unfiltered. Zeros make the flat stretches that masks have."""
    rows = rng.integers(0, 256, (height, 1 + -(-width * depth * CHANNELS[colour] // 8)), np.uint8)
    rows *= rng.random(rows.shape) < rng.choice([0.05, 1])
    rows[:, 0] = rng.integers(0, 5, height)
    stream, header = zlib.compress(rows.tobytes()), struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    chunks = [(b"IHDR", header), *[(b"PLTE", rng.bytes(3 << depth))] * (colour == 3), (b"tEXt", b"a\0b")]
    chunks += [(b"IDAT", stream[:9]), (b"IDAT", stream[9:]), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(itertools.starmap(chunk, chunks))


@pytest.mark.parametrize(("colour", "depth"), KINDS)
def test_numbers_are_pillows_for_every_kind_and_filter(colour, depth):
    rng = np.random.default_rng([colour, depth])
    for width, height in ((1, 9), (7, 1), (33, 40), (130, 25)):
        data = random_png(rng, colour, depth, width, height)
        rows, found = unfiltered_rows(parse_png(data)), numbers.read_numbers(data, 10**6).values
        assert np.array_equal(found, numbers._by_pillow(data, 10**6).values)
        if depth == 8:
            assert rows.tobytes() == Image.open(io.BytesIO(data)).tobytes()
        elif depth < 8:
            bits = np.unpackbits(rows, axis=1).reshape(height, -1, depth)[:, :width]
            assert np.array_equal(found, bits @ (1 << np.arange(depth)[::-1]))


def test_damage_is_never_taken_for_other_numbers():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        sound = random_png(rng, *KINDS[rng.integers(len(KINDS))], 20, 12)
        data = bytearray(sound)
        data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        found = parse_png(bytes(data[: rng.choice([len(data), rng.integers(len(data))])]))
        rows = found and unfiltered_rows(found)
        refused += rows is None
        assert rows is None or np.array_equal(rows, unfiltered_rows(parse_png(sound)))
    assert 1000 < refused < 1500
